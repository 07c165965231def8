"""Operators that normalise each row: softmax, layer norm and RMS norm."""
