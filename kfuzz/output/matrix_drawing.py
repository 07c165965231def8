"""The drawing of a wrong matrix and its tile grid, as data for the HTML template.

It is laid out in pixels and is small enough for a phone, because scaling it down would shrink its
labels too.
"""

import math
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from kfuzz.core.finding import Finding, Matrix, MatrixAxis
from kfuzz.core.nouns import counted
from kfuzz.core.size_limits import MAX_ELEMENTS
from kfuzz.output.overview import clipped
from kfuzz.output.trigger_text import shown_trigger

MAX_SIDE = 264
MAX_CELL = 24
THIN_CELL, THIN_SIDE = 12, 48  # a short side is stretched to the smaller of these two sizes
MIN_REGION = 3
MIN_LINE_GAP = 5
DIGIT, LINE_HEIGHT = 7, 14  # a label's digit width and line height
MAX_REGIONS = 512  # more than kfuzz ever records
MAX_INNER = 3
NAME_SHOWN = 60


class Side(NamedTuple):
    """One axis of the matrix, with its drawn length in pixels."""

    axis: MatrixAxis
    pixels: int

    def at(self, index: int) -> float:
        return index * self.pixels / self.axis.length

    @property
    def tile(self) -> int | None:
        tile = self.axis.tile
        return tile.size if tile and 1 <= tile.size <= MAX_ELEMENTS else None

    @property
    def tiles_per_line(self) -> int:
        """The number of tiles between grid lines: more than 1 if the lines would be too close."""
        crowding = MIN_LINE_GAP / self.at(self.tile) if self.tile else 1
        return 1 << max(math.ceil(math.log2(crowding)), 0)

    @property
    def edges(self) -> range:
        step = (self.tile or self.axis.length) * self.tiles_per_line
        return range(step, self.axis.length, step)

    def labels(self, room: int, start_of_error: int = 0) -> list[tuple[str, int]]:
        """Return (position, index) labels that are at least `room` pixels apart.

        They mark the tile edges or, if there are none, the start of the error.
        """
        marks = [0, *self.edges] if self.edges else [0, start_of_error]
        if self.edges:
            marks = marks[:: 1 << max(math.ceil(math.log2(room / self.at(marks[1]))), 0)]
        elif self.at(start_of_error) < room:
            marks = [start_of_error]
        return [(_short(self.at(mark)), mark) for mark in marks]

    def span(self, start: int, count: int) -> tuple[float, float]:
        """Return a region's start and length in pixels, widened if it is too thin to see."""
        size = max(self.at(count), MIN_REGION)
        return self.at(start) - (size - self.at(count)) / 2, size

    @property
    def title(self) -> str:
        axis = self.axis
        fact = f" ({clipped(axis.fact, NAME_SHOWN)})" if axis.fact not in ("", axis.name) else ""
        return counted(axis.length, clipped(axis.name, NAME_SHOWN)) + fact

    def grid_in_words(self, noun: str = "") -> str:
        tile = self.axis.tile
        if not (tile and self.tile):
            return ""
        source = {
            "target": ", as the target declares",
            "trigger": f", guessed from the trigger's {clipped(tile.condition, NAME_SHOWN)}",
            "pattern": ", guessed from the pattern",
        }.get(tile.source, "")
        text = f"Tiles of {counted(self.tile, noun or clipped(self.axis.name, NAME_SHOWN))}{source}"
        if self.tile >= self.axis.length:
            return f"{text}; this case fits in one."
        if self.tiles_per_line > 1:
            return f"{text}; there is a line for every {self.tiles_per_line} tiles."
        return f"{text}."


class Picture(NamedTuple):
    """A rectangle with its labels, and SVG paths for its wrong regions and its tile grid."""

    title: str
    width: int
    height: int
    regions: str
    grid: str
    column_labels: list[tuple[str, int]]
    row_labels: list[tuple[str, int]]
    captions: list[str]
    tail: str = ""  # the partial last tile of an input

    @property
    def margins(self) -> tuple[int, int]:
        """The left and right margins that the labels need, in pixels."""
        rows, columns = (
            max((len(str(number)) for _, number in labels), default=0)
            for labels in (self.row_labels, self.column_labels)
        )
        return DIGIT * rows + 5, DIGIT * columns + 3


