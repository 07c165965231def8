"""Records what a report needs to draw a wrong matrix: its wrong regions, and its tiles."""

from collections.abc import Mapping, Sequence

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.core.finding import Matrix, MatrixAxis, Tile
from kfuzz.space.conditions import parse
from kfuzz.space.space import Space

MAX_REGIONS = 128  # which keeps a drawing to about 3 kB
# `m > 32` is read as a tile edge. `m > 1` and `m > 2` only say that a bug needs a few elements.
EDGE_MULTIPLE = 4


def matrix(
    wrong: Array, first: list[int], axes: Mapping[str, str], facts: Facts, space: Space
) -> Matrix:
    """Return the plane that holds the `first` wrong element. With one named axis, it is one row."""
    sides = []
    count = min(2, len(axes), wrong.ndim)
    for (name, fact), length in zip([*axes.items()][-count:], wrong.shape[-count:], strict=True):
        side = MatrixAxis(name, length)
        if facts.get(fact) == length:  # a user's declaration may be mistaken
            side.fact, side.tile = fact, _declared_tile(space.tiles(fact), length)
        sides.append(side)
    index = first[:-count]
    plane, block = np.atleast_2d(wrong[tuple(index)]), 1
    while (regions := _regions(plane, block)) is None:
        block *= 2
    return Matrix(index, sides, regions, block)


def _declared_tile(sizes: Sequence[int], length: int) -> Tile | None:
    """Return the largest declared tile with an edge inside the matrix, or else the smallest."""
    if not sizes:
        return None
    return Tile(max((size for size in sizes if size < length), default=min(sizes)), "target")


def _regions(plane: Array, block: int) -> list[list[int]] | None:
    """Return rectangles that cover each block with a wrong element, or None if too many."""
    height, width = plane.shape
    for axis, length in enumerate((height, width)):
        plane = np.logical_or.reduceat(plane, np.arange(0, length, block), axis=axis)
    regions: list[list[int]] = []
    above: dict[tuple[int, int], list[int]] = {}
    for top, row in zip(range(0, height, block), plane, strict=True):
        edges = np.flatnonzero(np.diff(row, prepend=False, append=False)) * block
        here = {}
        for left, right in np.minimum(edges, width).reshape(-1, 2).tolist():
            region = above.get((left, right))
            if region is None:
                regions.append(region := [top, left, 0, right - left])
            region[2] += min(block, height - top)
            here[left, right] = region
        if len(regions) > MAX_REGIONS:
            return None
        above = here
    return regions


def triggers_tiles(needs: Sequence[str]) -> dict[str, Tile]:
    """Return the tile sizes that a trigger's conditions imply, by fact.

    A remainder is better evidence of a tile than a threshold, so it takes precedence.
    """
    edges, divisors = {}, {}
    for condition in (part for need in needs for part in parse(need).conjuncts):
        if (modulus := condition.modulus) and modulus.divisor > 1:
            divisors[modulus.name] = Tile(modulus.divisor, "trigger", condition.text)
        elif (bound := condition.bound) and bound.operator in (">", ">="):
            min_value = bound.number + (bound.operator == ">")
            # The bug needs either one element past a tile, or a whole tile.
            for size in (min_value - 1, min_value):
                if size > 0 and size % EDGE_MULTIPLE == 0:
                    edges[bound.name] = Tile(size, "trigger", condition.text)
    return edges | divisors


def add_tiles(
    drawn: Matrix, by_fact: Mapping[str, Tile], by_name: Mapping[str, int], space: Space
) -> None:
    """Set each axis's tile from the trigger (`by_fact`) or the error pattern (`by_name`).

    A tile that the target declares is replaced only by another declared one.
    """
    for side in drawn.axes:
        named = by_fact.get(side.fact)
        size = by_name.get(side.name)
        if size and not (named and named.size == size):
            # The pattern saw the wrong elements themselves, where the trigger saw only sizes.
            named = Tile(size, "pattern")
        if named and named.size in space.tiles(side.fact):
            side.tile = Tile(named.size, "target")
        side.tile = side.tile or named


def inner_axes(
    by_fact: Mapping[str, Tile], axes: Mapping[str, str], facts: Facts, space: Space
) -> list[MatrixAxis]:
    """Return the input-only axes, such as a reduction axis, for which the trigger names a tile."""
    signature = space.signature
    outer = {knob for fact in axes.values() for knob in space.sources[fact]}
    outer |= {item for knob_list in signature.lists.values() for item in knob_list.items}
    found = []
    for fact, tile in by_fact.items():
        if fact in signature.axes and fact not in outer:
            inputs = [
                name
                for name, spec in signature.inputs.items()
                if spec.present(facts) and any(factor.name == fact for factor in spec.factors)
            ]
            found.append(MatrixAxis(fact, facts[fact], fact, tile, inputs))
    return found
