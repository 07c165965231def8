"""Draws the knobs and fills the tensors of any declared kernel, from its signature alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Array, Facts
from kfuzz.core.dtypes import DType
from kfuzz.core.errors import UsageError, unknown
from kfuzz.space.knobs import KnobList
from kfuzz.space.reading import read_list
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.strategies.choices import BOLDNESS, amount
from kfuzz.strategies.data import Rng, Shape, choose, integers, nonzero, positions
from kfuzz.strategies.proposal import Proposal

RECIPES = ("uniform", "small", "position", "extremes")
SMALL_LENGTHS = (1, 1, 2, 2, 3, 4, 5, 7)


def default_knobs(space: Space) -> SearchStrategy[Facts]:
    return _knobs(space, None)


def completing(own: SearchStrategy[Mapping[str, Any]], space: Space) -> SearchStrategy[Facts]:
    """A user's strategy, with each knob that it leaves out drawn as by default."""
    return _knobs(space, own)


@st.composite
def _knobs(draw: st.DrawFn, space: Space, own: SearchStrategy[Mapping[str, Any]] | None) -> Facts:
    signature, case = space.signature, Proposal(draw, space)
    given = {} if own is None else _read(signature, draw(own))
    case.point |= given
    listed = {item for each in signature.lists.values() for item in each.items}
    lengths = sorted(signature.axes - listed - given.keys())
    long = case.long_axis(lengths, 10) if lengths else None
    boldness = case.pick(BOLDNESS)
    for name, knob in signature.knobs.items():
        if name in given or not knob.has_effect(case.point):
            continue
        values = space.allowed[name]
        if name == long:
            case.set(name, case.long_length(name))
        elif name in lengths and not long and case.chance(math.ceil(60 / len(lengths))):
            case.set(name, case.around_tile(name))
        elif name in signature.axes:
            case.set(name, case.pick(SMALL_LENGTHS))
        elif knob.axis_of:
            case.set(name, case.below(case[signature.lists[knob.axis_of].length]))
        elif (
            knob.is_quantity and knob.values[0] == knob.default and not _is_length(signature, name)
        ):
            case.set(name, amount(draw, values, boldness))
        else:
            case.set_any(name)
    for each in signature.lists.values():
        if each.axes_of and each.items[0] not in given:
            _draw_axis_numbers(case, each)
    return case.point


def _is_length(signature: Signature, knob: str) -> bool:
    return any(each.length == knob for each in signature.lists.values())


def _draw_axis_numbers(case: Proposal, numbers: KnobList) -> None:
    """A permutation of a shape's axes, or else some of them in rising order."""
    rank = case[case.space.signature.lists[str(numbers.axes_of)].length]
    order = case.draw(st.permutations(range(rank)))
    if not numbers.follows:
        order = sorted(order[: case.between(1, rank)])
    case.point |= numbers.holding(order)


def _read(signature: Signature, example: object) -> Facts:
    """The knobs that an example of the user's strategy sets."""
    if not isinstance(example, Mapping):
        raise UsageError(f"must give a dict of knobs, but gave {repr(example)[:80]}")
    point: Facts = {}
    for name, value in example.items():
        if name in signature.knobs:
            point[name] = signature.knobs[name].checked(value, name)
        elif name in signature.lists:
            each = signature.lists[name]
            point |= {item: signature.defaults[item] for item in each.items}
            point |= read_list(signature, each, value, point, name)
        else:
            raise unknown("knob", str(name), [*signature.knobs, *signature.lists])
    return point


def default_values(rng: Rng, dtype: DType, shape: Shape, recipe: str, has_bound: bool) -> Array:
    """`has_bound` says that the oracle admits rounding errors."""
    if recipe == "position":
        return positions(shape, 100)
    if recipe == "small":
        return integers(rng, shape, -3 if dtype.is_signed else 0, 3)
    if not dtype.is_integer:
        # Without a bound, only whole numbers will do, whose sums are the same in any order.
        return np.asarray(rng.standard_normal(shape)) if has_bound else nonzero(rng, shape, 8)
    low, high = int(dtype.lowest), int(dtype.highest)
    if recipe == "extremes":
        return choose(rng, shape, np.array([low, low + 1, 0, high - 1, high], dtype.numpy))
    return np.asarray(rng.integers(low, high, shape, dtype.numpy, endpoint=True))
