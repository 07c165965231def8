"""Gives names to what a user's function returns: a tensor, a tuple, a dict or None."""

from collections.abc import Sequence
from typing import Any

DEFAULT_OUTPUT = "y"  # the name of the only output of a kernel that declares none


def by_name(result: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return a function's result as a dict. `names` are the outputs that it is to return.

    A tuple that is too short leaves outputs missing, which the caller reports.
    """
    if isinstance(result, dict):
        return dict(result)
    is_several = isinstance(result, tuple | list) and len(names) > 1
    return dict(zip(names, result if is_several else [result], strict=False))
