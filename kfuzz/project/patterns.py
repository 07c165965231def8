"""Which kernels a pattern such as `nn.*` stands for.

A release that adds a kernel must not hand it to a target that was written before. So for the user's
own code, a pattern means the built-in kernels of one *edition*, which is a release's number.
"""

import fnmatch

from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import KERNELS, is_built_in, kernel_named

FIRST_EDITION = "0.1"  # that of a file which names none
NEWEST_EDITION = "0.2"  # which has every kernel

_PAST_EDITIONS = {
    "0.1": {
        "cv18xx": ("depthwise", "depthwise_same", "depthwise_same_pad", "avg_pool", "max_pool"),
        "zynq": (
            *("conv", "dwconv", "fc", "deconv", "scale"),
            *("pool", "ew_add", "bypass", "concat", "split"),
        ),
        "nn": ("conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d"),
    },
}
EDITIONS = (*_PAST_EDITIONS, NEWEST_EDITION)


def check_edition(edition: str | None) -> None:
    if edition is not None and edition not in EDITIONS:
        raise UsageError(f"is {edition[:80]!r}, but this kfuzz has {' and '.join(EDITIONS)}")


def kernels_matching(pattern: str, edition: str) -> list[str]:
    """A kernel's full name stands for that kernel in any edition."""
    names = fnmatch.filter(KERNELS, pattern.lower())
    if not names and any(name.startswith(f"{pattern.lower()}.") for name in KERNELS):
        raise UsageError(f"{pattern} is a family of kernels. For all of them, write '{pattern}.*'.")
    if not names or pattern.lower() in KERNELS:
        return [kernel_named(pattern).name]
    in_edition = [name for name in names if _is_in(name, edition)]
    if not in_edition:
        raise UsageError(
            f"{pattern} matches only kernels that came after edition {edition}: "
            f'{", ".join(names)}. Name them in full, or set edition = "{NEWEST_EDITION}".'
        )
    return in_edition


def _is_in(name: str, edition: str) -> bool:
    if edition == NEWEST_EDITION or not is_built_in(name):
        return True
    family, _, operator = name.partition(".")
    return operator in _PAST_EDITIONS[edition][family]
