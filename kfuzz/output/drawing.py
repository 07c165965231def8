"""The figures of a finding (window, heat maps and overrun), as data for the HTML template."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kfuzz.core.finding import Finding, Plane
from kfuzz.core.upgrade import may_be_cropped, plane_axes
from kfuzz.operators.registry import KERNELS

CELLS_SHOWN = 20  # along each axis of the window's drawing
SHADES = 4  # on each side of zero; the style sheet has a class for each
_SIDES = {"h": ("height", "pad_top", "pad_bottom"), "w": ("width", "pad_left", "pad_right")}
_IMAGE_AXES = ("image", "channel", "row", "column")
# The messages with which the C runtime and the Zynq memory model report an out-of-bounds access.
_STRAY_BYTE = re.compile(
    r"(?:read|wrote) (?:past the end|before the start) of (\S+), at byte (-?\d{1,18}) of (\d{1,18})"
)
_STRAY_RANGE = re.compile(r"bytes (\d{1,18}) to (\d{1,18}) of (.+) are used, but it has (\d{1,18})")


@dataclass(frozen=True)
class Axis:
    """One axis of the input, after insertion and padding, with one window on it."""

    size: int
    before: int  # a deconvolution's pads crop, so these may be negative
    after: int
    inserted: int
    inserted_last: int
    kernel: int
    dilation: int
    start: int  # the window's first position

    @property
    def inner(self) -> int:
        return (self.size - 1) * (self.inserted + 1) + 1 + self.inserted_last

    @property
    def extent(self) -> int:
        return self.before + self.inner + self.after

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The length to draw. In ceil mode or an invalid case, a window can overhang the input."""
        return max(self.extent, self.start + self.span)

    @property
    def shown(self) -> range:
        margin = max((CELLS_SHOWN - self.span) // 2, 2)
        first = max(min(self.start - margin, self.reach - CELLS_SHOWN), 0)
        return range(first, min(first + CELLS_SHOWN, self.reach))

    def role(self, position: int) -> str:
        if position >= self.extent:
            return "outside"
        if not 0 <= position - self.before < self.inner:
            return "padding"
        index, gap = divmod(position - self.before, self.inserted + 1)
        return "inserted" if gap or index >= self.size else "input"

    def taps(self) -> list[int]:
        taps = range(self.start, self.start + self.span, self.dilation)
        return [position for position in self.shown if position in taps]


@dataclass(frozen=True)
class Window:
    rows: Axis
    columns: Axis
    output: list[int]  # the index of the wrong output element
    transposed: bool

    @property
    def cropped(self) -> bool:
        return any(len(axis.shown) < axis.reach for axis in (self.rows, self.columns))

    def cells(self) -> dict[str, str]:
        """Return an SVG path for each kind of cell: input, inserted, padding or outside."""
        # Where a cell's row and column have different roles, it takes the later one in this order.
        order = ("input", "inserted", "padding", "outside")
        places: dict[str, list[tuple[int, int]]] = {role: [] for role in order}
        columns = [(x, order.index(self.columns.role(x))) for x in self.columns.shown]
        for y in self.rows.shown:
            row = order.index(self.rows.role(y))
            for x, column in columns:
                places[order[max(row, column)]].append((y, x))
        return {role: self._marks(cells) for role, cells in places.items() if cells}

    def taps(self) -> str:
        columns = self.columns.taps()
        return self._marks((y, x) for y in self.rows.taps() for x in columns)

    def _marks(self, places: Iterable[tuple[int, int]]) -> str:
        """Return an SVG path with a square at each (row, column).

        Each square is the cap of a zero-length line. A <rect> would take five times the bytes.
        """
        top, left = self.rows.shown.start, self.columns.shown.start
        return "".join(f"M{x - left} {y - top}h0" for y, x in places)


def window(finding: Finding) -> Window | None:
    """Return the window of the first wrong output element, or None if there is none to draw."""
    facts = {name: value for name, value in finding.facts.items() if type(value) is int}
    if any(facts.get(name, 0) < 1 for name in ("height", "width", "kernel_h", "kernel_w")):
        return None
    points = finding.mismatch.points if finding.mismatch else []
    if not points or len(points[0].index) != 4:
        return None
    row, column = points[0].index[2:]
    transposed = finding.case.kernel.endswith((".deconv", ".conv_transpose2d"))
    rows, columns = _axis(facts, "h", row, transposed), _axis(facts, "w", column, transposed)
    if rows.reach == columns.reach == 1:
        return None
    return Window(rows, columns, points[0].index, transposed)


def _axis(facts: dict[str, int], letter: str, output: int, transposed: bool) -> Axis:
    size, before_name, after_name = _SIDES[letter]
    symmetric_pad = facts.get(f"pad_{letter}", 0)
    before = facts.get(before_name, symmetric_pad)
    after = facts.get(after_name, symmetric_pad)
    # A case that breaks a rule on purpose may have a stride or a dilation of 0.
    stride = max(facts.get(f"stride_{letter}", 1), 1)
    dilation = max(facts.get(f"dilation_{letter}", 1), 1)
    inserted = max(facts.get(f"ins_{letter}", 0), 0)
    last = max(facts.get(f"ins_last_{letter}", 0), 0)
    kernel = facts[f"kernel_{letter}"]
    if transposed:  # the same as a convolution at stride 1, over inserted zeros
        full = (kernel - 1) * dilation
        before = full - before
        after = full - after + facts.get(f"output_pad_{letter}", 0)
        inserted = stride - 1
        stride = 1
    return Axis(facts[size], before, after, inserted, last, kernel, dilation, output * stride)


class Overrun(NamedTuple):
    """The bytes accessed outside a buffer, as offsets from the start of the buffer."""

    buffer: str
    size: int
    first: int
    last: int

    @property
    def gap(self) -> int:
        """The number of bytes between the buffer and the accessed bytes."""
        return -self.last - 1 if self.first < 0 else self.first - self.size


def overrun(finding: Finding) -> Overrun | None:
    """Return the out-of-bounds bytes, or None if the finding's message does not give them."""
    if finding.kind == "overrun" and (match := _STRAY_BYTE.match(finding.message)):
        return Overrun(match[1], int(match[3]), int(match[2]), int(match[2]))
    if finding.kind == "out-of-bounds" and (match := _STRAY_RANGE.match(finding.message)):
        start, end, size = int(match[1]), int(match[2]), int(match[4])
        if end > max(start, size):
            return Overrun(match[3], size, max(start, size), end - 1)
    return None


class MapAxis(NamedTuple):
    """An axis of the output that a heat map runs along."""

    name: str
    shown: range
    length: int | None  # None if the finding does not record it

    @property
    def cropped(self) -> bool:
        if self.length is None:
            return may_be_cropped(len(self.shown))
        return len(self.shown) < self.length


class Slice(NamedTuple):
    """The slice of the output that the heat maps show."""

    subscripts: list[str]  # an index for each fixed axis, and a name for each axis that varies
    rows: MapAxis | None
    columns: MapAxis


def slice_shown(finding: Finding) -> Slice | None:
    """Return the slice that the heat maps show, or None if there is nothing to draw.

    A single element is not drawn, because the error message already gives it.
    """
    plane = finding.mismatch.plane if finding.mismatch else None
    if plane is None or not plane.expected or sum(map(len, plane.expected)) < 2:
        return None
    rank = len(plane.corner)
    axes = plane_axes(plane)
    if len(axes) > 2 or not all(0 <= axis < rank for axis in axes):  # the file is damaged
        return None
    kernel = KERNELS.get(finding.case.kernel)
    names = finding.mismatch.axes if finding.mismatch else []
    if not names and kernel and kernel.signature.has_images and not kernel.output_axes:
        names = list(_IMAGE_AXES)
    if len(names) != rank:
        names = [""] * rank
    index = list(map(str, plane.corner))

    def along(axis: int, count: int, letter: str) -> MapAxis:
        index[axis] = names[axis] or letter
        start = plane.corner[axis]
        length = plane.shape[axis] if len(plane.shape) == rank else None
        return MapAxis(index[axis], range(start, start + count), length)

    rows = along(axes[0], len(plane.expected), "i") if len(axes) == 2 else None
    return Slice(index, rows, along(axes[-1], len(plane.expected[0]), "j" if rows else "i"))


class Cell(NamedTuple):
    text: str
    style: str  # CSS classes


class HeatMap(NamedTuple):
    title: str
    rows: list[list[Cell]]


def heat_maps(plane: Plane, expected: str = "Expected", actual: str = "Actual") -> list[HeatMap]:
    """Return heat maps of the expected values, the actual values and their difference.

    The first two share a colour scale, so that equal values look alike.
    """
    largest = _largest([*plane.expected, *plane.actual])
    gaps = [
        list(map(_difference, *rows))
        for rows in zip(plane.expected, plane.actual, plane.wrong, strict=False)
    ]
    return [
        _heat_map(expected, plane.expected, plane.wrong, largest),
        _heat_map(actual, plane.actual, plane.wrong, largest),
        _heat_map("Difference", gaps, plane.wrong, _largest(gaps)),
    ]


def cell_width(maps: Sequence[HeatMap]) -> int:
    """Return the width in characters that all cells share, so that the maps' columns line up."""
    return max(
        (len(cell.text) for heat_map in maps for row in heat_map.rows for cell in row), default=1
    )


def _heat_map(
    title: str, values: list[list[str]], wrong: list[list[bool]], largest: float
) -> HeatMap:
    def cell(text: str, is_wrong: bool) -> Cell:
        style = _shade(_value(text), largest)
        if is_wrong:
            style += " bad"
        return Cell(text, style)

    return HeatMap(title, [list(map(cell, *rows)) for rows in zip(values, wrong, strict=False)])


def _value(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _largest(rows: Sequence[Sequence[str]]) -> float:
    sizes = (abs(_value(text)) for row in rows for text in row)
    return max(filter(math.isfinite, sizes), default=0.0)


def _shade(value: float, largest: float) -> str:
    if not math.isfinite(value):
        return "odd"
    if value == 0:
        return ""
    sign = "n" if value < 0 else "p"
    level = math.ceil(SHADES * (abs(value) / largest))
    return f"{sign}{level}"


def _difference(expected: str, actual: str, wrong: bool) -> str:
    gap = 0.0 if expected == actual else _value(actual) - _value(expected)
    if gap == 0:  # a zero's sign or a NaN's bits can be wrong with no numeric difference
        return "≠" if wrong else "0"
    if math.isnan(gap):
        return "nan"
    if gap.is_integer() and abs(gap) < 1e6:
        return f"{gap:+.0f}"
    return f"{gap:+.3g}"
