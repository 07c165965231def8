"""The pictures of a finding, as data for the HTML template: its window, and its heat maps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kfuzz.core.finding import Finding, Plane

CELLS_SHOWN = 20  # along each axis of the window's drawing
SHADES = 4  # on each side of zero; the style sheet has a class for each
_SIDES = {"h": ("height", "pad_top", "pad_bottom"), "w": ("width", "pad_left", "pad_right")}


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
    start: int  # of the window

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
        """The length to draw. In ceil mode or an illegal case, a window passes the padded input."""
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
    output: tuple[int, int]  # the row and column that it gives
    wrong: bool  # whether that output is known to be wrong
    transposed: bool

    @property
    def cropped(self) -> bool:
        return any(len(axis.shown) < axis.reach for axis in (self.rows, self.columns))

    def cells(self) -> dict[str, str]:
        """An SVG path for each role that a cell has."""
        # Where a cell's row and column have different roles, it takes the later one in this order.
        order = ("input", "inserted", "padding", "outside")
        places: dict[str, list[tuple[int, int]]] = {role: [] for role in order}
        columns = [(x, order.index(self.columns.role(x))) for x in self.columns.shown]
        for y in self.rows.shown:
            row = order.index(self.rows.role(y))
            for x, column in columns:
                places[order[max(row, column)]].append((y, x))
        return {role: self._marks(each) for role, each in places.items() if each}

    def taps(self) -> str:
        columns = self.columns.taps()
        return self._marks((y, x) for y in self.rows.taps() for x in columns)

    def _marks(self, places: Iterable[tuple[int, int]]) -> str:
        """Each mark is the cap of a zero-length line. A <rect> would take five times the bytes."""
        top, left = self.rows.shown.start, self.columns.shown.start
        return "".join(f"M{x - left} {y - top}h0" for y, x in places)


def window(finding: Finding) -> Window | None:
    """The window of the first wrong output, or else the first one. None if there is no window."""
    facts = {name: value for name, value in finding.facts.items() if type(value) is int}
    if any(facts.get(name, 0) < 1 for name in ("height", "width", "kernel_h", "kernel_w")):
        return None
    points = finding.mismatch.points if finding.mismatch else []
    wrong = bool(points) and len(points[0].index) == 4
    row, column = points[0].index[2:] if wrong else (0, 0)
    transposed = finding.case.kernel.endswith((".deconv", ".conv_transpose2d"))
    rows, columns = _axis(facts, "h", row, transposed), _axis(facts, "w", column, transposed)
    return Window(rows, columns, (row, column), wrong, transposed)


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


class Cell(NamedTuple):
    text: str
    style: str  # CSS classes


class HeatMap(NamedTuple):
    title: str
    rows: list[list[Cell]]


def heat_maps(plane: Plane) -> list[HeatMap]:
    """Expected and actual share a scale, so that equal values look alike."""
    largest = _largest([*plane.expected, *plane.actual])
    gaps = [
        list(map(_difference, *rows))
        for rows in zip(plane.expected, plane.actual, plane.wrong, strict=False)
    ]
    return [
        _heat_map("Expected", plane.expected, plane.wrong, largest),
        _heat_map("Actual", plane.actual, plane.wrong, largest),
        _heat_map("Difference", gaps, plane.wrong, _largest(gaps)),
    ]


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
    if gap == 0:  # the sign of a zero, or a NaN's bits, can be wrong with no gap to show
        return "≠" if wrong else "0"
    if math.isnan(gap):
        return "nan"
    if gap.is_integer() and abs(gap) < 1e6:
        return f"{gap:+.0f}"
    return f"{gap:+.3g}"
