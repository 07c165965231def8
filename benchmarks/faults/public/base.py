"""The record of a bug from a public report, and helpers for writing one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from faults.correct import correct_kernel
from faults.target import BuggyTarget
from kfuzz.core.case import Array, Case, CaseWithFacts
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.operators.registry import KERNELS
from kfuzz.targets.reference import Reference

# Takes a case and a copy of its correct output, and returns the output of the buggy kernel.
Compute = Callable[[CaseWithFacts, Array], Array]
Keys = tuple[tuple[str, Any], ...]  # of a target, such as the extras that it takes

_REFERENCE = Reference(KERNELS)


def search_space_of(kernel: str, keys: Keys) -> SearchSpace:
    return correct_kernel(kernel, keys)[1]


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
        """Return a new target that has this bug, compared with the reference."""
        correct = correct_kernel(self.kernel, self.keys)[0]
        return replace(correct, target=BuggyTarget(correct.target, [self]))

    def output(self, case: CaseWithFacts, correct: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.compute(case, correct.copy()).astype(correct.dtype)


@dataclass
class BugList:
    """Collects the bugs of one module, in the order of their definitions."""

    bugs: list[Bug] = field(default_factory=list)

    def add(self, operator: str, url: str, **keys: Any) -> Callable[[Compute], Compute]:
        def register(compute: Compute) -> Compute:
            self.bugs.append(Bug(f"nn.{operator}", url, compute, tuple(keys.items())))
            return compute

        return register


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
