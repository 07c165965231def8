"""Makes variants of a case: the same knobs with new data, or other knobs with the same data."""

import math
from collections.abc import Collection, Iterator, Sequence
from random import Random

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.engine.diagnose.candidates import transposed
from kfuzz.engine.search.wanted_data import with_edits
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import Condition
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

PLAINEST_TRIES = 8


class Variants:
    def __init__(self, kernel: Kernel, space: Space) -> None:
        self.kernel, self.signature, self.space = kernel, kernel.signature, space
        self.rng = Random(0)

    def refilled(self, facts: Facts, recipe: str = "same") -> CaseWithFacts:
        """Return a case with these facts and new data. `recipe` is "same", "plain" or "any"."""
        for knob in map(self.space.knobs.__getitem__, self.space.recipes):
            if recipe != "same":
                values = self.space.allowed[knob.name]
                is_plain = recipe == "plain" and knob.default in values
                value = knob.default if is_plain else self.rng.choice(values)
                facts = facts | {knob.name: value}
        return self.signature.case(
            facts, self.kernel.strategy.tensors(facts, self.rng.getrandbits(32))
        )

    def plainest(self) -> CaseWithFacts:
        """Return the case in the space that is nearest to the defaults."""
        facts = self.kernel.strategy.sample(self.space, self.rng, PLAINEST_TRIES, [{}])
        return self.refilled(facts or self.space.facts({}), "plain")

    def refilled_around(
        self, old: CaseWithFacts, kept: Collection[str], facts: Facts, recipe: str = "same"
    ) -> CaseWithFacts:
        """Return a case with new data, except that the `kept` inputs repeat their old values."""
        case = self.refilled(facts, recipe)
        if not kept:
            return case
        tiled = self.refitted(old, case.facts, tiled=True).inputs
        own = {name: tiled[name] for name in kept if name in tiled}
        return self.signature.case(case.facts, case.inputs | own)

    def refitted(
        self,
        old: CaseWithFacts,
        facts: Facts,
        starts: dict[str, int] | None = None,
        tiled: bool = False,
    ) -> CaseWithFacts:
        """Return a case with these facts that keeps as much of the old data as it can.

        An axis that gets shorter is sliced from the index in `starts`, or from 0. One that gets
        longer repeats its values if `tiled`, so that the values the bug needs are in every window.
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

    def at_extremes(self, case: CaseWithFacts) -> Iterator[CaseWithFacts]:
        """Yield the case with its first input all at the min of its type, then at the max."""
        name, array = next(iter(case.inputs.items()))
        dtype = dtype_of(array)
        for end in (dtype.lowest, dtype.highest) if dtype.is_integer else ():
            yield self.signature.case(case.facts, case.inputs | {name: np.full_like(array, end)})

    def with_one_axis_less(self, case: CaseWithFacts, space: Space) -> Iterator[CaseWithFacts]:
        """Yield the case with each axis of length 1 removed in turn, keeping the data."""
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

    def mirror_image(self, calls: Sequence[CaseWithFacts]) -> CaseWithFacts | None:
        """Return a single call with rows and columns swapped, if that is another valid case."""
        space, case = self.space, calls[-1]
        if len(calls) > 1 or not all(transposed(name) in space.knobs for name in space.knobs):
            return None
        facts = space.facts({name: case.facts[transposed(name)] for name in space.knobs})
        inputs, specs = with_rows_for_columns(case.inputs), self.signature.inputs
        fits = all(array.shape == specs[name].shape_at(facts) for name, array in inputs.items())
        is_other = any(facts[name] != case.facts[name] for name in space.knobs)
        is_valid = is_other and fits and space.admits(facts)
        return self.signature.case(facts, inputs) if is_valid else None

    def without(self, case: CaseWithFacts, condition: Condition) -> CaseWithFacts | None:
        """Return the nearest variant for which a condition is false, if one is found."""
        if self.space.can_evaluate(condition):
            facts = solve(self.space.narrowed(condition.negated), case.facts, self.rng)
            return self.refitted(case, facts, tiled=True) if facts else None
        variant = with_edits(self.signature, case, [condition.negated], self.rng)
        is_edited = any(variant.inputs[name] is not array for name, array in case.inputs.items())
        return variant if is_edited else None

    def with_gates_opened(self, old: Facts, point: Facts) -> Facts:
        """Return the knobs with a value for each one that has just begun to apply.

        For example, a change of dtype may enable a constant that only the new dtype uses.
        """
        gates, knobs, new = self.space.gates, self.space.knobs, self.space.facts(point)
        enabled = [
            name
            for name, gate, _ in gates
            if gate.value(new)
            if not gate.value(old) or knobs[name].default_at(old) != knobs[name].default_at(new)
        ]
        if not enabled:
            return point
        names = sorted({name for _, gate, _ in gates for name in gate.names})
        pinned = self.space.narrowed(*(f"{name} == {new[name]!r}" for name in names))
        drawn = self.kernel.strategy.sample(pinned, Random(0), 2)
        return point | {name: drawn[name] for name in enabled} if drawn else point


def with_rows_for_columns(tensors: Tensors) -> Tensors:
    return {name: a.swapaxes(2, 3).copy() if a.ndim == 4 else a for name, a in tensors.items()}


def _overlaid(array: Array, corner: Array | None) -> Array:
    if corner is not None:
        array = array.copy()
        array[tuple(map(slice, corner.shape))] = corner
    return array
