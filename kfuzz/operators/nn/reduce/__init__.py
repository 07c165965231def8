"""Operators that add up or search along axes."""
