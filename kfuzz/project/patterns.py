"""Expands a kernel's name, or a pattern such as `nn.*`, into kernels."""

import fnmatch

from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import KERNELS, kernel_named


def kernels_matching(pattern: str) -> list[str]:
    """Return the name of every kernel that matches, ignoring case. Raises UsageError for none."""
    if names := fnmatch.filter(KERNELS, pattern.lower()):
        return names
    if any(name.startswith(f"{pattern.lower()}.") for name in KERNELS):
        raise UsageError(f"{pattern} is a family of kernels. For all of them, write '{pattern}.*'.")
    return [kernel_named(pattern).name]
