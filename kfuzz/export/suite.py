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
        """Each with its name, and its role: input, expected, low or high."""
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
    """What a manifest says of one case."""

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
    width: Annotated[int, msgspec.Meta(ge=8, le=MAX_WIDTH, multiple_of=8)] = 8  # of a hex word
    bytes: int
    peak_ram: int | None = None  # of a C suite's buffers
    digest: str = ""  # of the cases, whatever becomes of their line endings
    uncovered: list[str]
    notes: list[str] = []
    cases: Annotated[list[Listing], msgspec.Meta(min_length=1)]
    bins: dict[str, str]  # each that can be hit, and its group
    files: dict[str, str] = {}  # each with its SHA-256


@dataclass(frozen=True)
class Suite:
    manifest: Manifest
    signature: Signature
    entries: Sequence[Entry]
    buffers: Buffers

    def __iter__(self) -> Iterator[tuple[str, Entry]]:
        return zip((each.name for each in self.manifest.cases), self.entries, strict=True)

    def arranged(self, name: str, role: str, array: Array) -> Array:
        order = self.signature.inputs[name].order if role == "input" else None
        return self.buffers.arranged(array, order)


def label(name: str, role: str) -> str:
    """What a tensor is called in a suite. An expected output cannot pass for a returned one."""
    return name if role == "input" else f"{name}.{role}"


def checked_name(name: str, what: str) -> str:
    if not re.match(NAME, name):
        raise UsageError(
            f"cannot export the {what} {name[:80]!r}: its name goes into the names of files and "
            "variables, so it must be ASCII letters, digits and _"
        )
    return name


def portable(want: Expected) -> Expected:
    """The same verdicts, by bounds in the output's own dtype, or by none if they allow nothing."""
    value = want.value
    if want.low is None or want.high is None:
        return Expected(value)
    with np.errstate(all="ignore"):
        low, high = (np.broadcast_to(end, value.shape) for end in (want.low, want.high))
        if dtype_of(value).is_integer:
            low, high = _whole_bounds(value, low, high)
            needless = bool(((low == value) & (high == value)).all())
        else:
            low, high = _at_least(low, value.dtype), -_at_least(-high, value.dtype)
            # Between bounds of zero, either zero passes.
            needless = bool(((low == value) & (high == value) & (value != 0)).all())
    return Expected(value) if needless else Expected(value, low, high)


def _whole_bounds(value: Array, low: Array, high: Array) -> tuple[Array, Array]:
    if low.dtype != value.dtype or high.dtype != value.dtype:
        dtype = dtype_of(value)
        most = min(dtype.highest, np.nextafter(dtype.highest + 1.0, 0))  # it must fit as a float
        low = np.maximum(np.ceil(low.astype(float)), dtype.lowest)
        high = np.minimum(np.floor(high.astype(float)), most)
    some = low <= high  # not so of NaN
    low, high = (np.where(some, end, value).astype(value.dtype) for end in (low, high))
    return low, high


def _at_least(bound: Array, dtype: np.dtype) -> Array:
    """The least number of this float type that is not below the bound."""
    near = bound.astype(dtype)
    codes = bits(near)
    above = np.where(np.signbit(near), codes - 1, codes + 1)
    rounded: Array = np.where(near.astype(np.float64) < bound, above, codes).view(dtype)
    return rounded
