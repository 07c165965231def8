"""Learns what a failure needs in few compilations, for a target with `jit`.

It starts from the forms that shrinking has run. Then it makes many variants without running them,
and runs only the one on which the triggers that still fit disagree most.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts, form_of
from kfuzz.core.finding import Check, Symptom
from kfuzz.engine.comparison import Verdict
from kfuzz.engine.diagnose.candidates import TILES
from kfuzz.engine.diagnose.probes import Probes, Sample
from kfuzz.engine.diagnose.triage import CHECKED, RIVAL_MARGIN, Triage
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.engine.search.coverage import Coverage
from kfuzz.engine.search.wanted_data import parted
from kfuzz.space.conditions import Condition, parse

MOST_PROBES = 24  # before the first check
PROBES_AFTER_A_CHECK = 8
SETTLED = 0.02  # a variant is not worth a compilation if fewer votes than this are against the rest
REDRAWN = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1)
RIVALS = 6  # for each condition, those that variants are made to tell from it
OF_DECLARED_TILE = 1.2  # by which a condition on such a tile costs less
FILLS_A_FORM = 4  # in a check
# A form is tried on several fills. So where the data plays no part, its verdict counts for more.
TRUST = 2


class FormProbes(Probes):
    """Fresh cases that meet the same conditions come a few to each form."""

    def __init__(
        self, trials: Trials, shrunk: CaseWithFacts, symptom: Symptom, avoid: Sequence[Condition]
    ) -> None:
        super().__init__(trials, shrunk, symptom, avoid)
        self._unused: dict[tuple[Condition, ...], list[Facts]] = {}

    def fresh(self, conditions: Sequence[Condition]) -> Sample | None:
        sample = super().fresh(conditions)
        if sample:  # or one form that happens to hide the fault would seem to be several
            sample.weight = 1 / FILLS_A_FORM
        return sample

    def _fills(self, facts: Facts) -> Iterator[CaseWithFacts]:
        """Every recipe too. A pass that is only due to its data would cost many compilations."""
        yield from super()._fills(facts)
        for name in self.space.recipes if self.fresh_rate == 1 else ():
            for value in self.space.allowed[name]:
                yield self.trials.refilled(facts | {name: value})

    def _fresh_point(
        self, on_knobs: Sequence[Condition], on_data: Sequence[Condition]
    ) -> Facts | None:
        unused = self._unused.setdefault(tuple(on_knobs), [])
        if not unused and (facts := super()._fresh_point(on_knobs, on_data)):
            facts = self.moved(self._past_the_edge(facts), on_knobs) or facts
            for _ in range(FILLS_A_FORM):
                drawn = self.rng.choice(self.background)
                unused.append(facts | {name: drawn[name] for name in self.space.recipes})
        return unused.pop() if unused else None

    def _past_the_edge(self, facts: Facts) -> Facts:
        """The solver leaves a size at the least that it may be, and so at the shrunk case's own."""
        least = self.shrunk.facts
        sizes = (k for k in self.knobs if k.is_quantity and facts[k.name] == least[k.name])
        raised = [k.name for k in sizes if least[k.name] > k.default and self.rng.random() < 0.7]
        return facts | {
            name: least[name] + self.rng.randint(1, abs(least[name]) + 4) for name in raised
        }


