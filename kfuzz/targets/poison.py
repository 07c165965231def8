"""Runs a case with two poisons, and says what a difference between the results means.

A poison is the byte that fills a kernel's output, scratch and guards before the call.
"""

from collections.abc import Callable

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.errors import FaultWithOutputs
from kfuzz.core.oracle import bits

# No real result equals both. In a float the first is large, and the second is NaN.
FIRST, SECOND = 0x5A, 0xFF

# Takes the poison, and whether buffers are to have the least alignment that the target allows.
Run = Callable[[int, bool], Tensors]


def other_poison(poison: int) -> int:
    """For memory that is no output, so that a copy of it is not taken for an unwritten one."""
    return SECOND if poison == FIRST else FIRST


def settle(first: Tensors, second: Tensors, run: Run, right: Callable[[Tensors], bool]) -> Tensors:
    """Returns the outputs to report, or raises the fault that explains why the two differ.

    `first` came from the first poison in well-aligned buffers, and `second` from the second poison
    at the least alignment. `right` says whether outputs match the reference.
    """
    # Both can be right and yet differ: a float kernel may add in another order when unaligned.
    if _same(first, second) or (right(first) and right(second)):
        return first
    wrong = second if right(first) else first
    for name in first.keys() & second.keys():
        if first[name].shape != second[name].shape:
            return wrong
        unwritten = _poisoned(first[name], FIRST) & _poisoned(second[name], SECOND)
        count = int(unwritten.sum())
        if count:
            poison = FIRST if wrong is first else SECOND
            reason = f"{count} of {first[name].size} elements of {name} were never written"
            reason += f", and still hold the poison 0x{poison:X}"
            raise FaultWithOutputs(reason, "unwritten", name, wrong)
    # If the first run repeats, change only the poison, to tell its effect from the alignment's.
    if _same(first, run(FIRST, False)):
        changed = run(SECOND, False)
        if not _same(first, changed) and _same(changed, run(SECOND, False)):
            reason = "the result depends on memory that was never set, or that lies past a buffer"
            raise FaultWithOutputs(reason, "uninitialised", "", wrong)
        if wrong is second and _same(second, run(SECOND, True)):
            reason = "the result is wrong only at the least alignment that the target allows"
            raise FaultWithOutputs(reason, "alignment", "", wrong)
    if wrong is second:
        raise FaultWithOutputs(
            "right at first, but wrong when the call is repeated", "mismatch", "", wrong
        )
    return wrong


def _same(a: Tensors, b: Tensors) -> bool:
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def _poisoned(array: Array, poison: int) -> Array:
    return np.asarray(bits(array) == int.from_bytes(bytes([poison]) * array.itemsize))
