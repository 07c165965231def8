"""Tells a limit on the product of two sizes from a limit on each of them."""

from kfuzz.engine.diagnose.probes import Probes
from kfuzz.space.conditions import Condition, parse


class Products:
    def __init__(self, probes: Probes) -> None:
        self.probes = probes
        self._fails_below: dict[Condition, bool] = {}

    def is_false(self, need: Condition) -> bool:
        """Whether it limits a product, but the case fails below that limit with both sizes above 1.

        `batch * width > 5` takes in most failures of `batch > 1 or width > 5`, so it fits well.
        """
        probes, sizes = self.probes, sorted(need.names)
        if len(sizes) != 2 or len(need.numbers) != 1:
            return False
        if need not in (
            parse(f"{a} * {b} > {need.numbers[0]:.0f}") for a, b in (sizes, sizes[::-1])
        ):
            return False
        if need not in self._fails_below:
            least = probes.shrunk.facts | dict.fromkeys(sizes, 2)
            below = [need.negated, *(parse(f"{name} > 1") for name in sizes)]
            self._fails_below[need] = bool(probes.probe(below, redrawn=0, near=least))
        return self._fails_below[need]
