"""The size limit and the coverage bins of kernels that work in tiles, such as matmul."""

from collections.abc import Sequence
from itertools import combinations

from kfuzz.operators.window_bins import Groups
from kfuzz.strategies.matrices import TILES

# Enough for a case with a second tile of 128 along every axis. Few cases come near it.
MAX_TILED_WORK = 2**22


def _has_partial_tile(tile: int, *axes: str) -> str:
    """Return the condition that each of these axes has a whole tile, and then a partial one."""
    return " and ".join(f"{axis} > {tile} and {axis} % {tile} != 0" for axis in axes)


def tile_bins(axes: Sequence[str], summed: str | None = None) -> Groups:
    """Return groups of bins around the usual tile sizes, from 4 to 256, of these axes.

    The `summed` axis also gets long sums. The group "tails" has few bins, so that it can be crossed
    with other groups.
    """
    groups: Groups = {}
    for axis in axes:
        edges = (f"{axis} == {tile + offset}" for tile in TILES for offset in (-1, 0, 1))
        groups[axis] = [f"{axis} == 1", *edges, f"{axis} == 256", _has_partial_tile(256, axis)]
    if summed:
        groups["long sums"] = _long_sums(summed)
    pairs = [
        _has_partial_tile(tile, *pair) for pair in combinations(axes, 2) for tile in (16, 64, 128)
    ]
    whole = [" and ".join(f"{a} > {t} and {a} % {t} == 0" for a in axes) for t in (8, 32)]
    groups["several tiles"] = [*pairs, *(_has_partial_tile(tile, *axes) for tile in TILES), *whole]
    groups["tails"] = [
        *(_has_partial_tile(tile, axis) for axis in axes for tile in (16, 128)),
        *([_has_partial_tile(1024, summed)] if summed else []),
        _has_partial_tile(32, *axes),
    ]
    return groups


def _long_sums(axis: str) -> list[str]:
    return [
        *(f"{axis} == {edge + offset}" for edge in (512, 1024) for offset in (-1, 0, 1)),
        _has_partial_tile(1024, axis),
        f"{axis} > 2048 and {axis} % 2 == 1",
        _has_partial_tile(4096, axis),
    ]
