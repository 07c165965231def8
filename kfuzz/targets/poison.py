"""Runs a case over two poisons, and says what a difference between the results means."""

from collections.abc import Callable

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.errors import FaultWithOutputs
from kfuzz.core.oracle import bits

# No real result equals both. In a float the first is large, and the second is NaN.
FIRST, SECOND = 0x5A, 0xFF

# Takes the poison, and whether buffers are to have the least alignment that the target allows.
Run = Callable[[int, bool], Tensors]


def settle(first: Tensors, second: Tensors, run: Run, right: Callable[[Tensors], bool]) -> Tensors:
    """`first` is from the first poison in roomy buffers, `second` from the other in tight ones."""
    # A float kernel may add in another order on another path, which is its right.
    if _same(first, second) or (right(first) and right(second)):
        return first
    wrong = second if right(first) else first
    for name in first.keys() & second.keys():
        if first[name].shape != second[name].shape:
            return wrong
        if count := int((_poisoned(first[name], FIRST) & _poisoned(second[name], SECOND)).sum()):
            reason = f"{count} of {first[name].size} elements of {name} were never written"
            reason += f", and still hold the poison 0x{FIRST if wrong is first else SECOND:X}"
            raise FaultWithOutputs(reason, "unwritten", name, wrong)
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
