"""Text from a target or a file stays text. This imports nothing heavy, for errors at start-up."""

import re


def printable(text: str) -> str:
    """Escapes what a terminal or a CI service would take for a command, since any text may come
    from a target or a file."""
    plain = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    # GitHub reads "::" at the start of a line, even after spaces, and "##[" anywhere in one.
    return re.sub(r"(?m)^( *)::", r"\1\\x3a:", plain).replace("##[", "#\\x23[")
