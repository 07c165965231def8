"""Coverage bins of the Zynq kernels."""

from collections.abc import Collection, Mapping

from kfuzz.operators.event_descriptions import describe_events
from kfuzz.operators.kernel import Bins
from kfuzz.operators.window_bins import WINDOW_CROSSES, window_bins, window_relations
from kfuzz.strategies.images import TWO_PADS

_GROUPS = {
    "channels": ("channels == 1", "1 < channels < 16", "channels >= 16"),
    "plane": ("height == width == 1", "height == 1 < width", "width == 1 < height"),
    "filters": ("filters == 1", "1 < filters < 16", "filters >= 16"),
    "groups": ("groups == 1", "groups == 2", "groups > 2"),
    "group": ("groups > 1 and group_filters == 1", "groups > 1 and group_filters > 1"),
    "multiplier": ("multiplier == 1", "multiplier > 1"),
    "bias": ("has_bias", "not has_bias"),
    "relu": ("relu", "not relu"),
    "fold": ("has_scale", "has_bn", "not has_scale and not has_bn"),
    "coefficients": (
        "const0 == const1 == 1",
        "const0 == 1 and const1 != 1",
        "const0 != 1 and const1 == 1",
        "const0 != 1 and const1 != 1 and const0 != const1",
        "const0 == 0",
        "const1 == 0",
        "const0 * const1 < 0",
    ),
    "depth": ("depth > 256", "depth > 2048"),
    "output size": ("out_h * out_w < height * width", "out_h * out_w > height * width"),
    "mode": ("mode == 'max'", "mode == 'avg'"),
    "from": ("dtype == 'float16'", "dtype == 'float32'"),
    "to": ("out_dtype == 'float16'", "out_dtype == 'float32'"),
    "parts": ("parts == 1", "parts == 2", "parts > 2"),
    "first part": ("part0 == 1", "part0 % 16 == 0", "part0 > 16 and part0 % 16 != 0"),
}
_CROSSES = (
    ("bias", "relu", "fold"),
    ("channels", "plane"),
    ("coefficients", "relu"),
    ("groups", "input rows"),
    ("mode", "pads (h)"),
    ("mode", "pads (w)"),
    ("mode", "area"),
    ("from", "to", "input rows"),
    ("parts", "input rows"),
    ("packs", "output rows"),
    ("line buffer", "output size"),
    ("channel split", "relu"),
    ("channel split", "plane"),
    ("capacity", "output rows"),
)
RESULT_EVENTS = {
    "compared_exactly": "data == 'sparse'",
    "negative_result": "data == 'uniform'",
    "subnormal_result": "data == 'extremes'",
    "zero_result": "data == 'zeros'",
}
SUM_EVENTS = RESULT_EVENTS | {"overflows": "data == 'extremes'"}
WEIGHT_EVENTS = SUM_EVENTS | dict.fromkeys(("zero_filter", "zero_weights"), "data == 'zeros'")


def zynq_bins(knobs: Collection[str], events: Mapping[str, str]) -> Bins:
    return Bins(
        groups={**window_bins(TWO_PADS, knobs), **_GROUPS},
        crosses=WINDOW_CROSSES + _CROSSES,
        events=events,
        descriptions=describe_events(events),
        relations=window_relations(TWO_PADS, knobs),
        growable=("height", "width"),
        shared=True,
    )
