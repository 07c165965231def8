"""Runs a case with two poisons, and says what a difference between the results means.

A poison is the byte that fills a kernel's output, scratch and guards before the call.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case, Tensors
from kfuzz.core.errors import FaultWithOutputs
from kfuzz.core.oracle import Expected, bits, compare, malformed
from kfuzz.core.target import Target
from kfuzz.operators.kernel import Kernel, expectation, parts_of

# No real result equals both. In a float the first is large, and the second is NaN.
FIRST, SECOND = 0x5A, 0xFF

# Runs the case, given the poison and whether buffers get the minimum alignment that the target
# allows.
Run = Callable[[int, bool], Tensors]


def other_poison(poison: int) -> int:
    """Return the poison for non-output memory, so a copy of it does not look unwritten."""
    return SECOND if poison == FIRST else FIRST


class Weighed(NamedTuple):
    """How a case's results under the two poisons compare with the reference."""

    first_is_right: bool
    second_is_right: bool
    differ_where_unchecked: bool  # in an unchecked output


def weigh_case(
    kernel: Kernel, case: Case, target: Target, first: Tensors, second: Tensors
) -> Weighed:
    """Weigh the two results of a valid case. A very large one is weighed part by part."""
    parts = parts_of(kernel, case, target)
    if parts is None:
        return _weigh(expectation(kernel, case, target).outputs, first, second)
    rights = [malformed(parts.blank_outputs(), each) is None for each in (first, second)]
    weighed = Weighed(rights[0], rights[1], False)
    for part in parts.distinct_parts(first, second) if all(rights) else ():
        shares = parts.outputs(first, part), parts.outputs(second, part)
        if not same(*shares):
            weighed = _weigh(kernel.expect(parts.case(part), target).outputs, *shares)
            if weighed != (True, True, False):
                break
    return weighed


def _weigh(expected: dict[str, Expected], first: Tensors, second: Tensors) -> Weighed:
    rights = not compare(expected, first), not compare(expected, second)
    if not all(rights):
        return Weighed(*rights, False)
    differences = (
        (bits(first[name]) != bits(second[name])) & (want.low == -np.inf) & (want.high == np.inf)
        for name, want in expected.items()
        if want.low is not None
    )
    return Weighed(*rights, any(map(np.any, differences)))


def settle(
    first: Tensors, second: Tensors, run: Run, weigh: Callable[[Tensors, Tensors], Weighed]
) -> Tensors:
    """Return the outputs to report, or raise the Fault that explains why the two results differ.

    `first` came from the first poison in well-aligned buffers, and `second` from the second poison
    at the minimum alignment.
    """
    if same(first, second):
        return first
    weighed = weigh(first, second)
    # Both can be right and yet differ: a float kernel may add in another order when unaligned. But
    # even an unchecked output must not depend on memory outside the inputs.
    are_right = weighed.first_is_right and weighed.second_is_right
    if are_right and not weighed.differ_where_unchecked:
        return first
    wrong = second if weighed.first_is_right else first
    for name in first.keys() & second.keys():
        if first[name].shape != second[name].shape:
            return wrong
        unwritten = _holds_poison(first[name], FIRST) & _holds_poison(second[name], SECOND)
        count = int(unwritten.sum())
        if count:
            poison = FIRST if wrong is first else SECOND
            reason = f"{count} of {first[name].size} elements of {name} were never written"
            reason += f", and still hold the poison 0x{poison:X}"
            raise FaultWithOutputs(reason, "unwritten", name, wrong)
    # If the first run repeats, change only the poison, to tell its effect from the alignment's.
    if same(first, run(FIRST, False)):
        changed = run(SECOND, False)
        if not same(first, changed) and same(changed, run(SECOND, False)):
            reason = "the result depends on memory that was never set, or that lies past a buffer"
            raise FaultWithOutputs(reason, "uninitialised", "", wrong)
        if wrong is second and not are_right and same(second, run(SECOND, True)):
            reason = "the result is wrong only at the least alignment that the target allows"
            raise FaultWithOutputs(reason, "alignment", "", wrong)
    if wrong is second and not are_right:
        raise FaultWithOutputs(
            "right at first, but wrong when the call is repeated", "mismatch", "", wrong
        )
    return wrong


def same(a: Tensors, b: Tensors) -> bool:
    return a is b or (
        a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)
    )


def _holds_poison(array: Array, poison: int) -> Array:
    return np.asarray(bits(array) == int.from_bytes(bytes([poison]) * array.itemsize))
