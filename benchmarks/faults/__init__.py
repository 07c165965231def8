"""The sets of bugs that the benchmark plants, and the target that it plants them in."""
