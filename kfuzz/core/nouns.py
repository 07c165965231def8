"""Plurals of the names that kernels give to their axes."""

import re


def plural_of(noun: str) -> str:
    if noun.endswith(("matrix", "index")):
        return noun[:-2] + "ices"
    if re.search("[^aeiou]y$", noun):
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural_of(noun)}"
