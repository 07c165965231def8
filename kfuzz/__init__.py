"""A test generator and differential fuzzer for TPU-style kernels.

The public names are those in `__all__` here, and in `kfuzz.bounds`, `kfuzz.cv18xx`, `kfuzz.refs`,
`kfuzz.strategies`, `kfuzz.strategies.standard`, `kfuzz.toolkit` and `kfuzz.zynq`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kfuzz.core.case import Case, CaseWithFacts
    from kfuzz.core.errors import Fault, Refusal, UsageError
    from kfuzz.core.limits import Limits, Rule
    from kfuzz.core.oracle import Expectation, Expected
    from kfuzz.operators.bounds import sum_of_products
    from kfuzz.operators.declare import add_kernel
    from kfuzz.operators.declare_requantized import add_requantized_kernel
    from kfuzz.operators.kernel import Binding, Bins
    from kfuzz.operators.sizes import Sizes
    from kfuzz.operators.terms import (
        AxesOf,
        AxisOf,
        Floats,
        Indices,
        Lengths,
        ListOf,
        Partition,
        PermutationOf,
        Tensor,
        Values,
    )
    from kfuzz.project.api import add_target, evaluate
    from kfuzz.pytest_plugin.items import fuzz_test
    from kfuzz.targets.rtl.design import Design

__all__ = [
    "AxesOf",
    "AxisOf",
    "Binding",
    "Bins",
    "Case",
    "CaseWithFacts",
    "Design",
    "Expectation",
    "Expected",
    "Fault",
    "Floats",
    "Indices",
    "Lengths",
    "Limits",
    "ListOf",
    "Partition",
    "PermutationOf",
    "Refusal",
    "Rule",
    "Sizes",
    "Tensor",
    "UsageError",
    "Values",
    "add_kernel",
    "add_requantized_kernel",
    "add_target",
    "evaluate",
    "fuzz_test",
    "sum_of_products",
]

_HOMES = {
    "AxesOf": "operators.terms",
    "AxisOf": "operators.terms",
    "Binding": "operators.kernel",
    "Bins": "operators.kernel",
    "Case": "core.case",
    "CaseWithFacts": "core.case",
    "Design": "targets.rtl.design",
    "Expectation": "core.oracle",
    "Expected": "core.oracle",
    "Fault": "core.errors",
    "Floats": "operators.terms",
    "Indices": "operators.terms",
    "Lengths": "operators.terms",
    "Limits": "core.limits",
    "ListOf": "operators.terms",
    "Partition": "operators.terms",
    "PermutationOf": "operators.terms",
    "Refusal": "core.errors",
    "Rule": "core.limits",
    "Sizes": "operators.sizes",
    "Tensor": "operators.terms",
    "UsageError": "core.errors",
    "Values": "operators.terms",
    "add_kernel": "operators.declare",
    "add_requantized_kernel": "operators.declare_requantized",
    "add_target": "project.api",
    "evaluate": "project.api",
    "fuzz_test": "pytest_plugin.items",
    "sum_of_products": "operators.bounds",
}


def __getattr__(name: str) -> Any:
    # pytest imports this package in every run, and one that does not fuzz should not load NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module 'kfuzz' has no attribute {name!r}")
    return getattr(import_module(f"kfuzz.{_HOMES[name]}"), name)
