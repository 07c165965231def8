"""What a planted fault is, and the ways in which one alters a correct kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import kfuzz
from kfuzz.core.case import Array, Case, Facts, Params, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import bits
from kfuzz.core.target import Target, Trace
from kfuzz.operators.registry import KERNELS
from kfuzz.space.conditions import parse
from kfuzz.space.reading import facts_of

Run = Callable[[Case], Tensors]
# From the case, the correct kernel and its result, to the faulty kernel's `y`.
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
    when: str  # the faulty code runs only for these cases, and even then may do no harm
    wrong: Wrong
    kernel: str = "cv18xx.depthwise"

    def strikes(self, facts: Facts) -> bool:
        return bool(parse(self.when).value(facts))


class Faulty(Target):
    """A repaired model with faults planted in it."""

    def __init__(self, model: Target, faults: Sequence[Planted]) -> None:
        self.model, self.faults = model, faults
        self.name, self.kernels, self.arithmetic = "faulty", model.kernels, model.arithmetic

    def limits(self, kernel: str) -> Limits:
        return self.model.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        right = self.model.run(case)["y"]
        y = right.copy()
        facts = facts_of(KERNELS[case.kernel].signature, case)
        for fault in self.faults:
            if fault.strikes(facts):
                wrong = harmed(fault, case, right)
                np.copyto(y, wrong, where=bits(wrong) != bits(right))
        return {"y": y}


def harmed(fault: Planted, case: Case, y: Array) -> Array:
    """Whatever the fault computes, it lands in an output buffer of the right size."""
    try:
        with np.errstate(all="ignore"):
            wrong = fault.wrong(case, kfuzz.evaluate, y)
    except kfuzz.UsageError:  # the faulty parameters leave no output at all
        return np.zeros_like(y)
    buffer = np.zeros_like(y)
    common = tuple(map(slice, map(min, y.shape, wrong.shape)))
    buffer[common] = wrong[common]
    return buffer


def using(**sources: str) -> Wrong:
    """Computes with some parameters replaced, each by an expression over the true facts."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        facts = facts_of(KERNELS[case.kernel].signature, case)
        changes = {name: parse(text).value(facts) for name, text in sources.items()}
        return run(Case(case.kernel, case.params | changes, case.inputs))["y"]

    return wrong


def reading(name: str, alter: Callable[[Array], Any]) -> Wrong:
    """Computes with one input altered."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        array = case.inputs[name]
        altered = np.broadcast_to(alter(array.copy()), array.shape).astype(array.dtype)
        return run(Case(case.kernel, case.params, case.inputs | {name: altered}))["y"]

    return wrong


def only(part: Callable[[Array, Params], Any], inner: Wrong) -> Wrong:
    """The fault reaches only the part of `y` that `part` indexes."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        mixed, index = y.copy(), part(y, case.params)
        mixed[index] = harmed(Planted("", "", "", inner), case, y)[index]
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
    """What is left of an axis after its whole tiles."""
    return lambda y, params: (*[slice(None)] * axis, slice(y.shape[axis] // tile * tile, None))


def last_row(y: Array, params: Params) -> Any:
    return np.s_[:, :, -1]


def last_column(y: Array, params: Params) -> Any:
    return np.s_[..., -1]
