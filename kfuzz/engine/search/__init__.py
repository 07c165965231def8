"""Chooses the next case, and tracks which coverage bins the cases have hit."""
