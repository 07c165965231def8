"""`add_requantized_kernel`, which declares an int8 operator from its exact sums alone."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.bounds import (
    CLAMP_IN_ORDER,
    IntegerSums,
    facts_of_settings,
    requantization_events,
    requantized,
)
from kfuzz.bounds.settings import REQUANTIZATION_CONVENTIONS, REQUANTIZATION_SETTINGS
from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors
from kfuzz.core.errors import Refusal, UsageError
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.oracle import Expectation
from kfuzz.operators.callbacks import call_user_code
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.event_descriptions import describe_events
from kfuzz.operators.kernel import Bins, Settings
from kfuzz.operators.registry import KERNELS
from kfuzz.operators.terms import InputTerm, KnobTerm, Tensor, Values
from kfuzz.space.space import Space
from kfuzz.space.strategy import Strategy
from kfuzz.strategies.declared import RECIPES
from kfuzz.strategies.fitting import draws_extremes, fit_bias_and_scales
from kfuzz.strategies.formats import draw_output_range
from kfuzz.strategies.proposal import Proposal

_INPUTS = ("bias", "multiplier", "shift")
_KNOBS: dict[str, KnobTerm] = {
    "output_zero_point": range(-128, 128),
    "act_min": Values(range(-128, 128), default=-128),
    "act_max": Values(range(-128, 128), default=127),
}
_OUTPUT_BINS = ("output_zero_point < 0", "output_zero_point > 0", "act_min > -128", "act_max < 127")
_SUPPLIED = ("error", "oracle", "settings", "configure", "conventions")


def add_requantized_kernel(
    name: str,
    sums: Callable[..., Any],
    *,
    inputs: Mapping[str, InputTerm],
    knobs: Mapping[str, KnobTerm],
    channels: str | int = 1,
    axis: int = -1,
    bias: bool = False,
    optional: Collection[str] = (),
    rules: Sequence[str | Rule] = (),
    recipes: Sequence[str] = RECIPES,
    **arguments: Any,
) -> None:
    """Declare an operator whose int32 sums are requantised to int8, like those of `nn.conv2d`.

    `sums(**inputs, **params)` returns the exact sums. Its integer inputs arrive as int64.

    The operator gains the inputs `multiplier` and `shift`, with a value for each of the `channels`
    along the output's `axis`, or one for all. With `bias`, it gains an optional bias of that shape.
    It also gains the parameters `output_zero_point`, `act_min` and `act_max`, and the settings
    `rounding` and `extremes`. kfuzz fits the new inputs to the sums, so that few outputs saturate.
    The other arguments are those of `add_kernel`.
    """
    if clashes := [key for key in _SUPPLIED if key in arguments]:
        raise UsageError(
            f"add_requantized_kernel({name!r}): supplies {clashes[0]} itself, so leave it out"
        )
    if clashes := [key for key in (*_INPUTS, *_KNOBS) if key in inputs or key in knobs]:
        raise UsageError(
            f"add_requantized_kernel({name!r}): declares {clashes[0]} itself, so rename yours"
        )
    step = _Requantized(name, sums, axis)
    arguments.setdefault("summary", (sums.__doc__ or "your own").strip().partition("\n")[0])
    per_channel = dict.fromkeys(_INPUTS if bias else _INPUTS[1:], Tensor("int32", (channels,)))
    add_kernel(
        name,
        inputs={**inputs, **per_channel},
        knobs={**knobs, **_KNOBS},
        optional=[*_listed(optional), "bias"] if bias else optional,
        rules=[*_listed(rules), CLAMP_IN_ORDER],
        recipes=tuple(dict.fromkeys((*recipes, "ties", "specials"))),
        oracle=step.oracle,
        settings=REQUANTIZATION_SETTINGS,
        configure=lambda settings: Limits(facts=facts_of_settings(settings)),
        conventions=REQUANTIZATION_CONVENTIONS,
        **arguments,
    )
    kernel = KERNELS[name]
    strategy = replace(
        kernel.strategy,
        knobs=partial(_with_output_range, kernel.strategy),
        fill=partial(step.fill, kernel.strategy),
    )
    KERNELS[name] = replace(kernel, strategy=strategy, bins=_bins(kernel.bins, channels, bias))


def _listed(given: Collection[Any]) -> list[Any]:
    return [given] if isinstance(given, str) else list(given)


def _with_output_range(plain: Strategy, space: Space) -> SearchStrategy[Facts]:
    return _drawn(plain.knobs(space), space)


@st.composite
def _drawn(draw: st.DrawFn, knobs: SearchStrategy[Facts], space: Space) -> Facts:
    proposal = Proposal(draw, space)
    proposal.point |= draw(knobs)
    draw_output_range(proposal)
    return proposal.point


def _bins(plain: Bins, channels: str | int, bias: bool) -> Bins:
    """Add requantisation bins, in place of default clamp bins in which every output saturates."""
    groups = {name: group for name, group in plain.groups.items() if name not in _KNOBS}
    likely = requantization_events("True", str(channels), "has_bias" if bias else "False")
    return replace(
        plain,
        groups={**groups, "requantisation": _OUTPUT_BINS},
        crosses=[cross for cross in plain.crosses if _KNOBS.keys().isdisjoint(cross)],
        events={**plain.events, **likely},
        descriptions={**describe_events(likely), **plain.descriptions},
    )


@dataclass(frozen=True)
class _Requantized:
    name: str
    sums: Callable[..., Any]
    axis: int

    def oracle(self, case: CaseWithFacts, settings: Settings) -> Expectation:
        sums = self._sums(case)
        exact = IntegerSums(sums, self.axis, int(np.abs(sums).max()))
        return requantized(case, exact, settings)

    def fill(self, plain: Strategy, facts: Facts, seed: int) -> Tensors:
        tensors, signature = plain.fill(facts, seed), KERNELS[self.name].signature
        rng = np.random.default_rng(seed)
        if not signature.admits(facts):  # it breaks a rule on purpose, and so has no sums
            return tensors
        try:
            sums = self._sums(signature.case(facts, tensors))
        except Refusal:
            return tensors
        rows = np.moveaxis(sums, self.axis, 0).reshape(len(tensors["multiplier"]), -1)
        chosen = fit_bias_and_scales(facts, rng, rows, draws_extremes(facts, rng))
        return tensors | {n: array.astype(np.int32) for n, array in chosen.items() if n in tensors}

    def _sums(self, case: CaseWithFacts) -> Array:
        signature, what = KERNELS[self.name].signature, f"the sums of {self.name}"
        inputs = {
            name: array.astype(np.int64 if array.dtype.kind in "iu" else array.dtype)
            for name, array in case.inputs.items()
        }
        given = dict.fromkeys(signature.inputs) | inputs | signature.arguments(case)
        own = {name: value for name, value in given.items() if name not in (*_INPUTS, *_KNOBS)}
        sums, count = (
            np.asarray(call_user_code(what, self.sums, **own)),
            len(case.inputs["multiplier"]),
        )
        has_axis = -sums.ndim <= self.axis < sums.ndim
        if sums.dtype.kind not in "iu" or not has_axis or count not in (1, sums.shape[self.axis]):
            raise UsageError(
                f"{what} are {sums.dtype}{list(sums.shape)}, but must be integers, with the "
                f"{count} channels along axis {self.axis}"
            )
        return sums.astype(np.int64)
