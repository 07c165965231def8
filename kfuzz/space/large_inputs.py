"""Fills the inputs of a very large case quickly, in a way that a file can store in little room.

The kernel's own fill makes one small part. A fixed generator then draws the rest from that part.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kfuzz.core import tensors
from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.generators import MAX_SOURCE_LENGTH
from kfuzz.core.size_limits import MAX_ELEMENTS
from kfuzz.space.parts import Along, axes_along, input_shapes, part_lengths, splits_of, with_lengths
from kfuzz.space.signature import Signature
from kfuzz.space.sizes import Split

SOURCE_FOOTPRINT = 2**19
POOL_BYTES = 4096
# If an axis were drawn from fewer slices, many heads or images would be equal, and hide a wrong
# index. Each element is then drawn by itself.
MIN_SLICES = 64
# The largest tensors repeat after this many slices of their outermost axis. It is an odd prime, so
# that an offset which wraps around at a power of two reads other values.
PERIOD = 13

Fill = Callable[[Facts, np.random.Generator], Tensors]


def inputs_of_any_size(signature: Signature, fill: Fill, facts: Facts, seed: int) -> Tensors:
    """Return the inputs that `fill` makes, or for a very large case, inputs like them."""
    rng, splits = np.random.Generator(np.random.SFC64(seed)), splits_of(signature, facts, {})
    if not splits:
        return fill(facts, rng)
    lengths = part_lengths(signature, facts, splits, SOURCE_FOOTPRINT)
    lengths = {split: min(length, MAX_SOURCE_LENGTH) for split, length in lengths.items()}
    inputs, shapes = (
        fill(with_lengths(signature, facts, lengths), rng),
        input_shapes(signature, facts),
    )
    axes = axes_along(lambda n: input_shapes(signature, with_lengths(signature, facts, n)), splits)
    for place, (name, source) in enumerate(inputs.items()):
        size, lengths_of_axes = (
            math.prod(shapes[name]),
            zip(source.shape, shapes[name], strict=True),
        )
        has_few_slices = any(had < min(length, MIN_SLICES) for had, length in lengths_of_axes)
        if size > MAX_ELEMENTS or (has_few_slices and size > POOL_BYTES):
            inputs[name] = redrawn(source, seed + place, shapes[name])
        elif source.shape != shapes[name]:
            inputs[name] = _with_more_slices(source, shapes[name], axes[name], seed)
    return inputs


def _with_more_slices(
    source: Array, shape: Sequence[int], axes: Mapping[Split, Along], seed: int
) -> Array:
    """Draw whole slices of the source, which keeps each channel's weights with its own scale."""
    blocks = {along.axis: along.block for along in axes.values()}
    before, after = (
        [n for axis, length in enumerate(each) for n in _factors(length, blocks.get(axis, 1))]
        for each in (source.shape, shape)
    )
    return tensors.expanded(source.reshape(before), after, shape, seed)


def _factors(length: int, block: int) -> tuple[int, ...]:
    return (length,) if block == 1 else (length // block, block)


def redrawn(source: Array, seed: int, shape: Sequence[int] | None = None) -> Array:
    """Return a tensor whose elements are each drawn from a sample of those of `source`."""
    shape = shape or source.shape
    size = math.prod(shape)
    if size > MAX_ELEMENTS:
        period = PERIOD * (size // next(length for length in shape if length > 1))
        size = period if period <= MAX_ELEMENTS else MAX_ELEMENTS - 1
    count = min(POOL_BYTES // source.itemsize, size)
    pool = source.flat[np.random.default_rng(seed).integers(source.size, size=count)]
    return tensors.expanded(pool, [size], shape, seed)
