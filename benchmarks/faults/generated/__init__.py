"""Bugs generated from a seed: a random condition with a random effect."""