class FormTriage(Triage):
    def __init__(
        self, probes: Probes, coverage: Coverage, tried: Iterable[tuple[CaseWithFacts, Verdict]]
    ) -> None:
        """`tried` are the variants that shrinking has run."""
        super().__init__(probes, coverage)
        self._from_shrinking, self._most_probes = tried, MOST_PROBES

    def _count_to_check(self) -> int:
        return CHECKED

    def _explore(self, original: CaseWithFacts | None) -> None:
        super()._explore(original)
        for case, verdict in self._from_shrinking:
            failed = verdict.failure is not None and self.trials.same(case, verdict)
            self.probes.add(case, failed, verdict)
        for guess in self.guesses:
            # Solving for a condition stops at its edge, and would never try a size well inside.
            if (size := guess.bound) and size.operator == ">" and size.number > 1:
                for larger in (size.number + 2, 5 * size.number // 2 + 3):
                    self._try_size([], size.name, larger)
        self._refit()

    def _try_size(self, conditions: Sequence[Condition], name: str, size: int) -> None:
        wanted = [*conditions, parse(f"{name} == {size}")]
        self.probes.probe(wanted, redrawn=0, near=self.shrunk.facts)

    def _further_cost(self, condition: Condition) -> float:
        """With so little evidence, what the user has declared must decide between equals."""
        tiles = {tile for name in condition.names for tile in self.space.tiles(name)}
        is_of_tile = len(condition.names) == 1 and not tiles.isdisjoint(condition.numbers)
        return super()._further_cost(condition) - (OF_DECLARED_TILE if is_of_tile else 0)

    def _checked(self) -> Check:
        """A form that passed within the trigger then gets more data, which the check leaves out."""
        known = len(self.probes.samples)
        check = super()._checked()
        inside = set(self.samples_meeting(self.needs))
        fresh = [each for each in self.probes.samples[known:] if each in inside]
        failing = {form_of(each.case) for each in fresh if each.failed}
        passing = {form_of(each.case): each for each in fresh if form_of(each.case) not in failing}
        for sample in passing.values():
            self.probes.probe([], redrawn=0, near=sample.case.facts)
        return check

    def _take_samples(self) -> None:
        new = self.probes.samples[len(self.fit.fails) :]
        trust = TRUST if self.probes.fresh_rate == 1 else 1
        weights = [trust * each.weight for each in new]
        self.fit.add([each.facts for each in new], [each.failed for each in new], weights)

    def _refine(self) -> None:
        count, self._most_probes = self._most_probes, PROBES_AFTER_A_CHECK
        run: list[Facts] = []
        for _ in range(count):
            self._challenge_data(parted(self.space, self.needs)[1])
            self._challenge_thresholds()
            on_knobs, on_data = parted(self.space, self.needs)
            variants = [each for each in self._variants(on_knobs) if each and each not in run]
            if not variants:
                return
            # What is said of the data is taken to be as in the shrunk case.
            of_data = self.probes.samples[0].facts if self.probes.samples else {}
            chances = self.fit.chances(self.needs, [of_data | each for each in variants])
            doubts = np.minimum(chances, 1 - chances)
            if doubts.max() < SETTLED:
                return
            run.append(variants[int(doubts.argmax())])
            self.probes.probe(on_data, redrawn=0, near=run[-1])
            self._refit()

    def _challenge_data(self, on_data: Sequence[Condition]) -> None:
        """In the shrunk case's own form, which is compiled already."""
        for need in on_data:
            if self._is_new([need]):
                without = [*(each for each in on_data if each != need), need.negated]
                for conditions in (on_data, without) * FILLS_A_FORM:
                    self.probes.probe(conditions, redrawn=0, near=self.shrunk.facts)
                self._refit()

    def _challenge_thresholds(self) -> None:
        """Tries the size at each threshold, and twice that size, which has no partial tile."""
        for need in parted(self.space, self.needs)[0]:
            size = need.bound
            if size and size.operator == ">" and size.number > 1 and self._is_new([need]):
                for tiles in (1, 2):
                    self._try_size(self._rest(need), size.name, tiles * size.number)
                self._refit()

    def _variants(self, needs: Sequence[Condition]) -> Iterator[Facts | None]:
        """Inside the trigger, just outside it, at its sizes' tiles, and where a rival differs."""
        variant = self.probes.variant
        yield from (variant(needs, redrawn) for redrawn in REDRAWN * 3)
        for need in needs:
            rest = [each for each in needs if each != need]
            yield from (variant([*rest, need.negated], redrawn) for redrawn in REDRAWN)
            for size in _telling_sizes(need, self.shrunk.facts):
                yield variant([*rest, size], redrawn=0, near=self.shrunk.facts)
            found = self.fit.additions(self._rest(need), self.fit.score(self.needs) - RIVAL_MARGIN)
            rivals, _ = parted(self.space, [each for each in found if each != need][:RIVALS])
            for rival in rivals:
                yield variant([*rest, rival, need.negated], redrawn=0.1)
                yield variant([*needs, rival.negated], redrawn=0.1)


def _telling_sizes(need: Condition, least: Facts) -> Iterator[Condition]:
    """Those that tell a threshold from a tile's tail, and one size from a remainder."""
    for name in sorted(need.names):
        value = least[name]
        if type(value) is int and value > 1:
            further = (value + step for step in (-1, 1, 3, *TILES))
            whole = (tiles * (value - 1) for tiles in (2, 3))
            yield from (parse(f"{name} == {size}") for size in dict.fromkeys((*whole, *further)))
