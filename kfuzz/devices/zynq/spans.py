"""A set of byte ranges in one buffer, each of which may carry its contents."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import NamedTuple

from kfuzz.core.case import Array

_START, _END = itemgetter(0), itemgetter(1)


class Span(NamedTuple):
    start: int
    end: int
    data: Array | None = None

    def clipped(self, start: int, end: int) -> "Span":
        if start <= self.start and self.end <= end:
            return self
        start, end = max(start, self.start), min(end, self.end)
        if self.data is None:
            return Span(start, end)
        return Span(start, end, self.data[start - self.start : end - self.start])


class Spans:
    """Ranges that do not overlap, in order. A driver's few long copies make few of them."""

    def __init__(self) -> None:
        self._spans: list[Span] = []

    def within(self, start: int, end: int) -> list[Span]:
        """Return the parts of the spans that lie from `start` to `end`."""
        if not self._spans or start == end:
            return []
        return [span.clipped(start, end) for span in self._spans[self._overlap(start, end)]]

    def take(self, start: int, end: int) -> list[Span]:
        """Remove and return the parts of the spans that lie from `start` to `end`."""
        if not self._spans or start == end:
            return []
        overlap = self._overlap(start, end)
        touched = self._spans[overlap]
        before = [span.clipped(span.start, start) for span in touched[:1] if span.start < start]
        after = [span.clipped(end, span.end) for span in touched[-1:] if span.end > end]
        self._spans[overlap] = before + after
        return [span.clipped(start, end) for span in touched]

    def put(self, span: Span) -> None:
        """Add a span in the place of whatever it overlaps."""
        if span.start < span.end:
            self.take(span.start, span.end)
            self._spans.insert(bisect_left(self._spans, span.start, key=_START), span)

    def _overlap(self, start: int, end: int) -> slice:
        spans = self._spans
        return slice(bisect_right(spans, start, key=_END), bisect_left(spans, end, key=_START))
