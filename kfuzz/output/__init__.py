"""The reports that a run prints and writes, with one module for each format."""
