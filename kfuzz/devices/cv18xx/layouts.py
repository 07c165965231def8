"""The layouts in which the device takes weights, wide numbers and per-channel scales."""

import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError
from kfuzz.devices.cv18xx.tensors import BF16

RECORD, RECORD_WITH_BIAS = 5, 9  # bytes


def planes(values: Array) -> Array:
    """Split int16, int32 or float32 numbers into the device's formats, along a new first axis.

    An integer becomes its bytes, lowest first. A float32 becomes two bf16 codes, highest first.
    """
    if values.dtype not in (np.int16, np.int32, np.float32):
        raise UsageError(f"planes takes int16, int32 or float32, not {values.dtype}")
    is_float = values.dtype == np.float32
    parts = np.ascontiguousarray(values)[..., None].view(BF16.dtype if is_float else np.int8)
    lowest_first = np.moveaxis(parts, -1, 0)
    return lowest_first[::-1] if is_float else lowest_first


def from_planes(parts: Array, dtype: npt.DTypeLike = np.int16) -> Array:
    """Join the planes of integers, which lie along the first axis. This undoes `planes`."""
    return np.ascontiguousarray(np.moveaxis(parts, 0, -1)).view(dtype)[..., 0]


def convolution_weight(weight: Array) -> Array:
    """Reorder [filters, channels, kernel_h, kernel_w] to [1, filters, taps, channels]."""
    filters, channels, _, _ = weight.shape
    return weight.transpose(0, 2, 3, 1).reshape(1, filters, -1, channels)


def channel_records(multiplier: Array, rshift: Array, bias: Array | None = None) -> Array:
    """Pack each channel's bias, multiplier and shift into bytes: [1, channels, 1, 5 or 9]."""
    words = [multiplier] if bias is None else [bias, multiplier]
    fields = [np.asarray(word, "<i4").reshape(-1, 1).view(np.int8) for word in words]
    shifts = np.asarray(rshift, np.int8).reshape(-1, 1) & 0x3F  # six bits, with the sign
    return np.concatenate([*fields, shifts], axis=1)[None, :, None]
