"""The bins and events that the reductions and argmax share."""

import numpy as np

from kfuzz.bounds import FORMATS, float_events
from kfuzz.operators.nn.shared.variable_rank import SPECIAL_EVENTS
from kfuzz.toolkit import Array, Groups

KEEP_GROUP: Groups = {"keep": ["keep_dims", "not keep_dims"]}
REDUCTION_CROSSES = [("tails", "dtype"), ("inner", "dtype"), ("inner", "tails"), ("keep", "rank")]
MAXIMUM_EVENTS = {
    **SPECIAL_EVENTS,
    "negative_maximum": "data == 'negative'",
    "tied_maximum": "data == 'ties' and terms > 3",
}


def maximum_events(x: Array, axes: tuple[int, ...]) -> dict[str, bool]:
    values = x.astype(np.float64)
    top = values.max(axis=axes, keepdims=True)
    return (float_events(x) if x.dtype.name in FORMATS else {}) | {
        "negative_maximum": bool((top < 0).any()),
        "tied_maximum": bool(((values == top).sum(axis=axes) > 1).any()),
    }
