"""The stored form of a tensor: a dtype, a shape, and either the bytes or a seed."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import BY_NUMPY, DTYPES, dtype_of
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.size_limits import MAX_ELEMENTS, MAX_RANK

# Above this many elements, a tensor whose values do not matter is stored as a seed, not as hex.
BULKY = 4096
PLAIN_SEED = 1
CHUNK = 2**16  # elements generated at a time, since each needs 24 bytes of temporary memory


class TensorRecord(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(max_length=MAX_RANK)]
    hex: str | None = None  # C order, little-endian
    seed: int | None = None


def seeded(dtype: np.dtype[Any], shape: tuple[int, ...], seed: int) -> Array:
    """Generate the tensor for a seed, from the top 16 bits of each output of splitmix64.

    An integer type keeps as many of the low bits as fit. A float type scales the 16 bits to [-2,
    2), and an unsigned float type takes the magnitude.
    """
    values = np.empty(math.prod(shape), dtype)
    for start in range(0, len(values), CHUNK):
        part = values[start : start + CHUNK]
        state = np.arange(start + 1, start + len(part) + 1, dtype=np.uint64)
        state *= 0x9E3779B97F4A7C15
        state += seed
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> shift
            state *= multiplier
        # splitmix64's last step changes only the low 33 bits, so it is left out.
        top = state.view(np.int64) >> 48
        if BY_NUMPY[dtype].is_integer:
            part[:] = top.astype(dtype)
        elif BY_NUMPY[dtype].is_signed:
            part[:] = top.astype(np.float32) / 2**14
        else:
            part[:] = np.maximum(np.abs(top), 1).astype(np.float32) / 2**14
    return values.reshape(shape)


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
    if is_plain(array):
        return TensorRecord(array.dtype.name, list(array.shape), seed=PLAIN_SEED)
    return spelled_out(array)


def check(record: TensorRecord, field: str) -> None:
    """Raise any error that `decode` would raise, without expanding a seed."""
    _raw(record, field)


def decode(record: TensorRecord, field: str) -> Array:
    raw, dtype = _raw(record, field), DTYPES[record.dtype.lower()].numpy
    if record.seed is not None:
        return seeded(dtype, tuple(record.shape), record.seed)
    return np.frombuffer(raw, dtype).reshape(record.shape)


def _raw(record: TensorRecord, field: str) -> bytearray:
    """Validate a record and return its bytes, which are empty if it has a seed."""
    if record.dtype.lower() not in DTYPES:
        raise UsageError(f"{field}.dtype: {unknown('dtype', record.dtype, DTYPES)}")
    dtype, size = DTYPES[record.dtype.lower()].numpy, math.prod(record.shape)
    if size > MAX_ELEMENTS:
        raise UsageError(f"{field}.shape: a tensor may have at most {MAX_ELEMENTS} elements")
    if record.seed is not None and record.hex is None:
        if not 0 <= record.seed < 2**64:
            raise UsageError(f"{field}.seed: must be from 0 to 2**64 - 1")
        return bytearray()
    if record.hex is None or record.seed is not None:
        raise UsageError(f"{field}: needs exactly one of hex and seed")
    try:
        raw = bytearray.fromhex(record.hex)
    except ValueError as error:
        raise UsageError(f"{field}.hex: is not pairs of hex digits: {error}") from None
    if len(raw) != size * dtype.itemsize:
        raise UsageError(
            f"{field}.hex: has {len(raw)} bytes, but {dtype} {record.shape} "
            f"takes {size * dtype.itemsize}"
        )
    if (bits := BY_NUMPY[dtype].bits) < 8 and max(raw) >> bits:
        raise UsageError(f"{field}.hex: must have one {dtype} in the low {bits} bits of each byte")
    return raw


def number(element: np.generic, with_bits: bool = False) -> str:
    """Format one element. `with_bits` adds a float's bits, as two floats may print alike."""
    if dtype_of(element).is_integer:
        return str(element)
    with np.errstate(all="ignore"):
        digits = f"{float(element.astype(np.float64)):.{5 if element.itemsize <= 2 else 9}g}"
    code = int.from_bytes(element.tobytes(), "little")
    return f"{digits} (0x{code:0{2 * element.itemsize}X})" if with_bits else digits
