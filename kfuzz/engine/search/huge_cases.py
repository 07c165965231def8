"""The cases of `--huge`, in which an element's index or its offset in bytes passes 2**31."""

from collections.abc import Iterator
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.memory import require_memory
from kfuzz.space.conditions import Condition
from kfuzz.space.parts import excess_size
from kfuzz.space.sizes import ROW, ROWS
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

EDGE = 2**31
# Whole pages, so that repeats of a row share memory, but no power of two, so that an offset which
# wraps around lands in the middle of a row.
ROW_LENGTH = 3 * 4096
ROW_MULTIPLE = 128  # so that a target which takes only whole tiles gets these cases too
TRIES = 8
MEMORY_SHARE = 1.5  # the memory that a case needs, over the bytes of its tensors


def huge_points(space: Space) -> list[Facts]:
    """Return a case past 2**31 bytes in the widest dtype, and past 2**31 elements in the narrowest.

    Raises UsageError if this machine has too little memory for one of them.
    """
    signature = space.signature
    points = [facts for shape in signature.sizes.huge for facts in _past_the_edge(space, shape)]
    for facts in points:
        size = int(MEMORY_SHARE * signature.sizes.tensor_bytes().value(facts))
        require_memory(size, f"a case of {signature.name} for --huge")
    return points


def _past_the_edge(space: Space, shape: Condition) -> Iterator[Facts]:
    knob = space.signature.dtype_knob
    by_size: dict[int, Space] = {}
    for pinned in (
        [space.narrowed(f"{knob} == {d!r}") for d in space.allowed[knob]] if knob else [space]
    ):
        if facts := _plainest(pinned, shape, EDGE // 8):
            dtype = DTYPES[space.signature.main_input.dtype_at(facts)]
            by_size.setdefault(dtype.numpy.itemsize, pinned)
    wanted = [(max(by_size), EDGE // max(by_size)), (min(by_size), EDGE)] if by_size else []
    for size, elements in dict.fromkeys(wanted):
        if facts := _plainest(by_size[size], shape, elements):
            yield facts


def _plainest(space: Space, shape: Condition, elements: int) -> Facts | None:
    """Return the plainest case in which one tensor has just over this many elements."""
    rows = (elements // ROW_LENGTH // ROW_MULTIPLE + 1) * ROW_MULTIPLE
    space, rng = space.narrowed(shape.substituted({ROWS: rows, ROW: ROW_LENGTH})), Random(0)
    found = next(filter(None, (solve(space, {}, rng) for _ in range(TRIES))), None)
    return found if found and not excess_size(space.signature, found) else None
