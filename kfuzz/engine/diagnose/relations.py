"""Tells a relation between two knobs from two faults that need one of those knobs each."""

from kfuzz.engine.diagnose.probes import Probes
from kfuzz.space.conditions import Condition, parse


class Relations:
    def __init__(self, probes: Probes) -> None:
        self.probes = probes
        self._fails_without: dict[Condition, bool] = {}

    def is_false(self, need: Condition) -> bool:
        """Whether it relates two knobs, but the case fails without it once both are above 1.

        `batch * width > 5` takes in most failures of `batch > 1 or width > 5`, so it fits well.
        So does `batch != stride_w` for `batch > 1 or stride_w > 1`.
        """
        if not self._may_stand_for_two(need):
            return False
        if need not in self._fails_without:
            probes, names = self.probes, sorted(need.names)
            least = probes.shrunk.facts | dict.fromkeys(names, 2)
            without = [need.negated, *(parse(f"{name} > 1") for name in names)]
            self._fails_without[need] = bool(probes.probe(without, redrawn=0, near=least))
        return self._fails_without[need]

    def _may_stand_for_two(self, need: Condition) -> bool:
        names = sorted(need.names)
        if len(names) != 2:
            return False
        for a, b in (names, names[::-1]):
            if need == parse(f"{a} != {b}"):
                return True
            if len(need.numbers) == 1 and need == parse(f"{a} * {b} > {need.numbers[0]:.0f}"):
                return True
        return False
