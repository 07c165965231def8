"""Convolution along one, two or three axes, and transposed convolution."""
