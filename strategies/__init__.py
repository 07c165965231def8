"""Hypothesis strategies of valid cases, for your own `@given` tests.

    @given(depthwise_cases(chip="cv181x", dtype="int8", where="stride_h <= 2"))
    def test_depthwise(case):
        y = my_depthwise(**case.inputs, **case.params)

Every strategy takes `where`, a condition as for `kfuzz run --where`, and pins any fact by keyword.
"""

from typing import Any

from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.space.draw import Strategy
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.where import condition, nothing_satisfies, region
from kfuzz.specs import cv18xx as specs
from kfuzz.specs.chips import CHIPS
from kfuzz.specs.nn import SIGNATURES as NN_SIGNATURES
from kfuzz.specs.zynq import SIGNATURES as ZYNQ_SIGNATURES
from kfuzz.specs.zynq_drivers import DRIVERS
from kfuzz.strategies import cv18xx, nn, plans, zynq

__all__ = [
    "avg_pool_cases",
    "depthwise_cases",
    "depthwise_same_cases",
    "depthwise_same_pad_cases",
    "max_pool_cases",
    "nn_cases",
    "zynq_cases",
]


def depthwise_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise` that are legal on the chip and fit in its local memory."""
    return _on_chip(specs.DEPTHWISE, cv18xx.PLAIN, chip, where, pins)


def depthwise_same_cases(
    *, chip: str = "cv183x", where: str = "", **pins: Any
) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise_same` that the packing accepts on the chip."""
    return _on_chip(specs.DEPTHWISE_SAME, cv18xx.SAME, chip, where, {"eu_align": 1} | pins)


def depthwise_same_pad_cases(
    *, chip: str = "cv183x", where: str = "", **pins: Any
) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise_same_pad` that the packing accepts on the chip."""
    return _on_chip(specs.DEPTHWISE_SAME_PAD, cv18xx.SAME_PAD, chip, where, {"eu_align": 1} | pins)


def avg_pool_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.avg_pool` that are legal on the chip and fit in its local memory."""
    return _on_chip(specs.AVG_POOL, cv18xx.PLAIN, chip, where, pins)


def max_pool_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.max_pool` that are legal on the chip and fit in its local memory."""
    return _on_chip(specs.MAX_POOL, cv18xx.PLAIN, chip, where, pins)


def nn_cases(kernel: str, *, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of a standard operator, such as `nn.conv2d`."""
    if kernel not in NN_SIGNATURES:
        raise InvalidArgument(str(unknown("standard operator", kernel, NN_SIGNATURES)))
    return _cases(Space(NN_SIGNATURES[kernel], Limits()), nn.STRATEGY, "any target", where, pins)


def zynq_cases(kernel: str, *, driver: str, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of a `zynq.*` kernel that `zynq-kd`, `zynq-v1` or `zynq-v2` takes."""
    if driver not in DRIVERS:
        raise InvalidArgument(str(unknown("driver", driver, DRIVERS)))
    limits = DRIVERS[driver].limits
    if kernel not in limits:
        raise InvalidArgument(str(unknown(f"kernel of {driver}", kernel, limits)))
    space = Space(ZYNQ_SIGNATURES[kernel], limits[kernel])
    return _cases(space, zynq.STRATEGIES[kernel], driver, where, pins)


def _on_chip(
    signature: Signature, strategy: Strategy, chip: str, where: str, pins: dict[str, Any]
) -> SearchStrategy[Case]:
    if chip not in CHIPS:
        raise InvalidArgument(str(unknown("chip", chip, CHIPS)))
    space = Space(signature, specs.limits(CHIPS[chip], signature.name))
    return _cases(space, strategy, chip, where, pins)


def _cases(
    space: Space, strategy: Strategy, target: str, where: str, pins: dict[str, Any]
) -> SearchStrategy[Case]:
    texts = [where, *(f"{name} == {value}" for name, value in pins.items())]
    try:
        conditions = [condition(text, space) for text in texts if text]
        found = region(space, strategy, conditions)
        if found is None:
            raise nothing_satisfies(space, conditions, target)
    except UsageError as error:
        raise InvalidArgument(str(error)) from None
    return plans.cases(found, strategy)
