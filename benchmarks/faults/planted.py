"""A planted bug, written as a condition and a wrong computation, and helpers to build those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import kfuzz
from kfuzz.core.case import Array, Case, CaseWithFacts, Facts, Params, Tensors
from kfuzz.operators.registry import KERNELS
from kfuzz.space.conditions import parse
from kfuzz.space.reading import facts_of

Run = Callable[[Case], Tensors]
# Takes the case, the correct kernel and its `y`, and returns the buggy kernel's `y`.
Wrong = Callable[[Case, Run, Array], Array]

DEVICES = {
    "cv18xx.depthwise": "cv183x",
    "cv18xx.max_pool": "cv183x",
    "zynq.conv": "zynq-v1",
    "zynq.pool": "zynq-v1",
}


@dataclass(frozen=True)
class Planted:
    name: str
    kind: str
    when: str  # the buggy code runs only for these cases, and may still give the right output
    wrong: Wrong
    kernel: str = "cv18xx.depthwise"

    def triggers(self, facts: Facts) -> bool:
        return bool(parse(self.when).value(facts))

    def output(self, case: CaseWithFacts, correct: Array) -> Array:
        return buggy_output(self.wrong, case, correct) if self.triggers(case.facts) else correct


def buggy_output(wrong: Wrong, case: Case, y: Array) -> Array:
    """Return what `wrong` computes, cropped or padded with zeros to the shape of `y`."""
    try:
        with np.errstate(all="ignore"):
            result = wrong(case, kfuzz.evaluate, y)
    except kfuzz.UsageError:  # the wrong parameters leave no output at all
        return np.zeros_like(y)
    buffer = np.zeros_like(y)
    common = tuple(map(slice, map(min, y.shape, result.shape)))
    buffer[common] = result[common]
    return buffer


def using(**sources: str) -> Wrong:
    """Compute with some parameters replaced, each by an expression over the true facts."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        facts = facts_of(KERNELS[case.kernel].signature, case)
        changes = {name: parse(text).value(facts) for name, text in sources.items()}
        return run(Case(case.kernel, case.params | changes, case.inputs))["y"]

    return wrong


def reading(name: str, alter: Callable[[Array], Any]) -> Wrong:
    """Compute with one input altered."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        array = case.inputs[name]
        altered = np.broadcast_to(alter(array.copy()), array.shape).astype(array.dtype)
        return run(Case(case.kernel, case.params, case.inputs | {name: altered}))["y"]

    return wrong


def only(part: Callable[[Array, Params], Any], inner: Wrong) -> Wrong:
    """Apply `inner` only to the part of `y` that `part` indexes."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        mixed, index = y.copy(), part(y, case.params)
        mixed[index] = buggy_output(inner, case, y)[index]
        return mixed

    return wrong


def unwritten(case: Case, run: Run, y: Array) -> Array:
    return np.zeros_like(y)


def zeroed(index: Any) -> Callable[[Array], Array]:
    def alter(array: Array) -> Array:
        array[index] = 0
        return array

    return alter


def tail(axis: int, tile: int) -> Callable[[Array, Params], Any]:
    """Index the part of an axis that follows its last whole tile."""
    return lambda y, params: (*[slice(None)] * axis, slice(y.shape[axis] // tile * tile, None))


def last_row(y: Array, params: Params) -> Any:
    return np.s_[:, :, -1]


def last_column(y: Array, params: Params) -> Any:
    return np.s_[..., -1]
