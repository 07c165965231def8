"""What a run prints and writes for people, one module a format."""
