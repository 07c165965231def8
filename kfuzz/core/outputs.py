"""Gives names to what a user's function returns: a tensor, a tuple, a dict or None."""

from collections.abc import Sequence
from typing import Any

DEFAULT_OUTPUT = "y"  # the name of the only output of a kernel that declares none


def by_name(result: Any, names: Sequence[str], in_place: Sequence[str] = ()) -> dict[str, Any]:
    """Return a function's result as a dict. `names` are the outputs that it is to return.

    The inputs that it updates `in_place` may follow them. A tuple that is too short leaves outputs
    missing, and the spare items of one that is too long are named by position, as in `item 3`.
    """
    if isinstance(result, dict):
        return dict(result)
    if result is None and not names:
        return {}
    is_several = isinstance(result, tuple | list) and len(names) > 1
    items = result if is_several or is_tuple_of_tensors(result) else [result]
    known = (*names, *in_place)
    return {known[i] if i < len(known) else f"item {i + 1}": item for i, item in enumerate(items)}


def is_tuple_of_tensors(result: Any) -> bool:
    return isinstance(result, tuple) and any(getattr(item, "ndim", 0) for item in result)
