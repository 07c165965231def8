"""Shares out the time of a timed run, so that most of it goes where bins are still open."""

from collections import Counter
from collections.abc import Sequence

from kfuzz.core.results import Subject, Tally

# A subject with no bin left to hit still gets one turn in so many, since a bin can hide a fault.
TURNS_WHEN_CLOSED = 4
# Each unit aims at its own stretch of the bins. After this many without a new hit, what is still
# open is too rare to spend the run on.
MAX_IDLE_UNITS = 12


class Turns:
    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.subjects = subjects
        self.holes: dict[Subject, set[str]] = {}
        self.idle_units: Counter[Subject] = Counter()

    def add(self, tally: Tally) -> None:
        """A subject's first tally lists its bins."""
        holes = self.holes.setdefault(tally.subject, set(tally.holes))
        if holes.isdisjoint(tally.hits):
            self.idle_units[tally.subject] += 1
        else:
            self.idle_units[tally.subject] = 0
        holes.difference_update(tally.hits)

    def is_due(self, subject: Subject, turn: int) -> bool:
        if turn % TURNS_WHEN_CLOSED == 0 or self._is_open(subject):
            return True
        return not any(map(self._is_open, self.subjects))

    def _is_open(self, subject: Subject) -> bool:
        if subject not in self.holes:
            return True
        return bool(self.holes[subject]) and self.idle_units[subject] < MAX_IDLE_UNITS
