"""The knobs that say how an operator's tensors lie in memory."""

from kfuzz.core.limits import Rule
from kfuzz.core.views import DENSE, IN_PLACE, VIEWS
from kfuzz.operators.terms import Values


def view_knobs(*, several_inputs: bool = False, in_place: bool = False) -> dict[str, Values]:
    """Return the knobs `view` and `view_of`, which test an operator on non-contiguous tensors.

    They vary only for a target that lists `views`. With `several_inputs`, the second input may be a
    view on its own. With `in_place`, the output may share the memory of the first input.
    """
    views = [view for view in VIEWS if in_place or view != IN_PLACE]
    viewed = ("first", "second", "output", "all") if several_inputs else ("first", "output", "all")
    return {
        "view": Values(views, option=True),
        "view_of": Values(viewed, option=True, when=f"view not in {(DENSE, IN_PLACE)}"),
    }


def in_place_only_if(condition: str) -> Rule:
    """Return the rule that the view `in_place` is drawn only where this condition holds."""
    return Rule("output-fits-in-place", f"view != {IN_PLACE!r} or ({condition})", enforced=False)
