"""Bugs from public reports. This is a held-out set: do not read it while tuning diagnosis."""
