"""Declares a standard operator, with the knobs that say how its tensors lie in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from kfuzz.core.limits import Rule
from kfuzz.core.views import DENSE, IN_PLACE, VIEWS
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.terms import InputTerm, KnobTerm, Values


def add_nn_kernel(
    name: str,
    *,
    inputs: Mapping[str, InputTerm],
    knobs: Mapping[str, KnobTerm],
    rules: Sequence[str | Rule] = (),
    in_place: bool | str = False,
    **arguments: Any,
) -> None:
    """`in_place` is whether `y` can be the first input too, or a condition under which it can."""
    views = [view for view in VIEWS if in_place or view != IN_PLACE]
    viewed = ("first", "second", "output", "all") if len(inputs) > 1 else ("first", "output", "all")
    if isinstance(in_place, str):
        fits = f"view != {IN_PLACE!r} or ({in_place})"
        rules = [*rules, Rule("output-fits-in-place", fits, enforced=False)]
    options = {
        "view": Values(views, option=True),
        "view_of": Values(viewed, option=True, when=f"view not in {(DENSE, IN_PLACE)}"),
    }
    add_kernel(name, inputs=inputs, knobs={**knobs, **options}, rules=rules, **arguments)
