"""Coverage bins of the standard convolutions and pools."""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations

from kfuzz import Bins, Values
from kfuzz.operators.nn.shared.dtypes import FLOAT, INT8, dtype_bins
from kfuzz.operators.nn.shared.format_bins import (
    FORMAT_CROSSES,
    SPECIAL_EVENTS_WITH_FP8,
    format_groups,
)
from kfuzz.operators.nn.shared.formats import BYTES, INTEGER, Formats
from kfuzz.operators.nn.shared.options import code_path_bins
from kfuzz.operators.nn.window.facts import Axes, tflite_usages
from kfuzz.toolkit import (
    FOUR_PADS,
    WINDOW_CROSSES,
    Groups,
    describe_events,
    spatial_axes,
    window_bins,
    window_relations,
)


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
    "divisor": ("count_include_pad", "not count_include_pad"),
    "input zero point": (
        f"{INT8} and input_zero_point == 0",
        "input_zero_point == -128",
        "input_zero_point == 127",
        "-128 < input_zero_point < 127 and input_zero_point != 0",
        "input_zero_point > 127",
    ),
    "weight zero point": ("weight_zero_point != 0", "weight_zero_point > 127"),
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
    *((f"overlap ({a})", f"pads ({a})") for a in "hwd"),
    *((f"partial window ({a})", "divisor") for a in "hwd"),
    ("dtype", "fast path"),
    ("dtype", "grouping", "bias"),
    ("dtype", "window"),
    ("grouping", "window"),
    ("grouping", "batch"),
    ("whole blocks", "window"),
    ("whole blocks", "ceil mode"),
    ("divisor", "ceil mode", "window"),
    ("input zero point", "padding"),
    *FORMAT_CROSSES,
    ("packed weights", "grouping"),
    ("weight zero point", "padding"),
)
_RELATIONS = (
    "same_padding",
    "valid_padding",
    "window_in_padding",
    "depthwise",
    "output_pad_h + output_pad_w > 0",
    "output_pad_h > pad_bottom or output_pad_w > pad_right",
    "output_pad_h >= stride_h or output_pad_w >= stride_w",
    "act_min > -128 or act_max < 127",
    FLOAT,
    INTEGER,
    f"dtype in {BYTES}",
)
_CLAMPS = {"clamps_low": "act_min > -20", "clamps_high": "act_max < 20"}


def _on_any(axes: Axes, text: str) -> str:
    return " or ".join(axis.spell(text) for axis in axes)


def _whole_window_groups(axes: Axes) -> Groups:
    any_pad = " + ".join(axis.spell("{before} + {after}") for axis in axes) + " > 0"
    return {
        "window": (
            any_pad,
            _on_any(axes, "{before} != {after}"),
            _on_any(axes, "(dilation_{a} > 1 and kernel_{a} > 1)"),
            _on_any(axes, "stride_{a} > 1"),
        ),
        "padding": (f"same_padding and {any_pad}", "valid_padding", "window_in_padding"),
        "ceil mode": ("not ceil_mode", *(f"ceil_mode and overhang_{a.letter}" for a in axes)),
    }


def _tuned_kernels() -> dict[str, str]:
    """Return bins for the convolutions that libraries unroll, at the edges they tend to miss."""
    undilated = "dilation_h == dilation_w == 1"
    edges = {
        "at stride 1": f"{undilated} and stride_h == stride_w == 1 and height > 2 and width > 2",
        "at stride 2": f"{undilated} and stride_h == stride_w == 2 and height > 2 and width > 2",
        "with dilation 2": "dilation_h == dilation_w == 2 and stride_h == stride_w == 1",
    }
    for across, along in permutations(FOUR_PADS):
        usual = along.spell(f"{undilated} and {{before}} <= 1 and {{after}} <= 1")
        for pad in (across.before, across.after):
            edges[f"of {across.size} 1 with no {pad}"] = (
                f"{usual} and {across.size} == 1 and {pad} == 0"
            )
    kinds = {"dense": "groups == 1", "depthwise": "groups > 1 and depth_multiplier == 1"}
    return {
        f"{kind} {k}x{k} {edge}": (
            f"batch == 1 and {grouping} and kernel_h == kernel_w == {k} and {at}"
        )
        for k in (3, 5)
        for kind, grouping in kinds.items()
        for edge, at in edges.items()
    }


def windowed_bins(
    knobs: Collection[str],
    dtypes: Sequence[str],
    formats: Formats,
    options: Mapping[str, Values],
    events: Mapping[str, str],
) -> Bins:
    axes = spatial_axes(knobs)
    groups = window_bins(axes, knobs) | _GROUPS | _whole_window_groups(axes)
    groups |= format_groups(
        formats, ("(group_channels * taps)", "filters") if "groups" in knobs else ()
    )
    for axis in axes:
        for name, bins in _PER_AXIS.items():
            groups[f"{name} ({axis.letter})"] = tuple(map(axis.spell, bins))
    if "groups" in knobs:
        groups["filters"] = _blocks("filters")
        if len(axes) == 2 and "output_pad_h" not in knobs:
            groups["tuned kernels"] = _tuned_kernels()
    groups["dtype"] = dtype_bins(dtypes)
    groups["code path"] = code_path_bins(options)
    events = {**SPECIAL_EVENTS_WITH_FP8, **_CLAMPS, **events}
    return Bins(
        groups=groups,
        crosses=(*_CROSSES, ("code path", "window"), ("code path", "whole blocks")),
        events=events,
        descriptions=describe_events(events),
        relations=(*window_relations(axes, knobs), _on_any(axes, "overhang_{a}"), *_RELATIONS),
        growable=[axis.size for axis in axes],
        usages=tflite_usages(knobs),
        shared=True,
    )
