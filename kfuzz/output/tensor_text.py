"""Formats a tensor's values in a line or two, for every report.

A shrunk tensor is mostly one value, and the few elements that differ are what trigger the bug. So a
large tensor is shown as its most common value plus the exceptions, with their indices.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from kfuzz.core import tensors
from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError
from kfuzz.core.nouns import counted

MAX_IN_FULL = 48  # elements
MAX_EXCEPTIONS = 8  # distinct values that are listed
MAX_PLACES = 4  # index ranges listed for each of those values
HEAD = 8  # elements shown when a tensor has no common value


def values(record: tensors.TensorRecord) -> str:
    """Return a small tensor row by row, and the values that stand out in a large one."""
    try:
        if math.prod(record.shape) <= MAX_IN_FULL:
            return _rows(tensors.decode(record, ""))
        if record.recipe and all(length == 1 for length, _ in record.axes):
            return f"all {_rows(tensors.decode(replace(record, shape=[1], axes=[(1, 1)]), ''))}"
        if record.recipe:
            return f"pseudo-random, by the recipe {record.recipe} with seed {record.seed}"
        if record.seed is not None:  # no value stands out, and expanding it may take seconds
            head = tensors.TensorRecord(record.dtype, [HEAD], record.hex, record.seed)
            return f"{_rows(tensors.decode(head, ''))} ... (pseudo-random)"
        return _summary(tensors.decode(record, ""))
    except UsageError:  # one corrupt finding must not break the whole report
        return "(unreadable)"


def _rows(array: Array) -> str:
    width = array.shape[-1] if array.shape else 1
    rows = (" ".join(map(tensors.number, row)) for row in array.reshape(-1, width))
    return (" / " if width > 1 else " ").join(rows)


def _summary(array: Array) -> str:
    flat = array.reshape(-1)
    # Bits are compared, so that NaN equals itself and -0.0 differs from 0.0.
    bits = flat.view(f"u{flat.itemsize}")
    run_starts = np.flatnonzero(np.concatenate([[True], bits[1:] != bits[:-1]]))
    codes, code_of_run = np.unique(bits[run_starts], return_inverse=True)
    counts = np.bincount(code_of_run, np.diff(run_starts, append=flat.size))
    common = counts.argmax()  # a tie goes to zero, whose code is the first
    distinct = codes.view(flat.dtype)
    common_text = tensors.number(distinct[common])

    def value_and_indices(place: int) -> str:
        where = _places(np.flatnonzero(bits == codes[place]), array.shape)
        return f"{tensors.number(distinct[place])} at {where}"

    if len(codes) == 1:
        return f"all {common_text}"
    if len(codes) <= MAX_EXCEPTIONS + 1:
        first_seen = dict.fromkeys(code_of_run.tolist())
        exceptions = "; ".join(value_and_indices(place) for place in first_seen if place != common)
        return f"{common_text}, except {exceptions}"
    if 2 * counts[common] > flat.size:
        others = np.flatnonzero(bits != codes[common])
        lead = (
            f"{common_text}, except {counted(len(others), 'element')} at "
            f"{_places(others, array.shape)}:"
        )
        parts = [f"{lead} {_rows(flat[others[:HEAD]])} ..."]
    else:
        parts = [f"{_rows(flat[:HEAD])} ..."]
    parts += (
        f"{label}{value_and_indices(place)}"
        for label, place in _extremes(distinct)
        if place != common
    )
    return "; ".join(parts)


def _extremes(distinct: Array) -> Iterator[tuple[str, int]]:
    """Yield a label and a position for each value that is not finite, then the min and the max."""
    with np.errstate(all="ignore"):
        numbers = distinct.astype(np.float64)
    is_finite = np.isfinite(numbers)
    yield from (("", place) for place in np.flatnonzero(~is_finite)[:MAX_PLACES].tolist())
    if is_finite.any():
        yield "min ", int(np.where(is_finite, numbers, np.inf).argmin())
        yield "max ", int(np.where(is_finite, numbers, -np.inf).argmax())


def _places(offsets: Array, shape: Sequence[int]) -> str:
    """Return these ascending flat offsets as one slice, or else as their first few runs."""
    if whole := _slice(offsets, shape):
        return whole
    ends = [*(np.flatnonzero(np.diff(offsets) != 1)[:MAX_PLACES] + 1).tolist(), len(offsets)]
    ends = ends[:MAX_PLACES]
    runs = np.split(offsets[: ends[-1]], ends[:-1])
    text = ", ".join(
        _slice(run, shape) or f"{_slice(run[:1], shape)} to {_slice(run[-1:], shape)}"
        for run in runs
    )
    left = len(offsets) - ends[-1]
    return f"{text} and {left:,} more" if left else text


def _slice(offsets: Array, shape: Sequence[int]) -> str:
    """Return NumPy's index for exactly these elements, or "" if no slices give them."""
    axes = [np.unique(indices) for indices in np.unravel_index(offsets, shape)]
    if math.prod(map(len, axes)) != len(offsets):
        return ""
    parts = []
    for indices in axes:
        first, last, steps = indices[0], indices[-1], set(np.diff(indices).tolist())
        # Any two indices form a strided slice, but they are easier to read separately.
        if len(steps) > 1 or (len(indices) == 2 and steps != {1}):
            return ""
        step = "" if steps <= {1} else f":{min(steps)}"
        parts.append(f"{first}:{last + 1}{step}" if steps else str(first))
    return f"[{', '.join(parts)}]"
