"""Operators that change a tensor's number format: quantise, dequantise and cast."""
