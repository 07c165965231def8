"""Tensors that are scaled by block: each run of elements along the last axis has one scale."""

import numpy as np

from kfuzz.refs.window import Array

MXINT8_STEP = 2.0**-6  # beside a power-of-two scale, an int8 element has six fraction bits


def spread_over_blocks(values: Array, block_size: int, length: int) -> Array:
    """Repeat each block's value for its elements. The last block may be partial."""
    return values.astype(np.float64).repeat(block_size, axis=-1)[..., :length]


def element_scales(elements: Array, scale: Array, block_size: int) -> Array:
    """Return the factor by which each element's code is multiplied."""
    is_mxint8 = elements.dtype == np.int8 and scale.dtype.name == "float8_e8m0fnu"
    step = MXINT8_STEP if is_mxint8 else 1.0
    return spread_over_blocks(scale, block_size, elements.shape[-1]) * step


def dequantize_blocks(
    elements: Array, scale: Array, block_size: int, zero_point: Array | None = None
) -> Array:
    """`(elements - zero_point) * scale` in float64, which holds it exactly."""
    codes = elements.astype(np.float64)
    if zero_point is not None:
        codes -= spread_over_blocks(zero_point, block_size, elements.shape[-1])
    values: Array = codes * element_scales(elements, scale, block_size)
    return values
