"""A case: one call of one kernel, as plain data."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Tensors: TypeAlias = dict[str, Array]
Params: TypeAlias = dict[str, Any]
# Every name that a condition can use, with its value in one case.
Facts: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Case:
    """A kernel's name, its flat parameters, and its logical NCHW inputs.

    Cases that kfuzz draws or reads have every parameter of the kernel, defaults included. An
    optional input that is absent has no key.
    """

    kernel: str
    params: Params
    inputs: Tensors


@dataclass(frozen=True, eq=False)
class CaseWithFacts(Case):
    """A case with its facts computed, as every case is once it has been generated or loaded."""

    facts: Facts


def form_of(case: Case) -> Hashable:
    """Return a key for all of a case but its tensor values. A JIT target compiles once per key."""
    tensors = {(name, array.shape, array.dtype) for name, array in case.inputs.items()}
    return case.kernel, repr(sorted(case.params.items())), frozenset(tensors)
