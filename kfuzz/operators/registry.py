"""Every kernel that has been declared, by name."""

import re

from kfuzz.core.errors import UsageError, unknown
from kfuzz.operators.kernel import Kernel

BUILT_IN_FAMILIES = ("cv18xx", "zynq", "nn")

KERNELS: dict[str, Kernel] = {}
_closed_families: set[str] = set()


def close_built_in_families() -> None:
    """Later releases add to these families, so a user's kernel must be in another."""
    _closed_families.update(BUILT_IN_FAMILIES)


def check_new_name(name: str) -> None:
    parts = re.fullmatch(r"([a-z][a-z0-9_]{0,39})\.[a-z0-9_]{1,60}", name)
    if not parts or parts[1] in _closed_families:
        raise UsageError("the name must be like my.resize, in a family that is not built in")


def is_built_in(name: str) -> bool:
    return name.partition(".")[0] in BUILT_IN_FAMILIES


def kernel_named(name: str) -> Kernel:
    if name.lower() not in KERNELS:
        raise unknown("kernel", name, KERNELS)
    return KERNELS[name.lower()]
