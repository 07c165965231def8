"""Hypothesis strategies that generate complete, valid cases of a kernel.

Each takes `where`, a condition as for `kfuzz run --where`. Any other keyword fixes a fact's value.
"""

from collections.abc import Mapping
from random import Random
from typing import TYPE_CHECKING, Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.devices.cv18xx.limits import PACKED, chip_limits, kernels_of
from kfuzz.devices.zynq.drivers import DRIVERS
from kfuzz.space.extras import extras_asked_by, parameters_of_other_extras, without_other_extras
from kfuzz.space.regions import Region, nothing_satisfies, region
from kfuzz.space.space import Space
from kfuzz.space.strategy import Strategy
from kfuzz.space.where import read_condition

if TYPE_CHECKING:
    from kfuzz.operators.kernel import Kernel

SOLVER_TRIES = 20


def depthwise_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise` that are legal on the chip and fit in its local memory."""
    return _on_chip("cv18xx.depthwise", chip, where, pins)


def depthwise_same_cases(
    *, chip: str = "cv183x", where: str = "", **pins: Any
) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise_same` whose rows can be spread over the chip's lanes."""
    return _on_chip("cv18xx.depthwise_same", chip, where, {"eu_align": 1} | pins)


def depthwise_same_pad_cases(
    *, chip: str = "cv183x", where: str = "", **pins: Any
) -> SearchStrategy[Case]:
    """Cases of `cv18xx.depthwise_same_pad` whose rows can be spread over the chip's lanes."""
    return _on_chip("cv18xx.depthwise_same_pad", chip, where, {"eu_align": 1} | pins)


def avg_pool_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.avg_pool` that are legal on the chip and fit in its local memory."""
    return _on_chip("cv18xx.avg_pool", chip, where, pins)


def max_pool_cases(*, chip: str = "cv183x", where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of `cv18xx.max_pool` that are legal on the chip and fit in its local memory."""
    return _on_chip("cv18xx.max_pool", chip, where, pins)


def cv18xx_cases(kernel: str, *, chip: str, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of any `cv18xx.*` kernel that are legal on the chip and fit in its local memory."""
    aligned = {"eu_align": 1} if kernel in PACKED else {}
    return _on_chip(kernel, chip, where, aligned | pins)


def nn_cases(kernel: str, *, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of a standard operator, such as `nn.conv2d`."""
    standard = [name for name in _kernels() if name.startswith("nn.")]
    if kernel not in standard:
        raise InvalidArgument(str(unknown("standard operator", kernel, standard)))
    return cases(kernel, where=where, **pins)


def zynq_cases(kernel: str, *, driver: str, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of a `zynq.*` kernel that `zynq-kd`, `zynq-v1` or `zynq-v2` takes."""
    if driver not in DRIVERS:
        raise InvalidArgument(str(unknown("driver", driver, DRIVERS)))
    limits = DRIVERS[driver].limits
    if kernel not in limits:
        raise InvalidArgument(str(unknown(f"kernel of {driver}", kernel, limits)))
    return _within(kernel, limits[kernel], driver, where, pins)


def cases(kernel: str, /, *, where: str = "", **pins: Any) -> SearchStrategy[Case]:
    """Cases of any kernel, whether built in or added with `kfuzz.add_kernel`."""
    if kernel not in _kernels():
        advice = "Import the module that adds a kernel of your own first."
        raise InvalidArgument(f"{unknown('kernel', kernel, _kernels())} {advice}")
    return _within(kernel, _kernels()[kernel].limits, "any target", where, pins)


def _kernels() -> Mapping[str, "Kernel"]:
    # Operators are declared with the strategies of this package, so it cannot import them first.
    from kfuzz.operators.registry import KERNELS

    return KERNELS


def _on_chip(kernel: str, chip: str, where: str, pins: dict[str, Any]) -> SearchStrategy[Case]:
    if chip not in CHIPS:
        raise InvalidArgument(str(unknown("chip", chip, CHIPS)))
    if kernel not in kernels_of(CHIPS[chip]):
        raise InvalidArgument(str(unknown(f"kernel of {chip}", kernel, kernels_of(CHIPS[chip]))))
    return _within(kernel, chip_limits(CHIPS[chip], kernel), chip, where, pins)


def _within(
    name: str, limits: Limits, target: str, where: str, pins: dict[str, Any]
) -> SearchStrategy[Case]:
    kernel = _kernels()[name]
    space = Space(kernel.signature, limits)
    texts = [where, *(f"{fact} == {value}" for fact, value in pins.items())]
    try:
        conditions = [read_condition(text, space) for text in texts if text]
        limits += Limits(extras=extras_asked_by(conditions, space))
        space = Space(kernel.signature, without_other_extras(kernel.signature, limits))
        found = region(space, kernel.strategy, conditions)
        if found is None:
            raise nothing_satisfies(space, conditions, target)
    except UsageError as error:
        raise InvalidArgument(str(error)) from None
    return _cases(found, kernel.strategy)


@st.composite
def _cases(draw: st.DrawFn, within: Region, strategy: Strategy) -> Case:
    seed = draw(st.integers(0, 2**32 - 1))
    point, rng = draw(strategy.knobs(within.space)), Random(seed)
    facts = strategy.sample(within.space, rng, SOLVER_TRIES, starts=[point] * SOLVER_TRIES)
    facts = facts or within.example
    case = within.space.signature.case(facts, strategy.tensors(facts, seed))
    signature, limits = within.space.signature, within.space.limits
    # The options of other targets, such as ONNX's opset, are never drawn and mean nothing here.
    taken = {*signature.argument_names, *limits.options}
    taken -= parameters_of_other_extras(signature, limits.extras)
    params = {name: value for name, value in case.params.items() if name in taken}
    # Without the facts, which would go stale if a test changed the parameters.
    return Case(case.kernel, params, case.inputs)
