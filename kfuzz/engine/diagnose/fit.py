"""Chooses the conditions whose conjunction best explains which of some cases failed.

The fit is statistical because the evidence is noisy. A case inside a trigger can miss the fault by
its data, and one outside it can fail by another fault. So cases fail at one rate inside and at a
lower one outside, and the score is the log-likelihood of that, less the conditions' costs.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import Condition
from kfuzz.space.truth import ConditionSet

LEAST_STRAY_RATE = 0.005
# A trigger should take in every failure that it can, so each one left outside costs this as well.
STRAY_COST = 0.7
Rows = tuple[int, ...]


class Fit:
    """The evidence, as a table of conditions by cases. A trigger is some of its rows."""

    def __init__(self, costs: Mapping[Condition, float]) -> None:
        self.conditions, self.costs = list(costs), np.array(list(costs.values()))
        self._set = ConditionSet(self.conditions)
        self.table = np.zeros((len(costs), 0), np.float32)
        self.fails = self.passes = np.zeros(0, np.float32)

    def add(self, cases: Sequence[Facts], failed: Sequence[bool], weights: Sequence[float]) -> None:
        self.table = np.hstack([self.table, self._set.table(cases)], dtype=np.float32)
        self.fails = np.append(self.fails, np.where(failed, weights, 0)).astype(np.float32)
        self.passes = np.append(self.passes, np.where(failed, 0, weights)).astype(np.float32)

    def keep_likely(self, needs: Sequence[Condition], share: float) -> None:
        """Forgets the conditions that hold in less than this share of the failures."""
        kept = self.table @ self.fails >= share * self.fails.sum()
        kept[list(self._rows(needs))] = True
        self.conditions = [c for c, keep in zip(self.conditions, kept, strict=True) if keep]
        self.costs, self.table = self.costs[kept], self.table[kept]
        self._set = ConditionSet(self.conditions)

    def rule_out(self, condition: Condition) -> None:
        self.costs[self.conditions.index(condition)] = np.inf

    def meeting(self, needs: Sequence[Condition]) -> Array:
        """For each case, whether it meets all these conditions."""
        return np.asarray(self.table[list(self._rows(needs))].all(axis=0))

    def best(self, start: Sequence[Condition]) -> list[Condition]:
        """Climbs from `start`, and from nothing, by dropping conditions and adding others."""
        allowed = tuple(row for row in self._rows(start) if np.isfinite(self.costs[row]))
        rows = max((self._climb(allowed), self._climb(())), key=self._score)
        return [self.conditions[row] for row in sorted(rows)]

    def score(self, needs: Sequence[Condition]) -> float:
        return self._score(self._rows(needs))

    def additions(self, needs: Sequence[Condition], least_score: float) -> list[Condition]:
        """The conditions that score at least so much when added to these, the best first."""
        scores = self._scores_with_each(self._rows(needs))
        rows = np.flatnonzero(scores >= least_score)
        return [self.conditions[row] for row in rows[np.argsort(-scores[rows], kind="stable")]]

    def _rows(self, needs: Sequence[Condition]) -> Rows:
        return tuple(map(self.conditions.index, needs))

    def _climb(self, rows: Rows) -> Rows:
        while True:
            winner = max(self._neighbours(rows), key=self._score)
            if self._score(winner) <= self._score(rows) + 1e-7:
                return rows
            rows = winner

    def _neighbours(self, rows: Rows) -> Iterator[Rows]:
        for count in range(3):
            for dropped in combinations(rows, count):
                changed = tuple(row for row in rows if row not in dropped)
                yield changed
                for _ in range(2 if len(self.conditions) else 0):
                    changed = (*changed, int(self._scores_with_each(changed).argmax()))
                    yield changed

    def _score(self, rows: Rows) -> float:
        inside = self.table[list(rows)].all(axis=0)
        likelihood = self._log_likelihood(self.fails[inside].sum(), self.passes[inside].sum())
        return float(likelihood - self.costs[list(rows)].sum())

    def _scores_with_each(self, rows: Rows) -> Array:
        inside = self.table[list(rows)].all(axis=0)
        fails, passes = self.table @ (self.fails * inside), self.table @ (self.passes * inside)
        scores: Array = self._log_likelihood(fails, passes) - self.costs
        scores[list(rows)] = -np.inf
        scores -= self.costs[list(rows)].sum()
        return scores

    def _log_likelihood(self, fails: Array, passes: Array) -> Array:
        # Rounded, so that sums in another order give no other choice.
        fails, passes = (np.round(np.asarray(each, np.float64), 2) for each in (fails, passes))
        strays, others = self.fails.sum() - fails, self.passes.sum() - passes
        rate = (fails + 0.5) / (fails + passes + 1)
        stray_rate = np.minimum(
            np.maximum(strays / (strays + others + 1), LEAST_STRAY_RATE), rate / 3
        )
        inside = fails * np.log(rate) + passes * np.log1p(-rate)
        outside = strays * (np.log(stray_rate) - STRAY_COST) + others * np.log1p(-stray_rate)
        result: Array = inside + outside
        return result
