"""The record of a bug from a public report, and a target that has one such bug."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from operator_runs import _plain

from kfuzz.core.case import Array, Case, CaseWithFacts, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.target import Target, Trace
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.search.cases import SearchSpace
from kfuzz.operators.kernel import expectation
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts
from kfuzz.targets.reference import Reference

# Takes a case and a copy of its correct output, and returns the output of the buggy kernel.
Compute = Callable[[CaseWithFacts, Array], Array]
Keys = tuple[tuple[str, Any], ...]  # of a target, such as the extras that it takes

_REFERENCE = Reference(KERNELS)


def search_space_of(kernel: str, keys: Keys) -> SearchSpace:
    return _plain(kernel, keys)[1]


@dataclass(frozen=True)
class Bug:
    kernel: str
    url: str
    compute: Compute
    keys: Keys = ()

    @property
    def name(self) -> str:
        return self.compute.__name__

    @property
    def search_space(self) -> SearchSpace:
        return search_space_of(self.kernel, self.keys)

    def comparison(self) -> Comparison:
        """Return a new target that has this bug, held against the reference."""
        correct = _plain(self.kernel, self.keys)[0]
        return replace(correct, target=BuggyTarget(self, correct.target))


@dataclass
class BugList:
    """Collects the bugs of one module, in the order of their definitions."""

    bugs: list[Bug] = field(default_factory=list)

    def add(self, operator: str, url: str, **keys: Any) -> Callable[[Compute], Compute]:
        def register(compute: Compute) -> Compute:
            self.bugs.append(Bug(f"nn.{operator}", url, compute, tuple(keys.items())))
            return compute

        return register


class BuggyTarget(Target):
    """An in-process target that is correct but for one bug."""

    def __init__(self, bug: Bug, correct: Target) -> None:
        self.bug, self.correct = bug, correct
        self.name, self.kernels, self.arithmetic = "buggy", (bug.kernel,), correct.arithmetic

    def limits(self, kernel: str) -> Limits:
        return self.correct.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        kernel = KERNELS[case.kernel]
        y = expectation(kernel, case, self).outputs["y"].value  # cached, for the comparison
        case = with_facts(kernel.signature, case)
        with np.errstate(all="ignore"):
            return {"y": self.bug.compute(case, y.copy()).astype(y.dtype)}


def reference(case: Case, **changes: Any) -> Array:
    """Return the correct output with some inputs or parameters replaced. None drops an input."""
    inputs = {name: changes.pop(name, array) for name, array in case.inputs.items()}
    present = {name: array for name, array in inputs.items() if array is not None}
    return _REFERENCE.run(Case(case.kernel, case.params | changes, present))["y"]


def stored_in(buffer: Array, values: Array) -> Array:
    """Return a zeroed array like `buffer`, holding as much of `values` as fits on each axis."""
    stored = np.zeros_like(buffer)
    common = tuple(map(slice, map(min, buffer.shape, values.shape)))
    stored[common] = values[common]
    return stored


def read_flat(array: Array, offsets: Array) -> Array:
    """Read elements by their flat offsets. Memory past the end of the array holds zeros."""
    memory = np.concatenate([array.ravel(), np.zeros(1, array.dtype)])
    return memory[np.minimum(offsets, array.size)]
