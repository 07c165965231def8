"""Describes where one output is wrong, using the kernel's `output_axes`."""

import math
from collections.abc import Sequence

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.nouns import plural_of

MATRIX, SLICE = "matrix", "slice"
MAX_LISTED = 4  # indices, or runs of them
FEW = 8  # "the last 3" reads better than "from 14 on", but "the last 36" hides an edge at 64
_ORDINALS = ("first", "second", "third", "fourth")


def with_names(wrong: Array, declared: Sequence[str]) -> tuple[Array, list[str]]:
    """Return the mask with its unnamed leading axes merged into one, and a name for each axis.

    The merged axis is always present, so that outputs of different ranks can be compared.
    """
    names = list(declared[max(len(declared) - wrong.ndim, 0) :])
    whole = MATRIX if len(declared) == 2 and MATRIX not in declared else SLICE
    return wrong.reshape(-1, *wrong.shape[wrong.ndim - len(names) :]), [whole, *names]


def along(wrong: Array, axis: int) -> Array:
    """Return the indices on one axis at which any element is wrong."""
    others = tuple(other for other in range(wrong.ndim) if other != axis)
    return np.flatnonzero(wrong.any(axis=others))


def where(wrong: Array, declared: Sequence[str]) -> str:
    """Return a phrase that locates the wrong elements, such as "the last 3 columns".

    It is empty if the error spans every axis, since the count of wrong elements then says it all.
    """
    wrong, names = with_names(wrong, declared)
    places = [along(wrong, axis) for axis in range(wrong.ndim)]
    fills_them = math.prod(map(len, places)) == np.count_nonzero(wrong)
    parts: list[str] = []
    for name, found, length in reversed(list(zip(names, places, wrong.shape, strict=True))):
        if len(found) < length:
            parts.append(_describe_indices(name, found.tolist(), length))
        elif parts and fills_them and length > 1:
            parts.append(f"every {name}")
    text = " of ".join(parts)
    return f"parts of {text}" if text and not fills_them else text


def _describe_indices(name: str, found: list[int], length: int) -> str:
    first, last, count, plural = found[0], found[-1], len(found), plural_of(name)
    if count == 1:
        # Use an ordinal, since a matrix or slice has no single index under several leading axes.
        if first == 0 or (name in (MATRIX, SLICE) and first < len(_ORDINALS)):
            return f"the {_ORDINALS[first]} {name}"
        return f"the last {name}" if first == length - 1 else f"{name} {first}"
    if last - first + 1 == count:
        if first == 0:
            return f"the first {count} {plural}"
        if last == length - 1:
            is_few = count <= min(FEW, first)
            return f"the last {count} {plural}" if is_few else f"{plural} from {first} on"
    if count > MAX_LISTED and len(steps := set(np.diff(found))) == 1 and steps != {1}:
        return f"{plural} {first}, {found[1]}, {found[2]}, ... {last}"
    items = []
    for run in np.split(found, np.flatnonzero(np.diff(found) > 1) + 1):
        items += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else list(map(str, run))
    if len(items) > MAX_LISTED:
        return f"{count} {plural} between {first} and {last}"
    listed = " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
    return f"{plural} {listed}"
