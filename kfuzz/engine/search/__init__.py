"""Which case comes next, and which coverage bins the cases have hit."""
