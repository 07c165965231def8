"""English plurals, for counts in messages and for the names of axes."""

import re


def plural_of(noun: str) -> str:
    """Return the plural of a regular noun, or of "matrix" or "index"."""
    if noun.endswith(("matrix", "index")):
        return noun[:-2] + "ices"
    if re.search("[^aeiou]y$", noun):
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun if count == 1 else plural_of(noun)}"
