"""Evaluates many conditions over many cases at once."""

from collections.abc import Sequence

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import Condition


class ConditionSet:
    """A set of conditions whose shared parts are evaluated only once."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._parts = list(
            dict.fromkeys(part for condition in conditions for part in condition.conjuncts)
        )
        row_of = {part: row for row, part in enumerate(self._parts)}
        # The rows of each condition's parts, padded with an extra row that is always true.
        widest = max((len(condition.conjuncts) for condition in conditions), default=1)
        self._rows = np.full((len(conditions), widest), len(self._parts))
        for rows, condition in zip(self._rows, conditions, strict=True):
            rows[: len(condition.conjuncts)] = [row_of[part] for part in condition.conjuncts]
        self._names = frozenset().union(*(part.names for part in self._parts))

    def table(self, cases: Sequence[Facts]) -> Array:
        """Return a boolean array indexed by [condition, case].

        A name that a case lacks, such as another dtype's event, is false.
        """
        columns = {
            name: np.array([facts.get(name, False) for facts in cases]) for name in self._names
        }
        holds = np.ones((len(self._parts) + 1, len(cases)), bool)
        with np.errstate(all="ignore"):
            for row, part in enumerate(self._parts if cases else ()):
                holds[row] = part.column(columns)
        table: Array = holds[self._rows[:, 0]]
        for rows in self._rows.T[1:]:
            table &= holds[rows]
        return table


def truth_table(conditions: Sequence[Condition], cases: Sequence[Facts]) -> Array:
    return ConditionSet(conditions).table(cases)


def meeting(conditions: Sequence[Condition], cases: Sequence[Facts]) -> Array:
    """Return, for each case, whether it meets all the conditions."""
    return np.asarray(truth_table(conditions, cases).all(axis=0))
