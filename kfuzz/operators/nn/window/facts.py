"""The facts of a sliding window, and TensorFlow Lite's limits on it."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from kfuzz.toolkit import FOUR_PADS, AxisNames, Facts, spatial_axes, window_facts

# SAME pads just enough for ceil(size / stride) outputs, with the odd element at the end.
_SAME_TOTAL = "max(up({size}, stride_{a}) - stride_{a} + span_{a} - {size}, 0)"
_SAME = ("{before} == same_total_{a} // 2", "{after} == (same_total_{a} + 1) // 2")
_VALID = ("{before} == 0", "{after} == 0")
# TensorFlow Lite is given a transposed convolution's output size, and pads as the convolution
# would that leads from there back to the input's size.
_SAME_BACK = (*_SAME, "{size} == up(out_{a}, stride_{a}) // stride_{a}")
_VALID_BACK = (*_VALID, "output_pad_{a} < stride_{a}")

Axes: TypeAlias = Sequence[AxisNames]


def joined(axes: Axes, text: str, joint: str = "and") -> str:
    """Substitute each axis's knob names into `text`, and join the results with `joint`."""
    return f" {joint} ".join(f"({axis.spell(text)})" for axis in axes)


def product_of(axes: Axes, name: str) -> str:
    return " * ".join(axis.spell(name) for axis in axes)


def each_axis(axes: Axes, facts: dict[str, str]) -> dict[str, str]:
    return {a.spell(name): a.spell(text) for name, text in facts.items() for a in axes}


def _padding_facts(axes: Axes, same: tuple[str, ...], valid: tuple[str, ...]) -> dict[str, str]:
    return {
        "same_padding": joined(axes, " and ".join(same)),
        "valid_padding": joined(axes, " and ".join(valid)),
    }


def sliding_facts(knobs: Collection[str]) -> dict[str, str]:
    axes = spatial_axes(knobs)
    facts = window_facts(axes, knobs)
    if "ceil_mode" in knobs:
        # Ceil mode adds a window for what is left over, if that window starts before the end pad.
        whole = "((extent_{a} - span_{a}) // stride_{a} + 1)"
        partial = (
            "ceil_mode and (extent_{a} - span_{a}) % stride_{a} != 0"
            f" and {whole} * stride_{{a}} < {{before}} + {{size}}"
        )
        facts = {name: text for name, text in facts.items() if not name.startswith("out_")}
        facts |= each_axis(axes, {"overhang_{a}": partial, "out_{a}": whole + " + overhang_{a}"})
    outside = "{before} >= span_{a} or (out_{a} - 1) * stride_{a} >= {before} + {size}"
    steps_over = "kernel_{a} > 1 and dilation_{a} > {size} and {before} > 0"
    return {
        **facts,
        "window_in_padding": joined(axes, outside, "or"),
        "window_may_be_empty": f"window_in_padding or {joined(axes, steps_over, 'or')}",
        **each_axis(axes, {"same_total_{a}": _SAME_TOTAL}),
        **_padding_facts(axes, _SAME, _VALID),
    }


def transposed_facts() -> dict[str, str]:
    per_axis = {
        "span_{a}": "(kernel_{a} - 1) * dilation_{a} + 1",
        "full_{a}": "({size} - 1) * stride_{a} + span_{a}",  # the output before it is cropped
        "out_{a}": "full_{a} - {before} - {after} + output_pad_{a}",
        "same_total_{a}": "max(full_{a} - out_{a}, 0)",
    }
    return {
        **each_axis(FOUR_PADS, per_axis),
        "taps": "kernel_h * kernel_w",
        **_padding_facts(FOUR_PADS, _SAME_BACK, _VALID_BACK),
    }


def undilated(axes: Axes) -> str:
    return " and ".join(axis.spell("dilation_{a} == 1") for axis in axes)


def tflite_padding(knobs: Collection[str]) -> dict[str, str]:
    """Return rules that leave only the windows that TensorFlow Lite's SAME and VALID can state."""
    is_transposed = "output_pad_h" in knobs
    axes, same = spatial_axes(knobs), _SAME_BACK if is_transposed else _SAME
    # One term for each pad, since the solver repairs a condition by moving a single knob.
    terms = [f"(valid_padding or {axis.spell(text)})" for axis in axes for text in same]
    rules = {"same-or-valid": " and ".join(terms)}
    if is_transposed or "groups" not in knobs:
        rules["no-dilation"] = undilated(axes)
    if "ceil_mode" in knobs:
        rules["no-ceil-mode"] = "not ceil_mode"
    if "count_include_pad" in knobs:
        rules["padding-not-counted"] = "not count_include_pad"
    return rules


def tflite_usages(knobs: Collection[str]) -> dict[str, str]:
    """Return the conditions for SAME and for VALID padding, each with one term for each pad."""
    is_transposed = "output_pad_h" in knobs
    rules = [text for name, text in tflite_padding(knobs).items() if name != "same-or-valid"]
    kinds = {
        "SAME": _SAME_BACK if is_transposed else _SAME,
        "VALID": _VALID_BACK if is_transposed else _VALID,
    }
    return {
        f"TensorFlow Lite's {kind} padding": " and ".join(
            [*(joined(spatial_axes(knobs), each) for each in terms), *rules]
        )
        for kind, terms in kinds.items()
    }


def per_axis(facts: Facts, name: str) -> list[int]:
    return [facts[f"{name}_{axis.letter}"] for axis in spatial_axes(facts)]


def pad_pairs(facts: Facts) -> list[tuple[int, int]]:
    """Return the pads before and after each spatial axis."""
    return [(facts[axis.before], facts[axis.after]) for axis in spatial_axes(facts)]
