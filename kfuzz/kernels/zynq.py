"""The Zynq kernels: each oracle, paired with its strategy and its bins."""

from collections.abc import Callable
from functools import partial

from kfuzz.core.case import Case
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expectation
from kfuzz.core.target import Target
from kfuzz.kernels import zynq_oracle as oracle
from kfuzz.kernels.window_bins import WINDOW_CROSSES, window_groups, window_relations
from kfuzz.operators.kernel import CoveragePlan, Kernel
from kfuzz.space.signature import Signature
from kfuzz.specs import zynq as specs
from kfuzz.specs import zynq_drivers as drivers
from kfuzz.specs.window import TWO_PADS
from kfuzz.strategies.zynq import STRATEGIES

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
_RESULT_EVENTS = {
    "compared_exactly": "data == 'sparse'",
    "negative_result": "data == 'uniform'",
    "subnormal_result": "data == 'extremes'",
    "zero_result": "data == 'zeros'",
}
_SUM_EVENTS = _RESULT_EVENTS | {"overflows": "data == 'extremes'"}
_WEIGHT_EVENTS = _SUM_EVENTS | dict.fromkeys(("zero_filter", "zero_weights"), "data == 'zeros'")


def _kernel(
    signature: Signature,
    summary: str,
    expect: Callable[[Case, Target], Expectation],
    events: dict[str, str],
    limits: Limits = drivers.ROWS,
) -> Kernel:
    groups, crosses = window_groups(TWO_PADS, signature.names) | _GROUPS, WINDOW_CROSSES + _CROSSES
    relations = window_relations(TWO_PADS, signature.names)
    coverage = CoveragePlan(groups, crosses, events, relations, room=("height", "width"))
    # These two hand on the pair of a larger image, of which an output is a part.
    audit = partial(oracle.check_pairs, tight=signature not in (specs.DECONV, specs.SPLIT))
    return Kernel(signature, summary, expect, STRATEGIES[signature.name], limits, coverage, audit)


KERNELS = (
    _kernel(specs.CONV, "convolution, quantised to int8", oracle.conv, _WEIGHT_EVENTS),
    _kernel(specs.DWCONV, "depthwise convolution in float16", oracle.dwconv, _WEIGHT_EVENTS),
    _kernel(specs.FC, "fully connected layer, quantised to int8", oracle.fc, _WEIGHT_EVENTS),
    _kernel(
        specs.DECONV, "transposed convolution, quantised to int8", oracle.deconv, _WEIGHT_EVENTS
    ),
    _kernel(specs.SCALE, "a scale and a bias for each channel", oracle.dwconv, _SUM_EVENTS),
    _kernel(specs.POOL, "max or average pooling", oracle.pool, _RESULT_EVENTS, drivers.POOL),
    _kernel(specs.EW_ADD, "the sum of two images", oracle.ew_add, _SUM_EVENTS),
    _kernel(specs.BYPASS, "conversion between float16 and float32", oracle.bypass, _RESULT_EVENTS),
    _kernel(specs.CONCAT, "images joined by channel", oracle.concat, {}),
    _kernel(specs.SPLIT, "an image cut by channel", oracle.split, {}),
)
