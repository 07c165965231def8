"""The terms of a float matrix product whose factors have scales: by block, channel or tensor.

A kernel may scale each weight, each block's sum or the whole sum. It may subtract a block's zero
point before or after it multiplies. docs/reference/tolerances.md shows why one bound holds for all
these methods.
"""

from functools import partial

import numpy as np

from kfuzz.bounds.sums import Sums, linear_sums, quantum, rounding_moves
from kfuzz.core.case import Array, CaseWithFacts, Tensors
from kfuzz.refs.blocks import element_scales, spread_over_blocks
from kfuzz.refs.matrix import matmul
from kfuzz.refs.nn_formats import FORMATS, Format

_SCALES = ("block_scale", "input_block_scale", "input_scale", "weight_scale")
MIN_SCALE, MAX_SCALE = 2.0**-14, 2.0**14  # every 16-bit float holds these as normal numbers
UNUSUAL_SCALES = "a scale whose magnitude is below 2^-14 or above 2^14 is unchecked"
SCALE_ROUNDINGS = 3  # one for each scale, and one for their product

_times = partial(matmul, transpose_b=True)


def has_usual_scales(inputs: Tensors) -> bool:
    """Return whether every scale among the inputs is in the range that `scaled_sums` bounds."""
    sizes = (np.abs(inputs[name].astype(np.float64)) for name in _SCALES if name in inputs)
    return all(((each >= MIN_SCALE) & (each <= MAX_SCALE)).all() for each in sizes)


def scaled_sums(
    case: CaseWithFacts, x: Array, weight: Array, accumulator: Format, narrow: Format | None
) -> Sums:
    """Return the terms of `x @ weight.T`, with both factors scaled and any bias added."""
    factor_format, inputs = FORMATS[x.dtype.name], case.inputs
    x_scale, weight_scale = _scales(inputs, x, weight, case.params["block_size"])
    left, right = x.astype(np.float64), weight.astype(np.float64)
    real_weight = right * weight_scale
    if "block_zero_point" in inputs:  # as further terms, since a kernel may add them apart
        zeros = inputs["block_zero_point"]
        zeros = spread_over_blocks(zeros, case.params["block_size"], right.shape[-1])
        real_weight = (right - zeros) * weight_scale
        left, right = np.concatenate([left, left], -1), np.concatenate([right, -zeros], -1)
        weight_scale = np.concatenate([weight_scale, weight_scale], -1)
    scaled = left * x_scale, right * weight_scale
    sums = linear_sums(_times, *scaled, inputs.get("bias"), (), narrow, factor_format.flushed_below)

    sizes, codes = _finite_sizes(*scaled), _finite_sizes(left, right)
    # A scaled factor may be rounded to the inputs' format, or for fp8 to a 16-bit one.
    if factor_format.dtype.itemsize > 1:
        storage_format = narrow or factor_format
    else:
        storage_format = accumulator if accumulator.dtype.itemsize == 2 else FORMATS["float32"]
    moves = [_rounding_errors(each, storage_format) for each in sizes]
    if real_weight.shape != right.shape:
        length = real_weight.shape[-1]
        moves[1][..., :length] += _rounding_errors(np.abs(real_weight), storage_format)
    moved = _times(moves[0], sizes[1]) + _times(sizes[0] + moves[0], moves[1])
    # Before they are scaled, the sums may leave the accumulator's range at either end.
    most_scale = np.abs(x_scale).max() * np.abs(weight_scale).max()
    may_underflow = quantum(codes[0]) * quantum(codes[1]) < accumulator.tiny
    flushed = may_underflow * 2 * sums.terms * accumulator.tiny * most_scale
    too_large = (
        max(each.max() for each in sizes) > storage_format.largest
        or most_scale > accumulator.largest
    )
    return sums._replace(
        is_random=False,  # a scale errs alike for all its terms
        magnitude=sums.magnitude + 2 * moved,
        terms=np.where(sums.terms > 0, sums.terms + SCALE_ROUNDINGS, 0),
        lost=sums.lost + moved + flushed,
        unsure=sums.unsure | (2 * _times(codes[0], codes[1]) > accumulator.largest) | too_large,
    )


def _scales(inputs: Tensors, x: Array, weight: Array, block_size: int) -> tuple[Array, Array]:
    """Return the scale of each element of `x`, and of `weight`."""
    if "weight_scale" in inputs:
        of_x, of_weight = (inputs[f"{n}_scale"].astype(np.float64) for n in ("input", "weight"))
        return of_x, of_weight[:, None]
    of_weight = element_scales(weight, inputs["block_scale"], block_size)
    if "input_block_scale" in inputs:
        return element_scales(x, inputs["input_block_scale"], block_size), of_weight
    return np.ones(1), of_weight


def _finite_sizes(*arrays: Array) -> list[Array]:
    return [np.where(np.isfinite(each), np.abs(each), 0) for each in arrays]


def _rounding_errors(sizes: Array, storage_format: Format) -> Array:
    return np.where(sizes < storage_format.tiny, sizes, rounding_moves(sizes, storage_format))
