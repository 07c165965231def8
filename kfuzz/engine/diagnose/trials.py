"""Makes variants of a failing case and tries them, within a budget. Shrinking and triage use it."""

import math
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from random import Random
from typing import TypeAlias

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors, form_of
from kfuzz.core.errors import ReferenceFailed
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.search.wanted_data import with_edits
from kfuzz.space.conditions import Condition
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

# A trial counts as one step, and one more for each this many multiply-adds. Steps, unlike
# seconds, are the same on every machine.
WORK_A_STEP = 100_000
# A hang takes its whole timeout, and after these others the target must start again.
FURTHER_STEPS = {"hang": 25, "crash": 10, "sanitizer": 10, "overrun": 10}
STEPS_A_COMPILATION = 40  # on a target with `jit`, for each form that is new to these trials


# A failure that shows on half of these fills does not need the values that they replace.
FILLS = ("plain", "same", "any", "any")
TAME = "small"  # the recipe whose values are too small to overflow or to round

IsSame: TypeAlias = Callable[[CaseWithFacts, Verdict], bool]


class BudgetExhausted(Exception):
    """The budget has run out."""


class Trials:
    shows_whole_error = True  # fresh data in the shrunk case is as far off as the fault takes it

    def __init__(
        self,
        comparison: Comparison,
        space: Space,
        same: IsSame,
        steps: int,
        seconds: float,
        isolated: bool = False,
    ) -> None:
        """`same` says whether a variant's failure counts as the one under study.

        If `isolated`, each variant gets a fresh target, so that none is helped by an earlier one.
        """
        self.comparison, self.space, self.same = comparison, space, same
        self.kernel, self.signature = comparison.kernel, comparison.kernel.signature
        self.breaks = space.breaks.name if space.breaks else None
        self.steps, self.deadline = steps, time.monotonic() + seconds
        self.isolated, self.timed_out = isolated, False
        self.rng = Random(0)
        # On a target with `jit`, a case of each form that was tried: one that failed, if any did.
        self.forms: dict[Hashable, tuple[CaseWithFacts, Verdict]] = {}

    def judge(self, case: CaseWithFacts) -> Verdict:
        if self.isolated:
            return self.comparison.judge_after((), case, self.breaks)
        return self.comparison.judge(case, self.breaks)

    def trial(self, case: CaseWithFacts) -> tuple[bool, Verdict]:
        """Whether the variant fails in the same way, and its verdict."""
        self.timed_out = time.monotonic() > self.deadline
        if self.steps <= 0 or self.timed_out:
            raise BudgetExhausted
        try:
            with self.comparison.shortened_timeouts():
                verdict = self.judge(case)
        except ReferenceFailed as error:  # cutting a tensor may leave an index that points past it
            verdict = Verdict(refused=str(error))
        self.steps -= 1 + max(case.facts["work"], 4 * case.facts["footprint"], 0) // WORK_A_STEP
        if verdict.failure:
            self.steps -= FURTHER_STEPS.get(verdict.failure.kind, 0)
        if self.comparison.jit:
            self._note_form(case, verdict)
        return verdict.failure is not None and self.same(case, verdict), verdict

    def _note_form(self, case: CaseWithFacts, verdict: Verdict) -> None:
        form = form_of(case)
        is_new = form not in self.forms
        if is_new or self.isolated:
            self.steps -= STEPS_A_COMPILATION
        if is_new or not self.forms[form][1].failure:
            self.forms[form] = case, verdict

    def refilled(self, facts: Facts, recipe: str = "same") -> CaseWithFacts:
        """The case with new data, by the `same` recipe, the `plain` one, or `any`."""
        for knob in map(self.space.knobs.__getitem__, self.space.recipes):
            if recipe != "same":
                values = self.space.allowed[knob.name]
                is_plain = recipe == "plain" and knob.default in values
                value = knob.default if is_plain else self.rng.choice(values)
                facts = facts | {knob.name: value}
        return self.signature.case(
            facts, self.kernel.strategy.tensors(facts, self.rng.getrandbits(32))
        )

    def refilled_around(
        self, old: CaseWithFacts, kept: Collection[str], facts: Facts, recipe: str = "same"
    ) -> CaseWithFacts:
        """The case with new data, except for the `kept` inputs, which repeat the old values."""
        case = self.refilled(facts, recipe)
        if not kept:
            return case
        tiled = self.refitted(old, case.facts, tiled=True).inputs
        own = {name: tiled[name] for name in kept if name in tiled}
        return self.signature.case(case.facts, case.inputs | own)

    def needed_inputs(self, case: CaseWithFacts) -> tuple[str, ...]:
        """The inputs whose values the failure needs: none of them, one, or else all."""
        singles = [(name,) for name in case.inputs] if len(case.inputs) > 1 else []
        for kept in ((), *singles):
            variants = (self.refilled_around(case, kept, case.facts, each) for each in FILLS)
            if sum(self.trial(variant)[0] for variant in variants) >= len(FILLS) / 2:
                return kept
        return tuple(case.inputs)

    def refitted(
        self,
        old: CaseWithFacts,
        facts: Facts,
        starts: dict[str, int] | None = None,
        tiled: bool = False,
    ) -> CaseWithFacts:
        """The case at other facts, keeping what it can of its data.

        An axis that gets shorter is cut from the index in `starts`, or from 0. One that gets longer
        repeats its values if `tiled`, so that whichever the fault needs are in every window.
        """
        inputs: Tensors = {}
        fresh: Tensors = {}
        for spec in self.signature.inputs.values():
            if not spec.present(facts):
                continue
            lengths, kept = spec.factored_shape(facts), None
            if spec.present(old.facts) and spec.dtype_at(old.facts) == spec.dtype_at(facts):
                whole = spec.factored(old.inputs[spec.name], old.facts)
                firsts = [
                    (starts or {}).get(factor.full_length, 0) if had > 1 else 0
                    for factor, had in zip(spec.factors, whole.shape, strict=True)
                ]
                cut = tuple(slice(a, a + n) for a, n in zip(firsts, lengths, strict=True))
                kept = np.asarray(whole[cut])
                if tiled and kept.shape != lengths:
                    places = (np.arange(n) % k for n, k in zip(lengths, kept.shape, strict=True))
                    kept = kept[np.ix_(*places)]
            if kept is None or kept.shape != lengths:
                fresh = fresh or self.refilled(facts).inputs
                kept = _overlaid(spec.factored(fresh[spec.name], facts), kept)
            inputs[spec.name] = spec.unfactored(kept, facts)
        return self.signature.case(facts, inputs)

    def with_one_axis_less(self, case: CaseWithFacts, space: Space) -> Iterator[CaseWithFacts]:
        """Where ranks vary, an axis of length 1 can go from any place. The data stays."""
        signature = self.signature
        for shape in signature.lists.values():
            for index in range(0 if shape.is_parameter else case.facts[shape.length]):
                facts = space.facts(case.facts | signature.without_axis(case.facts, shape, index))
                if not space.admits(facts):
                    continue
                shapes = {name: signature.inputs[name].shape_at(facts) for name in case.inputs}
                if all(math.prod(shapes[name]) == case.inputs[name].size for name in shapes):
                    inputs = {name: case.inputs[name].reshape(shapes[name]) for name in shapes}
                    yield signature.case(facts, inputs)

    def without(self, case: CaseWithFacts, condition: Condition) -> CaseWithFacts | None:
        """The nearest variant of which a condition is false, if one is found."""
        if self.space.can_evaluate(condition):
            facts = solve(self.space.narrowed(condition.negated), case.facts, self.rng)
            return self.refitted(case, facts, tiled=True) if facts else None
        variant = with_edits(case, [condition.negated], self.rng)
        is_edited = any(variant.inputs[name] is not array for name, array in case.inputs.items())
        return variant if is_edited else None

    def depends_on(self, case: CaseWithFacts, conditions: Sequence[Condition]) -> bool:
        """Whether a failure goes away as each of these conditions in turn is made false."""
        variants = (self.without(case, condition) for condition in conditions)
        return bool(conditions) and not any(each and self.trial(each)[0] for each in variants)

    def with_gates_opened(self, old: Facts, point: Facts) -> Facts:
        """Gives a value to each knob that had no effect before, such as a new dtype's constant."""
        gates, knobs, new = self.space.gates, self.space.knobs, self.space.facts(point)
        opened = [
            name
            for name, gate, _ in gates
            if gate.value(new)
            if not gate.value(old) or knobs[name].default_at(old) != knobs[name].default_at(new)
        ]
        if not opened:
            return point
        names = sorted({name for _, gate, _ in gates for name in gate.names})
        pinned = self.space.narrowed(*(f"{name} == {new[name]!r}" for name in names))
        drawn = self.kernel.strategy.sample(pinned, self.rng, 2)
        return point | {name: drawn[name] for name in opened} if drawn else point


def _overlaid(array: Array, corner: Array | None) -> Array:
    if corner is not None:
        array = array.copy()
        array[tuple(map(slice, corner.shape))] = corner
    return array
