"""Every kernel that has been declared, by name."""

import importlib
import re
from collections.abc import Iterator, MutableMapping

from kfuzz.core.case import CaseWithFacts, Params
from kfuzz.core.errors import UsageError, unknown
from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.kernel import Kernel

BUILT_IN_FAMILIES = ("cv18xx", "zynq", "nn")


class _Kernels(MutableMapping[str, Kernel]):
    """Kernels by name. The built-in ones come first, and each is declared on first use."""

    def __init__(self) -> None:
        self.declared: dict[str, Kernel] = {}

    def __getitem__(self, name: str) -> Kernel:
        if name not in self.declared and name in MODULE_OF:
            importlib.import_module(MODULE_OF[name])
        return self.declared[name]

    def __setitem__(self, name: str, kernel: Kernel) -> None:
        self.declared[name] = kernel

    def __delitem__(self, name: str) -> None:
        del self.declared[name]

    def __contains__(self, name: object) -> bool:
        return name in MODULE_OF or name in self.declared

    def __iter__(self) -> Iterator[str]:
        return iter(MODULE_OF | self.declared)

    def __len__(self) -> int:
        return len(MODULE_OF | self.declared)


KERNELS = _Kernels()


def check_new_name(name: str) -> None:
    """Reject a malformed name, or a user's name in a built-in family such as `nn`.

    Later releases may add operators to those families.
    """
    if name in MODULE_OF:
        importlib.import_module(MODULE_OF[name])  # which does nothing if that module is the caller
        if name not in KERNELS.declared:
            return
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}\.[a-z0-9_]{1,60}", name) or is_built_in(name):
        raise UsageError("the name must be like my.resize, in a family that is not built in")


def is_built_in(name: str) -> bool:
    return name.partition(".")[0] in BUILT_IN_FAMILIES


def kernel_named(name: str) -> Kernel:
    if name.lower() not in KERNELS:
        raise unknown("kernel", name, KERNELS)
    return KERNELS[name.lower()]


def arguments_of(case: CaseWithFacts) -> Params:
    """Return the parameters that a reference takes, which are those that are not options."""
    return KERNELS[case.kernel].signature.arguments(case)


def output_shape(case: CaseWithFacts) -> tuple[int, ...]:
    """Return the shape of the first output, for a framework whose models must state it."""
    kernel = KERNELS[case.kernel]
    outputs = kernel.oracle(case, kernel.default_settings).outputs
    shape: tuple[int, ...] = outputs[kernel.signature.main_output].value.shape
    return shape
