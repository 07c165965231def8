"""Spells the values that a setting may have."""

from collections.abc import Callable, Sequence
from typing import Any

MAX_LISTED = 12


def spelled(values: Sequence[Any], spell: Callable[[Any], str] = str) -> str:
    """A long run of whole numbers is given by its ends."""
    numbers = [each for each in values if type(each) is int]
    if len(numbers) <= MAX_LISTED or len(numbers) != max(numbers) - min(numbers) + 1:
        return ", ".join(map(spell, values))
    words = (spell(each) for each in values if type(each) is not int)
    return ", ".join([*words, f"{min(numbers)} to {max(numbers)}"])
