"""Chooses the conjunction of conditions that best explains which cases failed.

The fit is statistical because the evidence is noisy. A case inside a trigger can pass because of
its data, and one outside can fail because of another bug. So the model has one failure rate inside
and a lower one outside. The score is its log-likelihood minus the conditions' costs.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, compress

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import Condition
from kfuzz.space.truth import ConditionSet

# Among thousands of conditions, one will explain any outlier. These limits stop that from scoring.
MAX_RATE, MIN_STRAY_RATE = 0.96, 0.01
# A trigger should cover every failure that it can, so each one left outside costs this much extra.
STRAY_COST = 0.7
# A long trigger is hard to read, and fits by chance. So each further condition costs more.
FREE_CONDITIONS, CROWDING = 3, 3.0
# The integer weight of a whole case. Integer sums are the same on every machine.
PARTS = 48
VOTES = 1000  # the weight of the best trigger's vote in `Fit.chances`
LENIENCE = 1.5  # divides the scores, which assume more independence between cases than there is
Columns = tuple[int, ...]


class Fit:
    """The evidence, as a table of cases by conditions. A trigger is some of its columns."""

    def __init__(self, costs: Mapping[Condition, float]) -> None:
        self.costs = self._own_costs = np.array(list(costs.values()))
        self.table = np.zeros((0, len(costs)), np.float32)  # of ones and zeros
        self.fails = self.passes = np.zeros(0, int)  # each case's weight, in parts
        self._set_conditions(list(costs))

    def _set_conditions(self, conditions: list[Condition]) -> None:
        self.conditions, self._set = conditions, ConditionSet(conditions)
        self._column_of = {condition: column for column, condition in enumerate(conditions)}
        self._likelihoods: dict[frozenset[int], Array] = {}

    def __contains__(self, condition: Condition) -> bool:
        return condition in self._column_of

    def add(self, cases: Sequence[Facts], failed: Sequence[bool], weights: Sequence[float]) -> None:
        parts = np.round(PARTS * np.array(weights)).astype(int).clip(min=1)
        self.table = np.ascontiguousarray(np.vstack([self.table, self._set.table(cases).T]))
        self.fails = np.append(self.fails, np.where(failed, parts, 0))
        self.passes = np.append(self.passes, np.where(failed, 0, parts))
        self._likelihoods.clear()

    def common(self, rows: Array | bool, share: float) -> Array:
        """Return, for each condition, whether this share of the failures among the rows meet it."""
        fails = self.fails * rows
        common: Array = self._sum_weights(fails) >= share * fails.sum()
        return common

    def keep_likely(self, needs: Sequence[Condition]) -> None:
        """Drop unlikely conditions: those that most failures lack, and that mostly pass.

        The first test alone is not enough, since most failures may come from other bugs.
        """
        is_tight = self._sum_weights(self.fails) >= self._sum_weights(self.passes)
        kept = self.common(True, share=0.5) | is_tight
        kept[list(self._columns(needs))] = True
        if kept.mean() < 0.9:  # dropping fewer is not worth rebuilding the table
            self.keep(kept)

    def keep(self, kept: Array) -> None:
        self.costs = self._own_costs = self._own_costs[kept]
        self.table = np.ascontiguousarray(self.table[:, kept])
        self._set_conditions(list(compress(self.conditions, kept)))

    def rule_out(self, conditions: Collection[Condition], rows: Sequence[int]) -> None:
        """Exclude the `conditions` that are false in one of `rows`, replacing past exclusions."""
        self.costs = self._own_costs.copy()
        for column in np.flatnonzero(~self.table[list(rows)].all(axis=0)):
            if self.conditions[column] in conditions:
                self.costs[column] = np.inf

    def charge(self, conditions: Collection[Condition], cost: float) -> None:
        """Add `cost` to each of these conditions that is still in the fit."""
        added = cost * np.array([condition in conditions for condition in self.conditions])
        self.costs, self._own_costs = self.costs + added, self._own_costs + added

    def meeting(self, needs: Sequence[Condition]) -> Array:
        """Return, for each case, whether it meets all these conditions."""
        return self._inside(self._columns(needs))

    def rate(self, cases: Array) -> float:
        """Return the weighted share of these cases that failed."""
        fails = self.fails[cases].sum()
        return float(fails / max(fails + self.passes[cases].sum(), 1))

    def best(self, start: Sequence[Condition]) -> list[Condition]:
        """Return the best conjunction found by hill climbing, from `start` and from scratch."""
        allowed = tuple(
            column for column in self._columns(start) if np.isfinite(self.costs[column])
        )
        columns = max((self._climb(allowed), self._climb(())), key=self._score)
        return [self.conditions[column] for column in sorted(columns)]

    def score(self, needs: Sequence[Condition]) -> float:
        return self._score(self._columns(needs))

    def additions(self, needs: Sequence[Condition], min_score: float) -> list[Condition]:
        """Return the conditions that would give `needs` a high enough score, best first."""
        scores = self._scores_with_each(self._columns(needs))
        good = np.flatnonzero(scores >= min_score)
        ranked = good[np.argsort(-scores[good], kind="stable")]
        return [self.conditions[column] for column in ranked]

    def chances(self, needs: Sequence[Condition], cases: Sequence[Facts]) -> Array:
        """Return each case's chance of failing, by a vote of `needs` and its rival triggers.

        A rival drops up to two of the conditions and may add one. Its vote grows with its score.
        """
        table, columns = self._set.table(cases), self._columns(needs)
        best, votes, total = self._score(columns), np.zeros(len(cases)), 0.0
        for count in range(3):
            for dropped in combinations(columns, count):
                rest = tuple(column for column in columns if column not in dropped)
                scores = np.append(self._scores_with_each(rest), self._score(rest))
                # Round to integers, so that the sums are the same on every machine.
                weights = np.round(VOTES * np.exp(np.minimum(scores - best, 0) / LENIENCE))
                voters = np.flatnonzero(weights[:-1])
                with_one_more = (weights[voters, None] * table[voters]).sum(axis=0)
                votes += table[list(rest)].all(axis=0) * (weights[-1] + with_one_more)
                total += weights.sum()
        return votes / total

    def _columns(self, needs: Sequence[Condition]) -> Columns:
        return tuple(self._column_of[need] for need in needs)

    def _inside(self, columns: Columns) -> Array:
        return np.asarray(self.table[:, list(columns)].all(axis=1))

    def _climb(self, columns: Columns) -> Columns:
        while True:
            winner = max(self._neighbours(columns), key=self._score)
            if self._score(winner) <= self._score(columns) + 1e-7:
                return columns
            columns = winner

    def _neighbours(self, columns: Columns) -> Iterator[Columns]:
        for count in range(3):
            for dropped in combinations(columns, count):
                changed = tuple(column for column in columns if column not in dropped)
                yield changed
                for _ in range(2 if self.conditions else 0):
                    changed = (*changed, int(self._scores_with_each(changed).argmax()))
                    yield changed

    def _score(self, columns: Columns) -> float:
        inside = self._inside(columns)
        likelihood = self._log_likelihood(self.fails[inside].sum(), self.passes[inside].sum())
        return float(likelihood - self.costs[list(columns)].sum() - _crowding(len(columns)))

    def _scores_with_each(self, columns: Columns) -> Array:
        key = frozenset(columns)
        if key not in self._likelihoods:
            inside = self._inside(columns)
            fails, passes = (
                self._sum_weights(self.fails * inside),
                self._sum_weights(self.passes * inside),
            )
            self._likelihoods[key] = self._log_likelihood(fails, passes)
        cost = self.costs[list(columns)].sum() + _crowding(len(columns) + 1)
        scores: Array = self._likelihoods[key] - self.costs - cost
        scores[list(columns)] = -np.inf
        return scores

    def _sum_weights(self, weights: Array) -> Array:
        """Return, for each condition, the total weight of the cases that meet it.

        A matrix product would start BLAS's threads, which costs more than these few sums.
        """
        rows = np.flatnonzero(weights)
        total: Array = np.einsum("r,rc->c", weights[rows].astype(np.float32), self.table[rows])
        return total.astype(np.float64)  # sums of so few whole numbers are exact

    def _log_likelihood(self, fail_parts: Array, pass_parts: Array) -> Array:
        fails, strays = fail_parts / PARTS, (self.fails.sum() - fail_parts) / PARTS
        passes, others = pass_parts / PARTS, (self.passes.sum() - pass_parts) / PARTS
        rate = np.minimum((fails + 0.5) / (fails + passes + 1), MAX_RATE)
        stray_rate = np.maximum(strays / (strays + others + 1), MIN_STRAY_RATE)
        stray_rate = np.minimum(stray_rate, 0.7 * rate)
        inside = fails * np.log(rate) + passes * np.log1p(-rate)
        outside = strays * np.log(stray_rate) + others * np.log1p(-stray_rate)
        result: Array = inside + outside - STRAY_COST * strays * (1 - stray_rate)
        return result


def _crowding(count: int) -> float:
    return CROWDING * max(count - FREE_CONDITIONS, 0) ** 2 / 2
