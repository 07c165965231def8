"""A test generator and differential fuzzer for TPU-style kernels."""
