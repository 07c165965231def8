"""Small strategies that the others are built from. Each shrinks toward its first value.

They are all weighted tables. Hypothesis draws from a table of up to 256 entries evenly, and several
times faster than from `integers()`, which also favours values that mean nothing to a kernel.
"""

import math
from collections.abc import Sequence
from enum import Enum
from functools import cache, lru_cache
from itertools import cycle, islice
from typing import TypeVar

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")

TABLE_SIZE = 256
# How often, in percent, a parameter differs from its simplest value. A high rate finds bugs that
# need several parameters together, and a low rate finds bugs that need a feature to be off. The
# highest rate comes first, since its table lists every value and so lets shrinking take small
# steps.
OFF_DEFAULT_PERCENTS = (85, 70, 70, 50, 50, 50, 30, 30, 20, 10)
USUAL_OFF_DEFAULT = 50
_SMALL_PLACES = (1, 1, 1, 2, 2, 3, 4)  # indices into the values, of which the simplest is at 0


class _Redraw(Enum):
    """A table entry that asks for a second draw. Shrinking avoids it, as it prefers fewer draws."""

    ANY = "any value, where there are too many to list"
    RELATED = "a value that is related to another parameter, such as a stride equal to the kernel"


@lru_cache(maxsize=4096)
def _places(count: int) -> SearchStrategy[int]:
    return st.sampled_from(range(count))


def pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    """Draw one of the options. Repeat an option to make it more likely."""
    if len(options) == 1:
        return options[0]
    return options[draw(_places(len(options)))]


@cache
def chances(percent: int) -> SearchStrategy[bool]:
    common = math.gcd(percent, 100)
    return st.sampled_from([False] * ((100 - percent) // common) + [True] * (percent // common))


def amount(
    draw: st.DrawFn, values: Sequence[int], off_default: int, related: Sequence[int] = ()
) -> int:
    """Draw one of the ascending `values`: the first, or a small, related, largest or random one.

    `off_default` is how often, in percent, the result is not the first value.
    """
    if len(values) == 1:
        return values[0]
    entry = draw(_amount_table(values, off_default))
    if isinstance(entry, int):
        return entry
    if entry is _Redraw.ANY:
        # Indices past the end select the largest value, which tests the limits, in a quarter of the
        # draws.
        place = pick(draw, range(1, len(values) + len(values) // 3))
        return values[min(place, len(values) - 1)]
    return pick(draw, [value for value in related if value in values] or _small(values))


def _small(values: Sequence[int]) -> list[int]:
    return [values[min(place, len(values) - 1)] for place in _SMALL_PLACES]


@lru_cache(maxsize=1024)
def _amount_table(values: Sequence[int], off_default: int) -> SearchStrategy[int | _Redraw]:
    off_count = TABLE_SIZE * off_default // 100
    related_count, any_count = off_count // 4, off_count // 5
    listed = list(islice(cycle(_small(values)), off_count - related_count - any_count))
    redraws = [_Redraw.RELATED] * related_count
    if len(values) - 1 <= any_count * 3 // 4:
        largest_count = any_count // 4
        listed += islice(cycle(values[1:]), any_count - largest_count)
        listed += [values[-1]] * largest_count
    else:
        redraws += [_Redraw.ANY] * any_count
    plainest = [values[0]] * (TABLE_SIZE - off_count)
    table: list[int | _Redraw] = [*plainest, *sorted(listed), *redraws]
    return st.sampled_from(table)


@st.composite
def amounts(draw: st.DrawFn, values: Sequence[int]) -> int:
    return amount(draw, values, USUAL_OFF_DEFAULT)
