"""The table of tensor element types."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

PACKED = 4  # the wire code of uint8, as which packed elements are sent


@dataclass(frozen=True)
class DType:
    name: str
    numpy: np.dtype[Any]
    bits: int
    is_integer: bool
    lowest: float  # the lowest finite value; an exact int for an integer type
    highest: float
    c_type: str  # floats that C99 lacks are passed as raw bits, and sub-byte types packed
    wire_code: int  # its `kfuzz_dtype` in kfuzz.h. Runners rely on it, so it never changes.

    @property
    def is_signed(self) -> bool:
        return self.lowest < 0

    @property
    def is_packed(self) -> bool:
        """Whether elements share bytes in a C kernel's memory. NumPy arrays use a byte for each."""
        return self.bits < 8

    @cached_property
    def has_infinity(self) -> bool:
        """Whether the type has infinities. A float without them, such as E4M3, overflows to NaN."""
        return not self.is_integer and bool(np.isinf(np.array(np.inf).astype(self.numpy)))

    @property
    def in_numpy(self) -> bool:
        """Whether NumPy has the type without ml_dtypes, and so can save it to a file."""
        return self.numpy.type.__module__ == "numpy"


def _integer(name: str, wire_code: int) -> DType:
    info = np.iinfo(name)
    return DType(name, np.dtype(name), info.bits, True, info.min, info.max, f"{name}_t", wire_code)


def _nibble(scalar: type) -> DType:
    info = ml_dtypes.iinfo(scalar)  # type: ignore[no-untyped-call]
    dtype: np.dtype[Any] = np.dtype(scalar)
    return DType(dtype.name, dtype, 4, True, int(info.min), int(info.max), "uint8_t", PACKED)


def _float(scalar: type, c_type: str, wire_code: int) -> DType:
    dtype: np.dtype[Any] = np.dtype(scalar)
    info = ml_dtypes.finfo(scalar)  # type: ignore[no-untyped-call]
    lowest, highest = float(info.min), float(info.max)
    return DType(dtype.name, dtype, info.bits, False, lowest, highest, c_type, wire_code)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        _integer("int8", wire_code=0),
        _integer("int16", wire_code=1),
        _integer("int32", wire_code=2),
        _integer("int64", wire_code=3),
        _integer("uint8", wire_code=4),
        _integer("uint16", wire_code=5),
        _integer("uint32", wire_code=6),
        _integer("uint64", wire_code=7),
        _float(np.float16, "uint16_t", wire_code=8),
        _float(np.float32, "float", wire_code=9),
        _float(np.float64, "double", wire_code=10),
        _float(ml_dtypes.bfloat16, "uint16_t", wire_code=11),
        _float(ml_dtypes.float8_e4m3fn, "uint8_t", wire_code=12),
        _float(ml_dtypes.float8_e5m2, "uint8_t", wire_code=13),
        _float(ml_dtypes.float8_e8m0fnu, "uint8_t", wire_code=14),
        _nibble(ml_dtypes.int4),
        _nibble(ml_dtypes.uint4),
        _float(ml_dtypes.float6_e2m3fn, "uint8_t", PACKED),
        _float(ml_dtypes.float6_e3m2fn, "uint8_t", PACKED),
        _float(ml_dtypes.float4_e2m1fn, "uint8_t", PACKED),
    )
}
BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}


def dtype_of(values: np.ndarray[Any, Any] | np.generic) -> DType:
    return BY_NUMPY[values.dtype]