def pictures(finding: Finding) -> list[Picture]:
    """Return a picture of the output, then of each tiled axis that only the inputs have.

    Anything with a single element is not drawn.
    """
    matrix = finding.mismatch.matrix if finding.mismatch else None
    if finding.mismatch is None or matrix is None or not _is_consistent(matrix):
        return []
    trigger = shown_trigger(finding)
    matrix = _with_tiles_of(matrix, [*chain(trigger.needs, *trigger.also)] if trigger else [])
    inner = [_inner(axis) for axis in matrix.inner[:MAX_INNER] if axis.length > 1]
    if all(axis.length == 1 for axis in matrix.axes):
        return inner
    return [_output(matrix, finding.mismatch.output), *inner]


def _with_tiles_of(matrix: Matrix, conditions: list[str]) -> Matrix:
    """Drop the tile sizes that were guessed from a trigger condition not in `conditions`.

    Those come from a refuted trigger, for example.
    """

    def stands(axis: MatrixAxis) -> bool:
        tile = axis.tile
        return tile is None or tile.source != "trigger" or tile.condition in conditions

    axes = [axis if stands(axis) else replace(axis, tile=None) for axis in matrix.axes]
    return replace(matrix, axes=axes, inner=list(filter(stands, matrix.inner)))


def _is_consistent(matrix: Matrix) -> bool:
    """Return whether the matrix is consistent enough to draw. Its file may be corrupt."""
    if len(matrix.axes) not in (1, 2) or not 0 < len(matrix.regions) <= MAX_REGIONS:
        return False
    if not all(1 <= axis.length <= MAX_ELEMENTS for axis in (*matrix.axes, *matrix.inner)):
        return False
    if any(len(region) != 4 for region in matrix.regions):
        return False
    height, width = [1, *(axis.length for axis in matrix.axes)][-2:]
    return all(
        0 <= top < top + row_count <= height and 0 <= left < left + column_count <= width
        for top, left, row_count, column_count in matrix.regions
    )


def _output(matrix: Matrix, name: str) -> Picture:
    cell = min(MAX_CELL, MAX_SIDE / max(axis.length for axis in matrix.axes))
    sides = [
        Side(axis, round(max(axis.length * cell, min(axis.length * THIN_CELL, THIN_SIDE), 20)))
        for axis in matrix.axes
    ]
    rows, columns = [Side(MatrixAxis("row", 1), MAX_CELL), *sides][-2:]
    regions = []
    for top, left, row_count, column_count in matrix.regions:
        x, width, y, height = map(
            _short, (*columns.span(left, column_count), *rows.span(top, row_count))
        )
        regions.append(f"M{x} {y}h{width}v{height}h-{width}z")
    captions = [text for side in sides if (text := side.grid_in_words())]
    if matrix.block > 1:
        captions.append(
            f"The error is scattered, so each block of {matrix.block} by {matrix.block} is marked "
            "if any of it is."
        )
    subscripts = clipped(", ".join([*map(str, matrix.index), *(":" for _ in sides)]), NAME_SHOWN)
    first_row, first_column = matrix.regions[0][:2]
    return Picture(
        f"{name}[{subscripts}]: {' by '.join(side.title for side in sides)}",
        columns.pixels,
        rows.pixels,
        "".join(regions),
        _grid(rows, columns),
        columns.labels(_label_width(columns), first_column),
        rows.labels(LINE_HEIGHT, first_row) if rows.axis.length > 1 else [],
        captions,
    )


def _inner(axis: MatrixAxis) -> Picture:
    side = Side(axis, min(axis.length * MAX_CELL, MAX_SIDE))
    across = Side(MatrixAxis("row", 1), MAX_CELL)
    captions, tail = [side.grid_in_words("element")], ""
    if side.tile and side.tile < axis.length and (rest := axis.length % side.tile):
        x, width = map(_short, side.span(axis.length - rest, rest))
        tail = f"M{x} 0h{width}v{across.pixels}h-{width}z"
        captions.append(f"The partial last tile, of {counted(rest, 'element')}, is marked.")
    inputs = clipped(" and ".join(axis.inputs) or "the inputs", NAME_SHOWN)
    title = f"{inputs}: {counted(axis.length, 'element')} along {clipped(axis.name, NAME_SHOWN)}"
    labels = side.labels(_label_width(side))
    return Picture(
        title, side.pixels, across.pixels, "", _grid(across, side), labels, [], captions, tail
    )


def _label_width(side: Side) -> int:
    return DIGIT * (len(str(side.axis.length)) + 1)


def _grid(rows: Side, columns: Side) -> str:
    across = (f"M0 {_short(rows.at(edge))}H{columns.pixels}" for edge in rows.edges)
    down = (f"M{_short(columns.at(edge))} 0V{rows.pixels}" for edge in columns.edges)
    return "".join((*across, *down))


def _short(pixels: float) -> str:
    return f"{round(pixels, 1):g}"
