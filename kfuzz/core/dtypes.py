"""The element types of tensors, each as one record."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class DType:
    name: str
    numpy: np.dtype[Any]
    bits: int
    is_integer: bool
    lowest: float  # finite, and an exact int for an integer type
    highest: float
    c_type: str  # a float that C99 lacks is passed as its bits
    wire_code: int  # its `kfuzz_dtype` in kfuzz.h. Runners rely on it, so it never changes.

    @property
    def is_signed(self) -> bool:
        return self.lowest < 0

    @property
    def in_numpy(self) -> bool:
        """Whether NumPy has it without ml_dtypes, and so can keep it in a file."""
        return self.numpy.type.__module__ == "numpy"


def _integer(name: str, wire_code: int) -> DType:
    info = np.iinfo(name)
    return DType(name, np.dtype(name), info.bits, True, info.min, info.max, f"{name}_t", wire_code)


def _float(scalar: type, c_type: str, wire_code: int) -> DType:
    dtype: np.dtype[Any] = np.dtype(scalar)
    info = ml_dtypes.finfo(scalar)  # type: ignore[no-untyped-call]
    lowest, highest = float(info.min), float(info.max)
    return DType(dtype.name, dtype, info.bits, False, lowest, highest, c_type, wire_code)


DTYPES = {
    each.name: each
    for each in (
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
    )
}
BY_NUMPY = {each.numpy: each for each in DTYPES.values()}


def dtype_of(values: np.ndarray[Any, Any] | np.generic) -> DType:
    return BY_NUMPY[values.dtype]
