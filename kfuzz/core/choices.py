"""Formats the allowed values of a setting for messages and docs."""

from collections.abc import Callable, Sequence
from typing import Any

MAX_LISTED = 12


def spelled(values: Sequence[Any], spell: Callable[[Any], str] = str) -> str:
    """Join the values with commas, shortening a long run of integers to "1 to 32"."""
    numbers = [value for value in values if type(value) is int]
    if len(numbers) <= MAX_LISTED or len(numbers) != max(numbers) - min(numbers) + 1:
        return ", ".join(map(spell, values))
    words = (spell(value) for value in values if type(value) is not int)
    return ", ".join([*words, f"{min(numbers)} to {max(numbers)}"])
