"""Operators that compute each output from the elements at the same index."""
