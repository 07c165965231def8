"""Makes untrusted text safe to print. Imports nothing heavy, so start-up errors can use it."""

import re


def printable(text: str) -> str:
    """Escape anything that a terminal or a CI service would interpret as a command."""
    plain = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    # GitHub reads "::" at the start of a line, even after spaces, and "##[" anywhere in one.
    return re.sub(r"(?m)^( *)::", r"\1\\x3a:", plain).replace("##[", "#\\x23[")
