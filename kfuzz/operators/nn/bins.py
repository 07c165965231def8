"""Coverage bins of the standard convolutions and pools."""

from collections.abc import Collection, Mapping, Sequence

from kfuzz.operators.kernel import Bins
from kfuzz.operators.nn.facts import FLOAT, INT8, tflite_usages
from kfuzz.operators.requantization import likely_events
from kfuzz.operators.terms import Values
from kfuzz.operators.window_bins import WINDOW_CROSSES, Groups, window_groups, window_relations
from kfuzz.strategies.images import FOUR_PADS

_ANY_PAD = "pad_top + pad_bottom + pad_left + pad_right > 0"
_UNEQUAL_PADS = "pad_top != pad_bottom or pad_left != pad_right"
_DILATED = "(dilation_h > 1 and kernel_h > 1) or (dilation_w > 1 and kernel_w > 1)"
_OVERHANG = "overhang_h or overhang_w"


def _blocks(fact: str) -> tuple[str, ...]:
    edges = (f"{fact} == {block + off}" for block in (4, 8, 16, 32) for off in (-1, 0, 1))
    return (f"{fact} == 1", *edges, f"{fact} > 64 and {fact} % 16 != 0")


_GROUPS: Groups = {
    "batch": ("batch == 1", "batch == 2", "batch > 2"),
    "channels": _blocks("channels"),
    "whole blocks": ("channels % 4 != 0", "channels % 8 == 4", "channels % 16 == 0"),
    "grouping": (
        "groups == 1 and group_channels > 1",
        "groups > 1 and depth_multiplier == 1",
        "groups > 1 and depth_multiplier > 1",
        "groups > 1 and group_channels > 1",
    ),
    "bias": ("has_bias", "not has_bias"),
    "window": (_ANY_PAD, _UNEQUAL_PADS, _DILATED, "stride_h > 1 or stride_w > 1"),
    "padding": (f"same_padding and {_ANY_PAD}", "valid_padding", "window_in_padding"),
    "ceil mode": ("not ceil_mode", "ceil_mode and overhang_h", "ceil_mode and overhang_w"),
    "divisor": ("count_include_pad", "not count_include_pad"),
    "input zero point": (
        f"{INT8} and input_zero_point == 0",
        "input_zero_point == -128",
        "input_zero_point == 127",
        "-128 < input_zero_point < 127 and input_zero_point != 0",
    ),
    "output zero point": ("output_zero_point < 0", "output_zero_point > 0"),
    "clamp": (f"{INT8} and act_min == -128 and act_max == 127", "act_min > -128", "act_max < 127"),
    "taps": ("taps > 64", "taps > 256"),
}
_PER_AXIS = {
    "output pad": (
        "stride_{a} > 1 and output_pad_{a} == 0",
        "0 < output_pad_{a} <= {after}",
        "output_pad_{a} > {after}",
        "output_pad_{a} >= stride_{a}",
    ),
    "overlap": (
        "{size} > 1 and full_{a} > 1 and kernel_{a} < stride_{a}",
        "{size} > 1 and full_{a} > 1 and stride_{a} > 1 and kernel_{a} % stride_{a} == 0",
        "{size} > 1 and full_{a} > 1 and kernel_{a} > stride_{a} and kernel_{a} % stride_{a} != 0",
    ),
    "partial window": (
        "overhang_{a} and {after} == 0",
        "overhang_{a} and {after} > 0",
        "ceil_mode and span_{a} > extent_{a}",
        "ceil_mode and not overhang_{a} and (extent_{a} - span_{a}) % stride_{a} != 0",
    ),
}
_CROSSES = (
    *(cross for cross in WINDOW_CROSSES if not any(n.startswith("insertion") for n in cross)),
    *((f"overlap ({a})", f"pads ({a})") for a in "hw"),
    *((f"partial window ({a})", "divisor") for a in "hw"),
    ("dtype", "fast path"),
    ("dtype", "grouping", "bias"),
    ("dtype", "window"),
    ("grouping", "window"),
    ("grouping", "batch"),
    ("whole blocks", "window"),
    ("whole blocks", "ceil mode"),
    ("divisor", "ceil mode", "window"),
    ("input zero point", "padding"),
)
_RELATIONS = (
    _OVERHANG,
    "same_padding",
    "valid_padding",
    "window_in_padding",
    "depthwise",
    "output_pad_h + output_pad_w > 0",
    "output_pad_h > pad_bottom or output_pad_w > pad_right",
    "output_pad_h >= stride_h or output_pad_w >= stride_w",
    "act_min > -128 or act_max < 127",
    FLOAT,
)

SPECIAL_EVENTS = dict.fromkeys(
    ("nan_input", "inf_input", "subnormal_input", "negative_zero_input"),
    f"{FLOAT} and data == 'specials'",
)
_CLAMPS = {"clamps_low": "act_min > -20", "clamps_high": "act_max < 20"}
_SUMS = {
    "negative_sum": "data == 'uniform'",
    "positive_tie": f"{INT8} and data == 'ties' and taps > 1",
    "negative_tie": f"{INT8} and data == 'ties' and taps > 1",
    "sum_past_float16": "dtype == 'float16' and data == 'extremes' and taps > 3",
    "judged_exactly": f"{FLOAT} and data == 'small'",
}
_LONG_SUM = {"sum_past_16_bits": f"{INT8} and data == 'extremes' and taps > 3"}
_LONG_RUN = f"{INT8} and data == 'extremes' and 16 < kernel_h < height and 16 < kernel_w < width"
CONVOLUTION_EVENTS = (
    _SUMS
    | _LONG_SUM
    | {
        event: likely
        for event, likely in likely_events(INT8, "filters", "has_bias").items()
        if event not in _SUMS | _CLAMPS
    }
)
AVERAGE_EVENTS = _SUMS | {
    "empty_window": "window_in_padding and not count_include_pad",
    "sum_past_16_bits": _LONG_RUN,
}
MAXIMUM_EVENTS = {
    "empty_window": "window_in_padding",
    "negative_maximum": "dtype != 'uint8' and data == 'specials'",
    "lowest_maximum": f"not ({FLOAT}) and data == 'extremes'",
}


def windowed_bins(
    knobs: Collection[str],
    dtypes: Sequence[str],
    options: Mapping[str, Values],
    events: Mapping[str, str],
) -> Bins:
    groups = window_groups(FOUR_PADS, knobs) | _GROUPS
    for axis in FOUR_PADS:
        for name, bins in _PER_AXIS.items():
            groups[f"{name} ({axis.letter})"] = tuple(map(axis.spell, bins))
    if "groups" in knobs:
        groups["filters"] = _blocks("filters")
    groups["dtype"] = [f"dtype == {each!r}" for each in dtypes]
    # A target that does not read an option holds it at its first value, which so has no bin.
    groups["code path"] = [
        f"{name} == {value!r}" for name, option in options.items() for value in option.values[1:]
    ]
    return Bins(
        groups=groups,
        crosses=(*_CROSSES, ("code path", "window"), ("code path", "whole blocks")),
        events={**SPECIAL_EVENTS, **_CLAMPS, **events},
        relations=(*window_relations(FOUR_PADS, knobs), *_RELATIONS),
        growable=("height", "width"),
        usages=tflite_usages(knobs),
        shared=True,
    )
