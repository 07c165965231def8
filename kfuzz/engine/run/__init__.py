"""Units of work, their scheduling, run folders and the corpus."""
