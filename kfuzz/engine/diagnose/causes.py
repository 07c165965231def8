"""Separates the conditions that cause a bug from those that may only make it visible.

A wrong stride shows only if there is a second window, so `stride_w > 1 and out_w > 1` may fit its
failures. The first condition is a *cause*. The second is not: another case may fail without it.
"""

from collections.abc import Sequence

from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.scope import earlier_names, on_own_call
from kfuzz.engine.diagnose.study import with_call
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.space.conditions import Condition

ROOM = 4  # an axis length at which most bugs are visible


class Causes:
    def __init__(self, probes: Probes) -> None:
        self.probes, space = probes, probes.space
        self._default_facts = space.facts({})
        self._larger_facts = space.facts(dict.fromkeys(probes.variants.kernel.bins.growable, ROOM))
        self._passes_without: dict[tuple[Trial, Condition], bool | None] = {}

    def is_cause(self, need: Condition) -> bool:
        """Return whether a condition may cause a bug, rather than only make it visible.

        It is not a cause if the default case meets it, or a slightly larger case does.
        """
        if not self.probes.is_on_knobs(need):
            return self.probes.fresh_rate < 0.5
        if earlier_names(need) not in (frozenset(), need.names):  # it compares the two calls
            return not need.is_equality
        need = on_own_call(need)
        if need.remainder is not None and need.remainder.value > 0:  # a tile's tail
            return True
        if need.value(self._default_facts):
            return False
        return need.is_equality or need.remainder is not None or not need.value(self._larger_facts)

    def among(self, needs: Sequence[Condition]) -> list[Condition]:
        return list(filter(self.is_cause, needs))

    def depends_on(self, failure: Trial, needs: Sequence[Condition]) -> bool | None:
        """Return whether a failure passes when any one of these conditions is made false.

        Conditions that cannot be tested are ignored. Return None if none can be tested.
        """
        for need in needs:
            if (failure, need) not in self._passes_without:
                self._passes_without[failure, need] = self._try_without(failure, need)
        outcomes = {self._passes_without[failure, need] for need in needs} - {None}
        return all(outcomes) if outcomes else None

    def _try_without(self, failure: Trial, need: Condition) -> bool | None:
        place, study = 0 if earlier_names(need) else -1, self.probes.study
        if earlier_names(need):
            settled = {name: failure.facts[name] for name in need.names - earlier_names(need)}
            need = on_own_call(need.substituted(settled))
        variant = study.variants.without(failure.calls[place], need)
        if variant is None:
            return None
        verdict = study.run(with_call(failure.calls, place, variant)).verdict
        return None if verdict.refused is not None else verdict.failure is None
