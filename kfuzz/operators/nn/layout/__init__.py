"""Operators that move elements or resample an image."""
