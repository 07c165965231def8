"""Coverage bins of the CV18xx kernels."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from kfuzz.operators.event_descriptions import describe_events
from kfuzz.operators.kernel import Bins
from kfuzz.operators.window_bins import WINDOW_CROSSES, window_bins, window_relations
from kfuzz.strategies.images import FOUR_PADS

BF16 = "dtype == 'bfloat16'"
BYTE = "dtype != 'bfloat16'"

_GROUPS = {
    "batch": ("batch == 1", "batch == 2", "batch > 2"),
    "channels": ("channels == 1", "1 < channels < lanes", "channels == lanes", "channels > lanes"),
    "out_channels": (
        *("out_channels == 1", "1 < out_channels < lanes"),
        *("out_channels == lanes", "out_channels > lanes"),
    ),
    # The library takes two input channels at a time if there is an even number from 4 up.
    "channel pairs": (
        "out_channels > 1 and channels >= 4 and channels % 2 == 0",
        "out_channels > 1 and channels >= 4 and channels % 2 == 1",
    ),
    "left shifts": ("left_shifts", "not left_shifts"),
    "weights": ("has_weight", "not has_weight"),
    "constant": (
        "weight_const_signed and weight_const < 0",
        "not weight_const_signed and weight_const > 127",
        "weight_const > 255",
        "avg_const > 127",
    ),
    "bias": ("has_bias", "not has_bias"),
    "relu": ("relu", "not relu"),
    "output type": (f"{BYTE} and out_dtype == 'int8'", "out_dtype == 'uint8'"),
    "shift": (f"{BYTE} and rshift == 0", "rshift == 1", "1 < rshift < 16", "rshift >= 16"),
    "fill": ("fill == 0", "fill != 0"),
    "fill sign": ("ins_val < 0", "ins_val > 0", "ins_fp >= 32768"),
    "fill in": (
        "pad_top + pad_bottom > 0",
        "pad_left + pad_right > 0",
        "(ins_h > 0 and height > 1) or (ins_w > 0 and width > 1)",
        "ins_last_h + ins_last_w > 0",
    ),
    "taps": ("taps > 64", "taps > 256"),
    "bands": (
        "bands == 1",
        "1 < bands and bands * channels < lanes",
        "1 < bands == lanes // channels",
    ),
    "band overlap": (
        "kernel_h > stride_h",
        "kernel_h > band_out * stride_h",
        "kernel_h < stride_h",
    ),
    "unpack": ("unpack == 'skip'", "unpack == 'reload'"),
}
_CROSSES = (
    *WINDOW_CROSSES,
    ("dtype", "bias", "relu"),
    ("dtype", "fill", "fill in"),
    ("dtype", "weights"),
    ("dtype", "fast path"),
    ("batch", "channels"),
    ("tiles of out_w", "stride (w)"),
    ("tiles of channels", "stride (w)"),
    ("bias", "channels"),
    ("bias", "out_channels"),
    ("channels", "out_channels"),
    ("dtype", "channel pairs"),
    ("left shifts", "bias", "relu"),
    ("weights", "dilation (h)"),
    ("weights", "dilation (w)"),
    ("bands", "band overlap"),
    ("bands", "bias"),
    ("bands", "unpack"),
)
SPECIAL_EVENTS = dict.fromkeys(
    ("nan_input", "inf_input", "subnormal_input", "negative_zero_input"),
    f"{BF16} and data == 'specials'",
)
_LONG_RUN = "dtype == 'uint8' and data == 'extremes' and ins_val == -1"
# Within the size of local memory, only 255 * 255 products can wrap the accumulator, and only if
# most taps read inserted fill values.
_WRAP = (
    f"{_LONG_RUN} and 182 < kernel_h < 200 and 182 < kernel_w < 200 and ins_h > 2 and ins_w > 2 "
    "and rshift > 24 and "
)
SUM_EVENTS = SPECIAL_EVENTS | {
    "positive_tie": "data == 'ties' and 0 < rshift < 12",
    "negative_tie": "data == 'ties' and 0 < rshift < 12",
    "negative_sum": "dtype != 'uint8'",
    "saturates_high": f"{BYTE} and data == 'extremes'",
    "saturates_low": "dtype == 'int8' and data == 'extremes'",
    "sum_past_16_bits": f"{BYTE} and data == 'extremes' and taps > 3 and rshift > 8",
    "sum_past_24_bits": f"{_LONG_RUN} and kernel_h > 24 and kernel_w > 24 and 16 < rshift < 24",
    "bf16_tie": f"{BF16} and data == 'ties'",
    "rounding_overflows": f"{BF16} and data == 'extremes' and 1 < taps < 10 and outputs > 30",
    "rounding_overflows_below": f"{BF16} and data == 'extremes' and 1 < taps < 10 and outputs > 99",
    "invalid_sum": f"{BF16} and data == 'extremes' and taps > 3",
}
MAX_EVENTS = SPECIAL_EVENTS | {
    "lowest_maximum": f"{BYTE} and data == 'extremes'",
    "negative_maximum": "dtype != 'uint8' and data == 'specials'",
}
MIN_EVENTS = SPECIAL_EVENTS | {
    "highest_minimum": f"{BYTE} and data == 'extremes'",
    "positive_minimum": "data == 'position'",
}
PER_CHANNEL_EVENTS = {
    "positive_tie": "data == 'ties'",
    "negative_tie": "data == 'ties'",
    "negative_tie_in_shift": "data == 'ties'",
    "roundings_differ": "data == 'ties'",
    "negative_sum": "dtype == 'int8'",
    "saturates_high": "data == 'extremes'",
    "saturates_low": "data == 'extremes' and not relu",
    "sum_past_16_bits": "data == 'extremes' and taps > 3",
    "sum_past_24_bits": "data == 'extremes' and has_bias",
    "accumulator_wraps": "data == 'extremes' and has_bias",
    "left_shift": "left_shifts",
    "no_shift": "data == 'small'",
    "long_right_shift": "data == 'extremes'",
    "lowest_multiplier": "data == 'ties'",
    "top_multiplier": "data == 'extremes'",
}


def wrapping_events(largest_weight: str) -> dict[str, str]:
    """Return the events of a sum that can wrap. `largest_weight` is true if all weights are 255."""
    return SUM_EVENTS | {"accumulator_wraps": _WRAP + largest_weight}


def _tuned_kernels(knobs: Collection[str]) -> dict[str, str]:
    """Return bins for common windows, combined with the modes that fast paths tend to forget."""
    plain = "dilation_h == dilation_w == 1 and ins_h == ins_w == ins_last_h == ins_last_w == 0"
    modes = {"int8": "ins_val != 0", "uint8": "ins_val != 0", "bfloat16": "ins_fp == 16256"}
    if "ins_fp" not in knobs:
        del modes["bfloat16"]
    if "out_dtype" in knobs:
        modes["int8"] += " and relu and out_dtype == 'int8'"
    return {
        f"{k}x{k} at stride {stride}, padded by {before} and {after}, in {dtype}": (
            f"kernel_h == kernel_w == {k} and stride_h == stride_w == {stride} and {plain} and "
            f"pad_top == pad_left == {before} and pad_bottom == pad_right == {after} and "
            f"out_h > 1 and out_w > 1 and dtype == {dtype!r} and {mode}"
        )
        for k, stride, before, after in ((3, 1, 1, 1), (3, 2, 1, 1), (3, 2, 0, 1), (5, 1, 2, 2))
        for dtype, mode in modes.items()
    }


def dtype_bins(dtypes: Iterable[str]) -> list[str]:
    return [f"dtype == {dtype!r}" for dtype in dtypes]


def chip_bins(knobs: Mapping[str, Any], events: Mapping[str, str]) -> Bins:
    return Bins(
        groups={
            **window_bins(FOUR_PADS, knobs),
            **_GROUPS,
            "dtype": dtype_bins(knobs["dtype"]),
            "tuned kernels": _tuned_kernels(knobs),
        },
        crosses=_CROSSES,
        events=events,
        descriptions=describe_events(events),
        relations=window_relations(FOUR_PADS, knobs),
        growable=("height", "width"),
        shared=True,
    )


def scalar_scale_bins(
    groups: Mapping[str, Sequence[str]],
    crosses: Sequence[Sequence[str]],
    events: Mapping[str, str],
    growable: Sequence[str],
) -> Bins:
    """Return the bins of a kernel without a window, with those of its shift and any multiplier."""
    scaling = {
        "relu": _GROUPS["relu"],
        "shift": (*_GROUPS["shift"], "multiplier > 0 and rshift < 0"),
        "output type": (*_GROUPS["output type"], "out_dtype == 'int16'"),
        "scale": (f"{BYTE} and multiplier == 0", "multiplier > 0"),
    }
    shifted = f"{BYTE} and outputs > 30 and 0 < rshift < 4 and data == 'ties'"
    saturating = f"{BYTE} and outputs > 8 and rshift == 0 and data == 'extremes'"
    all_events = {
        **dict.fromkeys(("positive_tie", "negative_tie"), f"dtype == 'int8' and {shifted}"),
        **dict.fromkeys(
            ("saturates_high", "saturates_low"), f"out_dtype == 'int8' and {saturating}"
        ),
        "negative_tie_in_shift": f"multiplier == {2**30} and {shifted}",
        "roundings_differ": f"multiplier == {2**30} and {shifted}",
        "top_multiplier": f"multiplier == {2**31 - 1}",
        **events,
    }
    return Bins(
        groups={**groups, **scaling},
        crosses=(*crosses, ("scale", "shift")),
        events=all_events,
        descriptions=describe_events(all_events),
        growable=growable,
        shared=True,
    )
