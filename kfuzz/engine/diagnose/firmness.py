"""Tells the conditions that surely belong to a fault from those that may only let it show."""

from collections.abc import Sequence

from kfuzz.engine.diagnose.probes import Probes
from kfuzz.space.conditions import Condition

ROOM = 4  # a size that is enough for most faults to show in


class Firmness:
    def __init__(self, probes: Probes) -> None:
        self.probes, self.space = probes, probes.space
        self._plainest = self.space.facts({})
        self._roomy = self.space.facts(dict.fromkeys(probes.trials.kernel.bins.growable, ROOM))

    def is_firm(self, need: Condition) -> bool:
        """A condition that the plainest case meets too may only keep the fault in view: a large
        shift hides any error. So may one that a little more room meets, such as `out_w > 1`."""
        if not self.space.can_evaluate(need):
            return self.probes.fresh_rate < 0.5
        if need.remainder is not None and need.remainder.value > 0:  # a tile's tail
            return True
        if need.value(self._plainest):
            return False
        return need.is_equality or need.remainder is not None or not need.value(self._roomy)

    def features(self, needs: Sequence[Condition]) -> list[str]:
        """Of the knobs that the firm conditions name, those that the case has off their default."""
        firm = filter(self.is_firm, filter(self.space.can_evaluate, needs))
        named = frozenset().union(*map(self.space.support, firm))
        named -= set(self.probes.trials.kernel.bins.growable)
        least = self.probes.shrunk.facts
        raised = (k.name for k in self.probes.knobs if least[k.name] != k.default_at(least))
        return [name for name in raised if name in named]
