"""Finished examples, which `kfuzz init --example` copies."""
