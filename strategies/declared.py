"""Draws the knobs and fills the tensors of any declared kernel, from its signature alone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Array, Facts
from kfuzz.core.dtypes import DType
from kfuzz.core.errors import UsageError, unknown
from kfuzz.space.knobs import Knob, KnobList
from kfuzz.space.reading import read_list
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.strategies.choices import OFF_DEFAULT_PERCENTS, amount
from kfuzz.strategies.data import Rng, Shape, choose, integers, nonzero, positions
from kfuzz.strategies.proposal import Proposal

RECIPES = ("uniform", "small", "position", "extremes")
SMALL_PLACES = (0, 0, 1, 1, 2, 3, 4, 6)  # indices into a length's allowed values


def default_knobs(space: Space) -> SearchStrategy[Facts]:
    return _knobs(space, None)


def completing(own: SearchStrategy[Mapping[str, Any]], space: Space) -> SearchStrategy[Facts]:
    """Extend a user's strategy, so that the knobs it leaves out are drawn in the default way."""
    return _knobs(space, own)


@st.composite
def _knobs(draw: st.DrawFn, space: Space, own: SearchStrategy[Mapping[str, Any]] | None) -> Facts:
    signature, proposal = space.signature, Proposal(draw, space)
    given = {} if own is None else _read(signature, draw(own))
    proposal.point |= given
    off_default = proposal.pick(OFF_DEFAULT_PERCENTS)
    for name, knob in signature.knobs.items():
        if name not in given and name not in signature.axes and knob.has_effect(proposal.point):
            _draw_knob(proposal, knob, off_default)
    # The rank is known only now, and with it the axes that exist.
    axes = (signature.knobs[name] for name in sorted(signature.axes - given.keys()))
    _draw_lengths(proposal, [knob.name for knob in axes if knob.has_effect(proposal.point)])
    for name, knob in signature.knobs.items():
        if name not in given and knob.when and not knob.when.names.isdisjoint(signature.axes):
            _draw_knob(proposal, knob, off_default)  # whether it applies depends on a length
    for knob_list in signature.lists.values():
        if knob_list.axes_of and knob_list.items[0] not in given:
            _draw_axis_numbers(proposal, knob_list)
    return proposal.point


def _draw_knob(proposal: Proposal, knob: Knob, off_default: int) -> None:
    signature = proposal.space.signature
    counts_up = knob.is_quantity and knob.values[0] == knob.default
    if knob.axis_of:
        proposal.set(knob.name, proposal.below(proposal[signature.lists[knob.axis_of].length]))
    elif counts_up and not _is_length(signature, knob.name):
        proposal.set(
            knob.name, amount(proposal.draw, proposal.space.allowed[knob.name], off_default)
        )
    else:
        proposal.set_any(knob.name)


def _draw_lengths(proposal: Proposal, names: Sequence[str]) -> None:
    """Draw axis lengths. Most are small, but some lie at a tile edge, or a single one is long."""
    long = proposal.long_axis(names, 10) if names else None
    for name in names:
        values = proposal.space.allowed[name]
        if name == long:
            proposal.set(name, proposal.long_length(name))
        elif not long and proposal.chance(math.ceil(60 / len(names))):
            proposal.set(name, proposal.around_tile(name))
        else:
            proposal.set(name, values[min(proposal.pick(SMALL_PLACES), len(values) - 1)])


def _is_length(signature: Signature, knob: str) -> bool:
    return any(knob_list.length == knob for knob_list in signature.lists.values())


def _draw_axis_numbers(proposal: Proposal, numbers: KnobList) -> None:
    """Draw a permutation of a shape's axes, or a sorted subset of them."""
    rank = proposal[proposal.space.signature.lists[str(numbers.axes_of)].length]
    order = proposal.draw(st.permutations(range(rank)))
    if not numbers.follows:
        order = sorted(order[: proposal.between(1, rank)])
    proposal.point |= numbers.holding(order)


def _read(signature: Signature, example: object) -> Facts:
    """Validate an example from the user's strategy, and return the knobs that it sets."""
    if not isinstance(example, Mapping):
        raise UsageError(f"must give a dict of knobs, but gave {repr(example)[:80]}")
    point: Facts = {}
    for name, value in example.items():
        if name in signature.knobs:
            point[name] = signature.knobs[name].checked(value, name)
        elif name in signature.lists:
            knob_list = signature.lists[name]
            point |= {item: signature.defaults[item] for item in knob_list.items}
            point |= read_list(signature, knob_list, value, point, name)
        else:
            raise unknown("knob", str(name), [*signature.knobs, *signature.lists])
    return point


def default_values(rng: Rng, dtype: DType, shape: Shape, recipe: str, has_bound: bool) -> Array:
    """Generate an input tensor by `recipe`. `has_bound` means the oracle allows rounding error."""
    if recipe == "position":
        return positions(shape, 100)
    if recipe == "small":
        return integers(rng, shape, -3 if dtype.is_signed else 0, 3)
    if not dtype.is_integer:
        # An exact comparison needs small integers, whose sum is the same in any order.
        return np.asarray(rng.standard_normal(shape)) if has_bound else nonzero(rng, shape, 8)
    low, high = int(dtype.lowest), int(dtype.highest)
    if recipe == "extremes":
        return choose(rng, shape, np.array([low, low + 1, 0, high - 1, high], dtype.numpy))
    return np.asarray(rng.integers(low, high, shape, dtype.numpy, endpoint=True))
