"""Makes variants of a failing case and tries them, within a budget. Shrinking and triage use it."""

import time
from collections.abc import Callable, Sequence
from random import Random

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors
from kfuzz.core.errors import ReferenceFailed
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.space.conditions import negation, parse
from kfuzz.space.signature import Input
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

# A trial counts as one step, and one more for each this many multiply-adds. Steps, unlike
# seconds, are the same on every machine.
WORK_A_STEP = 100_000
# A hang takes its whole timeout, which no amount of work foretells.
STEPS_A_HANG = 25


class BudgetExhausted(Exception):
    """The budget has run out."""


class Trials:
    def __init__(
        self,
        comparison: Comparison,
        space: Space,
        same: Callable[[CaseWithFacts, Verdict], bool],
        steps: int,
        seconds: float,
    ) -> None:
        """`same` says whether a variant's failure counts as the one under study."""
        self.comparison, self.space, self.same = comparison, space, same
        self.kernel, self.signature = comparison.kernel, comparison.kernel.signature
        self.breaks = space.breaks.name if space.breaks else None
        self.steps, self.deadline = steps, time.monotonic() + seconds
        self.rng = Random(0)

    def judge(self, specimen: CaseWithFacts) -> Verdict:
        return self.comparison.judge(specimen.case, self.breaks)

    def trial(self, specimen: CaseWithFacts) -> tuple[bool, Verdict]:
        """Whether the variant fails in the same way, and its verdict."""
        if self.steps <= 0 or time.monotonic() > self.deadline:
            raise BudgetExhausted
        try:
            with self.comparison.shortened_timeouts():
                verdict = self.judge(specimen)
        except ReferenceFailed as error:  # cutting a tensor may leave an index that points past it
            verdict = Verdict(refused=str(error))
        self.steps -= (
            1 + max(specimen.facts["work"], 4 * specimen.facts["footprint"], 0) // WORK_A_STEP
        )
        if verdict.failure and verdict.failure.kind == "hang":
            self.steps -= STEPS_A_HANG
        return verdict.failure is not None and self.same(specimen, verdict), verdict

    def specimen(self, facts: Facts, inputs: Tensors) -> CaseWithFacts:
        return CaseWithFacts(self.signature.case(facts, inputs), facts)

    def refilled(self, facts: Facts, recipe: str = "same") -> CaseWithFacts:
        """The case with new data, by the `same` recipe, the `plain` one, or `any`."""
        for knob in map(self.space.knobs.__getitem__, self.space.recipes):
            if recipe != "same":
                value = knob.default if recipe == "plain" else self.rng.choice(knob.values)
                facts = facts | {knob.name: value}
        return self.specimen(facts, self.kernel.strategy.tensors(facts, self.rng.getrandbits(32)))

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
            shape, lengths, kept = spec.shape_at(facts), _lengths(spec, facts), None
            if spec.present(old.facts) and spec.dtype_at(old.facts) == spec.dtype_at(facts):
                firsts = [(starts or {}).get(name, 0) for name in _factors(spec)]
                cut = tuple(slice(a, a + n) for a, n in zip(firsts, lengths, strict=True))
                kept = old.case.inputs[spec.name].reshape(_lengths(spec, old.facts))[cut]
            if kept is not None and tiled:
                kept = kept[
                    np.ix_(*(np.arange(n) % k for n, k in zip(lengths, kept.shape, strict=True)))
                ]
            if kept is not None and kept.shape == lengths:
                inputs[spec.name] = np.ascontiguousarray(kept).reshape(shape)
                continue
            fresh = fresh or self.refilled(facts).case.inputs
            inputs[spec.name] = _overlaid(fresh[spec.name].reshape(lengths), kept).reshape(shape)
        return self.specimen(facts, inputs)

    def depends_on(self, specimen: CaseWithFacts, conditions: Sequence[str]) -> bool:
        """Whether a failure goes away as each of these conditions in turn is made false."""
        for condition in conditions:
            if parse(condition).names <= self.space.sources.keys():
                facts = solve(self.space.narrowed(negation(condition)), specimen.facts, self.rng)
                if facts and self.trial(self.refitted(specimen, facts))[0]:
                    return False
        return bool(conditions)

    def with_gates_opened(self, old: Facts, point: Facts, donor: Facts | None = None) -> Facts:
        """Gives a value to each knob that had no effect before, such as a new dtype's constant."""
        opened = [name for name, gate, _ in self.space.gates if not gate.value(old)]
        opened = [
            name for name, gate, _ in self.space.gates if name in opened and gate.value(point)
        ]
        if opened and donor is None:
            names = sorted({name for _, gate, _ in self.space.gates for name in gate.names})
            pinned = self.space.narrowed(*(f"{name} == {point[name]!r}" for name in names))
            donor = self.kernel.strategy.sample(pinned, self.rng, 2)
        return point | {name: donor[name] for name in opened if donor}


def _factors(spec: Input) -> list[str]:
    """The input's axes, with a product such as `groups * group_channels` split in two."""
    return [factor for axis in spec.shape for factor in str(axis).split(" * ")]


def _lengths(spec: Input, facts: Facts) -> tuple[int, ...]:
    return tuple(parse(factor).value(facts) for factor in _factors(spec))


def _overlaid(array: Array, corner: Array | None) -> Array:
    if corner is not None:
        array = array.copy()
        array[tuple(map(slice, corner.shape))] = corner
    return array
