"""Checks batch invariance: a row's result must not depend on the rest of the batch."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.oracle import Difference, Expected, Failure, bits, compare
from kfuzz.operators.kernel import Kernel
from kfuzz.space.space import Space

MAX_PARTS = 4  # each costs a call


def check_batch_invariance(
    kernel: Kernel,
    space: Space,
    run: Callable[[Case], object],
    case: Case,
    y: Array,
    expected: Expected,
) -> Failure | None:
    """Rerun parts of a case's batch alone, and return a failure if their bits differ from `y`.

    Parts that the target does not support are skipped.
    """
    if kernel.batch_parts is None:
        return None
    name = kernel.signature.main_output
    parts = (
        (words, space.with_facts(Case(case.kernel, case.params, inputs)), index)
        for words, inputs, index in kernel.batch_parts(space.with_facts(case))
    )
    supported = (part for part in parts if not space.broken_rules(part[1].facts))
    for words, part, index in islice(supported, MAX_PARTS):
        got = run(part)
        # A part that is simply wrong shows a different bug, which the search will find by itself.
        if not isinstance(got, dict) or compare({name: _share(expected, index)}, got):
            continue
        apart = y.copy()
        apart[index] = got[name]
        if difference := _difference(name, apart, y):
            count = np.count_nonzero(difference.wrong)
            message = f"{count} of {y.size} elements of {name} have other bits when run as {words}"
            return Failure("batch-variance", message, difference=difference)
    return None


def _share(expected: Expected, index: Any) -> Expected:
    shape = expected.value.shape
    ends = (expected.low, expected.high)
    low, high = (None if end is None else np.broadcast_to(end, shape)[index] for end in ends)
    return Expected(np.ascontiguousarray(expected.value[index]), low, high)


@np.errstate(invalid="ignore")
def _difference(name: str, apart: Array, together: Array) -> Difference | None:
    """Return where the bits of two outputs differ, or None. All NaNs count as equal."""
    values = apart.astype(np.float64)
    wrong = (bits(apart) != bits(together)) & ~(np.isnan(values) & np.isnan(together))
    return (
        Difference(name, Expected(apart, values, values), together, wrong) if wrong.any() else None
    )
