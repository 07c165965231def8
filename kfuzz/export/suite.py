"""An exported suite: fixed cases and expected outputs.

docs/guides/exporting-suites.md has the formats.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import UsageError
from kfuzz.core.oracle import Expected, bits
from kfuzz.space.signature import Signature

FORMAT = 1
NAME = r"^[A-Za-z_][A-Za-z0-9_]*\Z"  # safe in a file's name, in C and in Verilog
MAX_WIDTH = 4096


@dataclass(frozen=True)
class Entry:
    case: CaseWithFacts
    expected: dict[str, Expected]  # any bounds are in the output's own dtype
    why: str

    def tensors(self) -> Iterator[tuple[str, str, Array]]:
        """Yield each tensor as (name, role, array). The role is input, expected, low or high."""
        for name, array in self.case.inputs.items():
            yield name, "input", array
        for name, want in self.expected.items():
            yield name, "expected", want.value
            if want.low is not None and want.high is not None:
                yield from ((name, "low", want.low), (name, "high", want.high))

    @property
    def size(self) -> int:
        return sum(array.nbytes for _, _, array in self.tensors())


class Listing(msgspec.Struct):
    """The manifest's record of one case."""

    name: Annotated[str, msgspec.Meta(pattern=NAME)]
    why: str
    bytes: int
    # Bit i is set if the case is in the manifest's bin i.
    bins: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]+\Z")]


class Manifest(msgspec.Struct, kw_only=True):
    format: int
    kernel: str
    target: str  # whose limits and arithmetic the cases follow
    written_as: str  # jsonl, npz, c or hex
    seed: int
    where: list[str] = []
    layout: str = "NCHW"
    weights: str | None = None  # the weights' layout, if the target has one
    width: Annotated[int, msgspec.Meta(ge=8, le=MAX_WIDTH, multiple_of=8)] = 8  # bits per hex word
    bytes: int
    peak_ram: int | None = None  # bytes that a C suite's buffers need
    digest: str = ""  # hash of the parsed cases, so line endings do not affect it
    uncovered: list[str]
    notes: list[str] = []
    cases: Annotated[list[Listing], msgspec.Meta(min_length=1)]
    bins: dict[str, str]  # the group of each reachable bin
    files: dict[str, str] = {}  # the SHA-256 of each file


@dataclass(frozen=True)
class Suite:
    manifest: Manifest
    signature: Signature
    entries: Sequence[Entry]
    buffers: Buffers

    def __iter__(self) -> Iterator[tuple[str, Entry]]:
        return zip((listing.name for listing in self.manifest.cases), self.entries, strict=True)

    def order_of(self, name: str, role: str) -> str:
        return self.signature.inputs[name].order if role == "input" else self.buffers.order_of(name)

    def arranged(self, name: str, role: str, array: Array) -> Array:
        return self.buffers.arranged(array, self.order_of(name, role))


def label(name: str, role: str) -> str:
    """Return a tensor's name in a suite: `x` for an input, and otherwise such as `y.expected`.

    The suffix keeps an expected output from being mistaken for a returned one.
    """
    return name if role == "input" else f"{name}.{role}"


def checked_name(name: str, what: str) -> str:
    if not re.match(NAME, name):
        raise UsageError(
            f"cannot export the {what} {name[:80]!r}: its name goes into the names of files and "
            "variables, so it must be ASCII letters, digits and _"
        )
    return name


def portable(want: Expected) -> Expected:
    """Convert the bounds to the output's own dtype, without changing which outputs pass.

    Bounds that allow only the expected value are dropped. Of the error model, only its range for
    each element is kept.
    """
    if want.spread:
        want = want.within(*want.spread.bounds())
    value = want.value
    if want.low is None or want.high is None:
        return Expected(value)
    with np.errstate(all="ignore"):
        low, high = (np.broadcast_to(end, value.shape) for end in (want.low, want.high))
        if dtype_of(value).is_integer:
            low, high = _integer_bounds(value, low, high)
            needless = bool(((low == value) & (high == value)).all())
        else:
            low, high = _round_up(low, value.dtype), -_round_up(-high, value.dtype)
            # Keep bounds of zero: they accept both +0 and -0, and an exact comparison does not.
            needless = bool(((low == value) & (high == value) & (value != 0)).all())
    return Expected(value) if needless else Expected(value, low, high)


def _integer_bounds(value: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Round the bounds inward to the output's integer dtype. An empty range becomes the value."""
    if low.dtype != value.dtype or high.dtype != value.dtype:
        dtype = dtype_of(value)
        # Must not round up as a float.
        highest = min(dtype.highest, np.nextafter(dtype.highest + 1.0, 0))
        low = np.maximum(np.ceil(low.astype(float)), dtype.lowest)
        high = np.minimum(np.floor(high.astype(float)), highest)
    is_nonempty = low <= high  # False for NaN
    low, high = (np.where(is_nonempty, end, value).astype(value.dtype) for end in (low, high))
    return low, high


def _round_up(bound: Array, dtype: np.dtype) -> Array:
    """Round each bound up to the nearest value of the float type `dtype`."""
    nearest = bound.astype(dtype)
    codes = bits(nearest)
    above = np.where(np.signbit(nearest), codes - 1, codes + 1)
    rounded: Array = np.where(nearest.astype(np.float64) < bound, above, codes).view(dtype)
    return rounded
