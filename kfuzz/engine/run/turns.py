"""Divides a timed run's time, so that most goes to the subjects that still have coverage holes."""

from collections import Counter
from collections.abc import Sequence

from kfuzz.core.results import Subject, Tally

# A subject with no holes still gets one turn in this many, since a bin that was hit can still hide
# a bug.
TURNS_WHEN_CLOSED = 4
# Each unit aims at its own slice of the bins. After this many units without a new hit, the
# remaining holes are too rare to spend the run on.
MAX_IDLE_UNITS = 12


class Turns:
    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.subjects = subjects
        self.holes: dict[Subject, set[str]] = {}
        self.idle_units: Counter[Subject] = Counter()

    def add(self, tally: Tally) -> None:
        """Record a unit's hits. A subject's first tally also lists its holes."""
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
