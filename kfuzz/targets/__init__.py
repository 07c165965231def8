"""Adapters to code outside kfuzz, and the child process that guards them."""
