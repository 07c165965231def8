"""A test generator and differential fuzzer for TPU-style kernels.

The public names are those in `__all__` here, in `kfuzz.refs` and in `kfuzz.strategies`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kfuzz.core.case import Case
    from kfuzz.core.errors import Fault, Refusal, UsageError
    from kfuzz.project.api import add_kernel, add_target, evaluate
    from kfuzz.pytest_plugin.items import fuzz_test

__all__ = [
    "Case",
    "Fault",
    "Refusal",
    "UsageError",
    "add_kernel",
    "add_target",
    "evaluate",
    "fuzz_test",
]

_HOMES = {
    "Case": "core.case",
    "Fault": "core.errors",
    "Refusal": "core.errors",
    "UsageError": "core.errors",
    "add_kernel": "project.api",
    "add_target": "project.api",
    "evaluate": "project.api",
    "fuzz_test": "pytest_plugin.items",
}


def __getattr__(name: str) -> Any:
    # pytest imports this package in every run, and one that does not fuzz should not load NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module 'kfuzz' has no attribute {name!r}")
    return getattr(import_module(f"kfuzz.{_HOMES[name]}"), name)
