"""The correct kernel that a standard operator's bugs are planted in: its reference."""

from functools import cache
from typing import Any

from kfuzz.core.limits import Limits, Rule
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.operators.registry import KERNELS
from kfuzz.space.extras import extras_asked_by
from kfuzz.space.regions import region
from kfuzz.space.space import Space
from kfuzz.targets.reference import Reference


@cache
def correct_kernel(name: str, keys: tuple[tuple[str, Any], ...]) -> tuple[Comparison, SearchSpace]:
    """Return the reference and its search space, for a target with these `keys` in kfuzz.toml."""
    kernel, settings = KERNELS[name], dict(keys)
    listed, supports = settings.pop("extras", ()), settings.pop("supports", ())
    tiles = {fact: (size,) for fact, size in settings.pop("tiles", ())}
    memory = settings.pop("memory", None)
    settings = kernel.default_settings | settings
    limits = kernel.configure(settings)
    limits += Limits(rules=tuple(Rule(text, text, enforced=False) for text in supports))
    limits += Limits(tiles=tiles, memory=memory)
    extras = extras_asked_by((), Space(kernel.signature, Limits()), [*listed, *limits.extras])
    comparison = Comparison(kernel, _Declared(limits + Limits(extras=extras), settings))
    valid = region(comparison.space, kernel.strategy, ())
    assert valid is not None
    return comparison, SearchSpace(
        kernel, valid, (), whole=comparison.space, work_budget=comparison.work_budget
    )


class _Declared(Reference):
    def __init__(self, limits: Limits, settings: dict[str, Any]) -> None:
        super().__init__(KERNELS)
        self.declared, self.arithmetic = limits, settings

    def limits(self, kernel: str) -> Limits:
        return self.declared
