"""Compares outputs with the reference: bit for bit, or within bounds derived per element."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.spread import Spread, scale_of

NO_CLAMP = (1, 0)  # for an integer output that is copied, and so never saturates
# A range this narrow checks an output even if the whole tensor is 0. It leaves room for flushing.
NEARLY_ZERO = {"float16": 2.0**-10}


@dataclass(frozen=True)
class Expected:
    value: Array  # in the output's dtype
    # Each element must have the same bits as `value`, or lie between these inclusive bounds. If
    # there are bounds and `value` is NaN, every NaN passes.
    low: Array | None = None
    high: Array | None = None
    # The values at which an integer output saturates, if they are not the ends of its type.
    clamp: tuple[int, int] | None = None
    # For an elementwise function: the exact values, and the size of the ULP in which to report
    # errors.
    error: tuple[Array, Array] | None = None
    spread: Spread | None = None  # the error model, which is a second check beside the bounds

    def within(self, low: Array, high: Array) -> "Expected":
        """Return these bounds cut down to `low` and `high`, without the error model."""
        assert self.low is not None and self.high is not None
        low, high = np.maximum(self.low, low), np.minimum(self.high, high)
        return replace(self, low=low, high=high, spread=None)


@dataclass(frozen=True)
class Expectation:
    outputs: dict[str, Expected]
    # What happened to the data, such as a tie or an overflow. Coverage and triage read these.
    events: dict[str, bool] = field(default_factory=dict)
    # If the inputs are outside what any target promises to handle: why the case is unchecked.
    unjudged: str = ""


@dataclass(frozen=True)
class Difference:
    output: str
    expected: Expected
    actual: Array
    wrong: Array  # a mask
    # If these are only a part of a large output: for each axis, the indices that the part has.
    places: tuple[Array, ...] = ()


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    site: str = ""  # distinguishes failures of one kind; must not vary with the case
    stack: str = ""
    difference: Difference | None = None
    wrong_outputs: tuple[str, ...] = ()  # of a mismatch, if the kernel declares several outputs


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


@np.errstate(all="ignore")
def unchecked(want: Expected) -> Array:
    """Return a mask of the outputs whose allowed range is too wide to show a bug.

    For a float, that is a range wider than both its own value and the tensor's typical value.
    """
    if want.low is None or want.high is None:
        return np.zeros(want.value.shape, bool)
    low, high = np.asarray(want.low, np.float64), np.asarray(want.high, np.float64)
    if (high - low < np.abs(want.value.astype(np.float64))).all():  # usual, and quick to see
        return np.zeros(want.value.shape, bool)
    is_wide = (low == -np.inf) & (high == np.inf)
    if not dtype_of(want.value).is_integer:
        scale = np.maximum(scale_of(want.value), NEARLY_ZERO.get(want.value.dtype.name, 2.0**-100))
        is_wide = is_wide | (high - low > scale)
    if want.spread and is_wide.any():
        is_wide = is_wide & ~want.spread.checked()
    return np.broadcast_to(is_wide, want.value.shape)


def is_wholly_unchecked(expected: dict[str, Expected]) -> bool:
    return bool(expected) and all(unchecked(want).all() for want in expected.values())


def blind_share(expected: dict[str, Expected]) -> float:
    """Return the share of the outputs that are saturated or unchecked, and so show no bug."""
    masked = total = 0
    for want in expected.values():
        value, dtype = want.value, dtype_of(want.value)
        total += value.size
        is_masked: Any = False
        if dtype.is_integer and want.clamp != NO_CLAMP:
            lowest, highest = want.clamp or (dtype.lowest, dtype.highest)
            is_masked = (value == lowest) | (value == highest)
        masked += int(np.count_nonzero(is_masked | unchecked(want)))
    return masked / total if total else 0.0


@np.errstate(all="ignore")
def worst_ulps(expected: dict[str, Expected], actual: Tensors) -> float | None:
    """Return the largest error in ULPs, or None if no output is checked in ULPs."""
    errors = []
    for name, want in expected.items():
        got = actual.get(name)
        if (
            want.error
            and want.high is not None
            and got is not None
            and got.shape == want.value.shape
        ):
            real, unit = want.error
            distances = np.abs(got.astype(np.float64) - real) / unit
            errors.append(distances[np.isfinite(distances + want.high)].max(initial=0))
    return float(max(errors)) if errors else None


def malformed(like: Tensors, actual: Tensors) -> Failure | None:
    """Return a failure if an output is missing, or lacks the shape or dtype that `like` has."""
    for name, value in like.items():
        if name not in actual:
            returned = ", ".join(actual) or "nothing"
            return Failure("missing-output", f"returned {returned}, but not {name}")
        got = actual[name]
        if got.shape != value.shape:
            return Failure("shape", f"{name} is {list(got.shape)}, not {list(value.shape)}")
        if got.dtype != value.dtype:
            return Failure("dtype", f"{name} is {got.dtype}, not {value.dtype}")
    return None


def compare(expected: dict[str, Expected], actual: Tensors) -> Failure | None:
    for name, want in expected.items():
        if failure := malformed({name: want.value}, actual):
            return failure
        got, value = actual[name], want.value
        if got.tobytes() == value.tobytes():
            continue
        wrong = bits(got) != bits(value)
        if want.low is not None and want.high is not None:
            wrong &= ~_within(got, want.low, want.high)
            if wrong.any():
                wrong &= ~_both_nan(got, value)
        if wrong.any():
            return _mismatch(Difference(name, want, got, wrong))
        if want.spread and (excess := want.spread.excess(got)):
            shown = want.within(excess.low, excess.high)
            return _mismatch(Difference(name, shown, got, excess.wrong), f": {excess.description}")
    return None


def _mismatch(difference: Difference, remark: str = "") -> Failure:
    count, total = np.count_nonzero(difference.wrong), difference.wrong.size
    message = f"{count} of {total} elements of {difference.output} wrong{remark}"
    return Failure("mismatch", message, difference=difference)


@np.errstate(invalid="ignore")
def _both_nan(got: Array, value: Array) -> Array:
    return np.asarray(np.isnan(got) & np.isnan(value))


@np.errstate(invalid="ignore")
def _within(got: Array, low: Array, high: Array) -> Array:
    dtype = dtype_of(got)
    if dtype.is_integer or dtype.has_infinity:
        also = (low == -np.inf) & (high == np.inf)  # NaN too
    else:  # NaN stands for either infinity
        low, high = (_with_infinity(end) if end.dtype == got.dtype else end for end in (low, high))
        also = np.isnan(got) & (np.isinf(low) | np.isinf(high))
    inside: Array = ((low <= got) & (got <= high)) | also
    return inside


def _with_infinity(bound: Array) -> Array:
    infinite = np.where(np.signbit(bound), -np.inf, np.inf)
    return np.where(np.isnan(bound), infinite, bound.astype(np.float64))
