"""The shrink pass that simplifies a failing case's values, once its knobs are shrunk.

Values depend on each other: a bias shows only at a suitable scale. Lowering them one at a time
therefore gets stuck near the original random data. So the pass first tries whole sets of simple
values, in a fixed order, and continues from the first that fails. That also makes every seed give
the same result.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain, combinations
from typing import Any

import numpy as np

from kfuzz.core import tensors
from kfuzz.core.case import Array, CaseWithFacts, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.generators import seeded
from kfuzz.core.oracle import bits
from kfuzz.engine.diagnose.shrink_domains import simplify_within
from kfuzz.engine.diagnose.shrinker import Shrinker
from kfuzz.space.large_inputs import redrawn

MAX_SIMPLIFIED_SINGLY = 48  # the max number of values in one tensor that are simplified one by one
MAX_PATTERNED = 2  # inputs that hold a pattern at once, while the others are blank
RAMP = 100  # a ramp restarts after this value, which fits in int8
SEEDED_FILLS = 16
MAX_EDITED = 2**14  # elements. Edited values are stored in full, and more would make a large file


def simplify_values(shrinker: Shrinker) -> None:
    _ValueShrinker(shrinker).run(shrinker.kept)


class _ValueShrinker:
    def __init__(self, shrinker: Shrinker) -> None:
        self.shrinker, self.facts, self.inputs = shrinker, shrinker.facts, shrinker.case.inputs
        self.blanks = dict.fromkeys(self.inputs, 0.0)  # the simplest value of each input

    def run(self, kept: Sequence[str]) -> None:
        """Simplify every input. `kept` names those whose values the failure is known to need."""
        for name in self.inputs:
            self.blanks[name] = self._blank(name)
        is_small = all(array.size <= tensors.BULKY for array in self.inputs.values())
        if is_small and not self._start_again(()) and len(kept) == 1:
            self._simplify(kept[0])
            self._start_again(kept)
        self._simplify_all()

    def _start_again(self, kept: Collection[str]) -> bool:
        return any(map(self._attempt, chain(self._plain_starts(kept), self._seeded_starts(kept))))

    def _blank(self, name: str) -> float:
        """Return an input's simplest value: 0, unless that is refused, as a multiplier of 0 is."""
        array = self.inputs[name]
        sizes = np.abs(_numbers(array))
        min_magnitude = max(sizes[np.isfinite(sizes)].min(initial=2**62), 1)
        for value in (0, 1, 2 ** (int(min_magnitude).bit_length() - 1)):
            case = self._case(self.inputs | {name: _filled(array, value)})
            if not self.shrinker.is_refused(case):
                return value
        return 0

    def _plain_starts(self, kept: Collection[str]) -> Iterator[Tensors]:
        free = [name for name in self.inputs if name not in kept]
        blank = self.inputs | {name: _filled(self.inputs[name], self.blanks[name]) for name in free}
        yield blank
        zeroed = [name for name in free if self.blanks[name] == 0]
        for count in range(1, MAX_PATTERNED + 1):
            for names in combinations(zeroed, count):
                ramps = {name: 1 + np.arange(blank[name].size) % RAMP for name in names}
                yield blank | {name: _filled(blank[name], 1) for name in names}
                if any(len(ramp) > 1 for ramp in ramps.values()):
                    yield blank | {name: _filled(blank[name], ramps[name]) for name in names}
                yield blank | {
                    n: _filled(blank[n], -ramps[n] if n == names[0] else 2) for n in names
                }

    def _seeded_starts(self, kept: Collection[str]) -> Iterator[Tensors]:
        space, own = self.shrinker.space, {name: self.inputs[name] for name in kept}
        for seed in range(SEEDED_FILLS):
            allowed = {name: space.allowed[name] for name in space.recipes}
            recipes = {name: values[seed % len(values)] for name, values in allowed.items()}
            yield self.shrinker.variants.kernel.strategy.tensors(self.facts | recipes, seed) | own

    def _simplify_all(self) -> None:
        while True:
            before = self.inputs
            for name in self.inputs:
                self._simplify(name)
            if self.inputs is before:
                return

    def _simplify(self, name: str) -> None:
        array = self.inputs[name]
        if domain := self.shrinker.signature.domains.get(name):
            simplify_within(domain, self.facts, array, partial(self._replace, name))
            return
        if array.size > tensors.BULKY:
            plain = seeded(array.dtype, array.shape, tensors.PLAIN_SEED)
            if tensors.is_plain(array) or self._replace(name, plain):
                return
        if array.size > MAX_EDITED and (
            tensors.is_compact(array) or self._replace(name, redrawn(array, seed=0))
        ):
            return
        self._blank_runs(name)
        places = self._not_blank(name)
        if not self._set(name, places, 1) and len(places) <= MAX_SIMPLIFIED_SINGLY:
            for place in places:
                self._lower(name, place)

    def _not_blank(self, name: str) -> Array:
        array = self.inputs[name]
        return np.flatnonzero(bits(array) != bits(_filled(array, self.blanks[name])))

    def _blank_runs(self, name: str) -> None:
        """Try the simplest value in the whole tensor, then in each half, and so on."""
        runs, blank = [self._not_blank(name)], self.blanks[name]
        while 0 < len(runs) <= MAX_SIMPLIFIED_SINGLY:
            needed = [run for run in runs if len(run) and not self._set(name, run, blank)]
            runs = [half for run in needed if len(run) > 1 for half in np.array_split(run, 2)]

    def _lower(self, name: str, place: int) -> None:
        """Set one element to 1, -1 or 2 if that fails, or else bisect toward its blank value."""
        value, dtype = _numbers(self.inputs[name])[place], dtype_of(self.inputs[name])
        for plain in (1, -1, 2) if dtype.is_signed else (1, 2):
            if value == plain or self._set(name, place, plain):
                return
        if not np.isfinite(value) or abs(value) < 1:
            return
        if not value.is_integer() and not self._set(name, place, value := np.trunc(value)):
            return
        if 0 < -value <= dtype.highest and self._set(name, place, -value):
            value = -value
        sign, passes, fails = np.sign(value), int(self.blanks[name]), int(abs(value))
        while fails - passes > 1 and (dtype.is_integer or fails <= 2**24 or fails > 2 * passes):
            # Halve the exponent first, and then the distance.
            exponent = (passes.bit_length() + fails.bit_length() - 1) // 2
            middle = 2**exponent if passes < 2**exponent < fails else (passes + fails) // 2
            if self._set(name, place, sign * middle):
                fails = middle
            else:
                passes = middle

    def _set(self, name: str, places: Any, value: float) -> bool:
        array = self.inputs[name].copy()
        array.reshape(-1)[places] = value
        return self._replace(name, array)

    def _replace(self, name: str, array: Array) -> bool:
        is_new = array.tobytes() != self.inputs[name].tobytes()
        return is_new and self._attempt(self.inputs | {name: array})

    def _attempt(self, inputs: Tensors) -> bool:
        case = self._case(inputs)
        failed = self.shrinker.attempt(case)
        if failed:
            self.inputs = case.inputs
        return failed

    def _case(self, inputs: Tensors) -> CaseWithFacts:
        return self.shrinker.signature.case(self.facts, inputs)


@np.errstate(invalid="ignore")
def _numbers(array: Array) -> Array:
    return array.astype(np.float64).reshape(-1)


@np.errstate(over="ignore")
def _filled(like: Array, values: Any) -> Array:
    return np.broadcast_to(values, like.size).astype(like.dtype).reshape(like.shape)
