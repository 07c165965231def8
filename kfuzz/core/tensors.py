"""The stored form of a tensor: a dtype, a shape, and its bytes, a seed or a recipe."""

import math
import weakref
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import BY_NUMPY, DTYPES, dtype_of
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.generators import MAX_SOURCE_LENGTH, gathered, seeded
from kfuzz.core.memory import repeated
from kfuzz.core.size_limits import MAX_ELEMENTS, MAX_RANK, MAX_TOTAL_ELEMENTS

# Above this many elements, a tensor whose values do not matter is stored as a seed, not as hex.
BULKY = 4096
PLAIN_SEED = 1
GATHER = "gather-1"  # the recipe of `generators.gathered`, with its version
Length = Annotated[int, msgspec.Meta(ge=1)]


class TensorRecord(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[list[Length], msgspec.Meta(max_length=MAX_RANK)]
    hex: str | None = None  # C order, little-endian
    seed: int | None = None
    # With a recipe, `hex` holds a small source, and `axes` the length of each of its axes before
    # and after it is expanded. The result is repeated until it fills the shape.
    recipe: str | None = None
    axes: Annotated[list[tuple[Length, Length]], msgspec.Meta(max_length=2 * MAX_RANK)] = []


# The record of each living array that was made by a recipe, by the array's id.
_recipes: dict[int, TensorRecord] = {}


def expanded(source: Array, lengths: Sequence[int], shape: Sequence[int], seed: int) -> Array:
    """Return a large tensor that is drawn from `source`, and that `encode` stores as its recipe."""
    axes = list(zip(source.shape, lengths, strict=True))
    record = TensorRecord(
        source.dtype.name, list(shape), source.tobytes().hex(), seed, GATHER, axes
    )
    return decode(record, "")


def is_compact(array: Array) -> bool:
    """Whether the array takes little room in a file."""
    return array.size <= BULKY or id(array) in _recipes or is_plain(array) or _is_one_value(array)


def _is_one_value(array: Array) -> bool:
    """Whether the array is very large, and all its elements have the same bits."""
    bits = array.view(f"u{array.itemsize}")
    return array.size > MAX_SOURCE_LENGTH and bool(bits.min() == bits.max())


def spelled_out(array: Array) -> TensorRecord:
    return TensorRecord(array.dtype.name, list(array.shape), hex=array.tobytes().hex())


def is_plain(array: Array) -> bool:
    """Whether the array is large and equals the tensor generated from PLAIN_SEED."""
    if array.size <= BULKY:
        return False
    start = seeded(array.dtype, (16,), PLAIN_SEED).tobytes()
    return array.flat[:16].tobytes() == start and (
        array.tobytes() == seeded(array.dtype, array.shape, PLAIN_SEED).tobytes()
    )


def encode(array: Array) -> TensorRecord:
    if id(array) in _recipes:
        return _recipes[id(array)]
    if is_plain(array):
        return TensorRecord(array.dtype.name, list(array.shape), seed=PLAIN_SEED)
    if _is_one_value(array):
        value = array.flat[:1].tobytes().hex()
        return TensorRecord(array.dtype.name, list(array.shape), value, 0, GATHER, [(1, 1)])
    return spelled_out(array)


def check(record: TensorRecord, field: str) -> None:
    """Raise any error that `decode` would raise, without expanding a seed."""
    _raw(record, field)


def decode(record: TensorRecord, field: str) -> Array:
    raw, dtype = _raw(record, field), DTYPES[record.dtype.lower()].numpy
    if record.seed is None:
        return np.frombuffer(raw, dtype).reshape(record.shape)
    if record.recipe is None:
        return seeded(dtype, tuple(record.shape), record.seed)
    size, (before, after) = math.prod(record.shape), zip(*record.axes, strict=True)
    flat = gathered(np.frombuffer(raw, dtype).reshape(before), after, record.seed).reshape(-1)
    array = (flat if flat.size == size else repeated(flat, size)).reshape(record.shape)
    _recipes[id(array)] = record
    weakref.finalize(array, _recipes.pop, id(array), None)
    return array


def _raw(record: TensorRecord, field: str) -> bytearray:
    """Validate a record and return its bytes, which are empty if it has only a seed."""
    if record.dtype.lower() not in DTYPES:
        raise UsageError(f"{field}.dtype: {unknown('dtype', record.dtype, DTYPES)}")
    dtype, shape = DTYPES[record.dtype.lower()].numpy, record.shape
    limit = MAX_ELEMENTS if record.recipe is None else MAX_TOTAL_ELEMENTS
    if math.prod(shape) > limit:
        raise UsageError(f"{field}.shape: a tensor may have at most {limit} elements")
    if record.seed is not None and not 0 <= record.seed < 2**64:
        raise UsageError(f"{field}.seed: must be from 0 to 2**64 - 1")
    if record.recipe is not None or record.axes:
        shape = _source_shape(record, field)
    elif (record.hex is None) == (record.seed is None):
        raise UsageError(f"{field}: needs exactly one of hex and seed")
    if record.hex is None:
        return bytearray()
    try:
        raw = bytearray.fromhex(record.hex)
    except ValueError as error:
        raise UsageError(f"{field}.hex: is not pairs of hex digits: {error}") from None
    if len(raw) != (size := math.prod(shape) * dtype.itemsize):
        raise UsageError(f"{field}.hex: has {len(raw)} bytes, but {dtype} {shape} takes {size}")
    if (bits := BY_NUMPY[dtype].bits) < 8 and max(raw) >> bits:
        raise UsageError(f"{field}.hex: must have one {dtype} in the low {bits} bits of each byte")
    return raw


def _source_shape(record: TensorRecord, field: str) -> list[int]:
    if record.recipe is None:
        raise UsageError(f"{field}.axes: are only for a tensor with a recipe")
    if record.recipe.lower() != GATHER:
        problem = unknown("recipe", record.recipe, [GATHER])
        raise UsageError(f"{field}.recipe: {problem} A later kfuzz may have written it.")
    if record.hex is None or record.seed is None or not record.axes:
        raise UsageError(f"{field}: a recipe needs hex, seed and axes")
    if any(a != b and not a <= min(b, MAX_SOURCE_LENGTH) for a, b in record.axes):
        raise UsageError(f"{field}.axes: each may only grow, from at most {MAX_SOURCE_LENGTH}")
    if math.prod(after for _, after in record.axes) > min(math.prod(record.shape), MAX_ELEMENTS):
        raise UsageError(f"{field}.axes: give more elements than the shape, or than {MAX_ELEMENTS}")
    return [before for before, _ in record.axes]


def number(element: np.generic, with_bits: bool = False) -> str:
    """Format one element. `with_bits` adds a float's bits, as two floats may print alike."""
    if dtype_of(element).is_integer:
        return str(element)
    with np.errstate(all="ignore"):
        digits = f"{float(element.astype(np.float64)):.{5 if element.itemsize <= 2 else 9}g}"
    code = int.from_bytes(element.tobytes(), "little")
    return f"{digits} (0x{code:0{2 * element.itemsize}X})" if with_bits else digits
