"""Cuts a job that does not fit in local memory into tiles that do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kfuzz.core.errors import Refusal
from kfuzz.devices.cv18xx.chips import LANE_BYTES
from kfuzz.devices.cv18xx.commands import Axis


def tile_sizes(
    sizes: Sequence[int], grains: Sequence[int], lane_bytes: Callable[..., int]
) -> list[int]:
    """Return a tile's length along each axis, such that `lane_bytes(*lengths)` fits in a lane.

    An axis is cut only at multiples of its grain. Each step halves the axis that saves the most.
    """
    tile = list(sizes)
    while lane_bytes(*tile) > LANE_BYTES:
        smaller = [
            [*tile[:axis], -(-length // (2 * grain)) * grain, *tile[axis + 1 :]]
            for axis, (length, grain) in enumerate(zip(tile, grains, strict=True))
            if length > grain
        ]
        if not smaller:
            raise Refusal(f"even one tile needs {lane_bytes(*tile)} bytes of a lane's {LANE_BYTES}")
        tile = min(smaller, key=lambda lengths: lane_bytes(*lengths))
    return tile


def runs(size: int, step: int) -> list[range]:
    return [range(first, min(first + step, size)) for first in range(0, size, step)]


class Piece(NamedTuple):
    """One tile of a sliding window, along one axis."""

    inputs: range  # of the whole input
    outputs: range  # of the whole output
    axis: Axis  # with the pads that these inputs need
    kept: range  # which of the outputs that it computes are wanted

    @property
    def computed(self) -> int:
        return self.axis.outputs(len(self.inputs))


def pieces(axis: Axis, size: int, step: int) -> list[Piece]:
    """Cut an axis of `size` inputs into pieces of `step` outputs."""
    count = axis.outputs(size)
    if step >= count:
        return [Piece(range(size), range(count), axis, range(count))]
    return [_piece(axis, size, outputs) for outputs in runs(count, step)]


def _piece(axis: Axis, size: int, outputs: range) -> Piece:
    """Return the piece for these outputs. Positions count from the start of the padding.

    A command needs at least one input. So where the windows cover only fill, the piece reaches to
    the nearest input, and computes more outputs than are wanted.
    """
    pitch = axis.ins + 1

    def position(element: int) -> int:
        return axis.pad_before + element * pitch

    start = min(outputs.start, position(size - 1) // axis.stride)
    low, high = start * axis.stride, outputs[-1] * axis.stride + axis.span - 1
    first = max(-((axis.pad_before - low) // pitch), 0)
    last = min(max((high - axis.pad_before) // pitch, first), size - 1)
    after = max(high - position(last), 0)
    ins_last = min(after, axis.ins_last)
    own = axis._replace(
        pad_before=position(first) - low,
        pad_after=after - ins_last,
        ins=axis.ins if last > first else 0,
        ins_last=ins_last,
    )
    kept = range(outputs.start - start, outputs.stop - start)
    return Piece(range(first, last + 1), outputs, own, kept)
