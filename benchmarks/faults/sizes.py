"""Generates bugs that need size, afresh for each seed.

Each bug makes the kernel read some of an input from the wrong place. The bugs are stated on the
tensors' own axes, and know nothing of the sizes that an operator declares.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Tensors
from kfuzz.operators.registry import KERNELS

KINDS = ("a 16-bit counter", "the third tile", "a whole-tile path", "a full buffer")
MATRIX_TILES, CHANNEL_TILES, PIXEL_TILES = (16, 32, 64, 128), (8, 16, 32), (4, 8, 16)
_ROWS = {"rows": ("x", MATRIX_TILES), "shape_last": ("x", MATRIX_TILES)}
_IMAGE = {"height": ("x", PIXEL_TILES), "width": ("x", PIXEL_TILES)}
# For each kernel, the axes that it may tile: an input that has the axis, and the possible tiles.
AXES: dict[str, dict[str, tuple[str, tuple[int, ...]]]] = {
    "nn.matmul": {"m": ("a", MATRIX_TILES), "k": ("a", MATRIX_TILES), "n": ("b", MATRIX_TILES)},
    "nn.fully_connected": {
        "batch": ("x", MATRIX_TILES),
        "channels": ("x", MATRIX_TILES),
        "filters": ("weight", MATRIX_TILES),
    },
    "nn.attention": {"q_length": ("q", MATRIX_TILES), "kv_length": ("v", MATRIX_TILES)},
    "nn.conv2d": {"channels": ("x", CHANNEL_TILES), **_IMAGE},
    "nn.max_pool2d": {"channels": ("x", CHANNEL_TILES), **_IMAGE},
    "nn.avg_pool2d": {"channels": ("x", CHANNEL_TILES), **_IMAGE},
    "nn.add": {"rows": ("a", MATRIX_TILES), "row": ("a", MATRIX_TILES)},
    **dict.fromkeys(("nn.softmax", "nn.rms_norm", "nn.reduce_sum", "nn.transpose"), _ROWS),
}
_FIXED_AXES = {"rows": -2, "row": -1, "shape_last": -1}

Misread = Callable[[CaseWithFacts], Tensors | None]


@dataclass(frozen=True)
class SizeBug:
    kind: str
    kernel: str
    description: str
    misread: Misread  # gives the inputs that the kernel reads wrongly, as it reads them
    keys: dict[str, Any] = field(default_factory=dict)  # what the target declares


def generated(seed: int, count: int) -> Iterator[SizeBug]:
    rng = Random(f"size bugs {seed}")
    makers = (_counter, _third_tile, _whole_tiles, _full_buffer)
    for number in range(count):
        yield makers[number % len(makers)](rng.choice(list(AXES)), rng)


def _axis(case: CaseWithFacts, name: str) -> tuple[str, int, int]:
    """Return the input that has an axis, the axis's index, and its length."""
    tensor = AXES[case.kernel][name][0]
    array = case.inputs[tensor]
    written = [
        axis.text for axis in KERNELS[case.kernel].signature.inputs[tensor].axes_at(case.facts)
    ]
    index = _FIXED_AXES.get(name) or (written.index(name) if name in written else 1)
    return tensor, index, array.shape[index] if array.ndim >= -index else 1


def _counter(kernel: str, rng: Random) -> SizeBug:
    """An index along one axis, or into a whole tensor, that wraps at 2**15 or 2**16."""
    limit, name, is_flat = (
        rng.choice((2**15, 2**16)),
        rng.choice(list(AXES[kernel])),
        rng.random() < 0.4,
    )

    def misread(case: CaseWithFacts) -> Tensors | None:
        tensor, index, length = _axis(case, name)
        array = case.inputs[tensor]
        if is_flat and array.size > limit:
            return {tensor: array.ravel()[np.arange(array.size) % limit].reshape(array.shape)}
        return {tensor: array.take(np.arange(length) % limit, index)} if length > limit else None

    place = f"the elements of {AXES[kernel][name][0]}" if is_flat else name
    return SizeBug(KINDS[0], kernel, f"an index over {place} wraps at {limit}", misread)


def _tiled(kernel: str, rng: Random) -> tuple[dict[str, int], dict[str, Any]]:
    """Return a tile for each axis, and the target's keys. Half of the targets declare the tiles."""
    tiles = {name: rng.choice(sizes) for name, (_, sizes) in AXES[kernel].items()}
    declared = tuple((n, tile) for n, tile in tiles.items() if n in KERNELS[kernel].signature.names)
    return tiles, {"tiles": declared} if rng.random() < 0.5 else {}


def _shifted(case: CaseWithFacts, name: str, start: int, stop: int, by: int) -> Tensors:
    """Return an input whose slices from `start` to `stop` are read `by` slices too early."""
    tensor, index, length = _axis(case, name)
    places: Array = np.arange(length)
    places[start:stop] -= by
    return {tensor: case.inputs[tensor].take(places, index)}


def _third_tile(kernel: str, rng: Random) -> SizeBug:
    """The third tile is the first again, as with two buffers, if every axis has a third tile."""
    (tiles, keys), name = _tiled(kernel, rng), rng.choice(list(AXES[kernel]))

    def misread(case: CaseWithFacts) -> Tensors | None:
        if not all(_axis(case, axis)[2] > 2 * tile for axis, tile in tiles.items()):
            return None
        return _shifted(case, name, 2 * tiles[name], 3 * tiles[name], 2 * tiles[name])

    return SizeBug(KINDS[1], kernel, f"the third tile of {name}, with {tiles}", misread, keys)


def _whole_tiles(kernel: str, rng: Random) -> SizeBug:
    """A fast path, for whole tiles on every axis, reads the last slice of one axis too early."""
    (tiles, keys), name = _tiled(kernel, rng), rng.choice(list(AXES[kernel]))

    def misread(case: CaseWithFacts) -> Tensors | None:
        if any(_axis(case, axis)[2] % tile for axis, tile in tiles.items()):
            return None
        length = _axis(case, name)[2]
        return _shifted(case, name, length - 1, length, 1)

    return SizeBug(KINDS[2], kernel, f"the last slice of {name}, with {tiles}", misread, keys)


def _full_buffer(kernel: str, rng: Random) -> SizeBug:
    """An input that does not fit in a buffer is tiled, and its second tile starts a slice early."""
    name, is_declared = rng.choice(list(AXES[kernel])), rng.random() < 0.5
    size = 2 ** rng.randint(13, 21 if is_declared else 18)

    def misread(case: CaseWithFacts) -> Tensors | None:
        tensor, _, length = _axis(case, name)
        fitting = max(size * length // case.inputs[tensor].nbytes, 1)
        return _shifted(case, name, fitting, 2 * fitting, 1) if fitting < length else None

    description = f"the second tile of {name}, with a buffer of {size} bytes"
    return SizeBug(KINDS[3], kernel, description, misread, {"memory": size} if is_declared else {})
