"""Exported suites, one module for each format."""
