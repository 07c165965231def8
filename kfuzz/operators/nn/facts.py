"""The facts of the standard convolutions and pools, and TensorFlow Lite's limits on them."""

from collections.abc import Collection

from kfuzz.core.case import Facts
from kfuzz.operators.window import window_facts
from kfuzz.strategies.images import FOUR_PADS

FLOATS = ("float32", "float16", "bfloat16")
INT8 = "dtype == 'int8'"
FLOAT = f"dtype in {FLOATS}"

# SAME pads just enough for ceil(size / stride) outputs, with the odd element at the end.
_SAME_TOTAL = "max(up({size}, stride_{a}) - stride_{a} + span_{a} - {size}, 0)"
_SAME = ("{before} == same_total_{a} // 2", "{after} == (same_total_{a} + 1) // 2")
_VALID = ("{before} == 0", "{after} == 0")
# TensorFlow Lite is given a transposed convolution's output size, and pads as the convolution
# would that leads from there back to the input's size.
_SAME_BACK = (*_SAME, "{size} == up(out_{a}, stride_{a}) // stride_{a}")
_VALID_BACK = (*_VALID, "output_pad_{a} < stride_{a}")


def _both_axes(text: str, joint: str = "and") -> str:
    return f" {joint} ".join(f"({axis.spell(text)})" for axis in FOUR_PADS)


def each_axis(facts: dict[str, str]) -> dict[str, str]:
    return {a.spell(name): a.spell(text) for name, text in facts.items() for a in FOUR_PADS}


def _padding_facts(same: tuple[str, ...], valid: tuple[str, ...]) -> dict[str, str]:
    return {
        "same_padding": _both_axes(" and ".join(same)),
        "valid_padding": _both_axes(" and ".join(valid)),
    }


def sliding_facts(knobs: Collection[str]) -> dict[str, str]:
    facts = window_facts(FOUR_PADS, knobs)
    if "ceil_mode" in knobs:
        # Ceil mode adds a window for what is left over, if that window starts before the end pad.
        whole = "((extent_{a} - span_{a}) // stride_{a} + 1)"
        partial = (
            "ceil_mode and (extent_{a} - span_{a}) % stride_{a} != 0"
            f" and {whole} * stride_{{a}} < {{before}} + {{size}}"
        )
        del facts["out_h"], facts["out_w"]
        facts |= each_axis({"overhang_{a}": partial, "out_{a}": whole + " + overhang_{a}"})
    outside = "{before} >= span_{a} or (out_{a} - 1) * stride_{a} >= {before} + {size}"
    steps_over = "kernel_{a} > 1 and dilation_{a} > {size} and {before} > 0"
    return {
        **facts,
        "window_in_padding": _both_axes(outside, "or"),
        "window_may_be_empty": f"window_in_padding or {_both_axes(steps_over, 'or')}",
        **each_axis({"same_total_{a}": _SAME_TOTAL}),
        **_padding_facts(_SAME, _VALID),
    }


def transposed_facts() -> dict[str, str]:
    per_axis = {
        "span_{a}": "(kernel_{a} - 1) * dilation_{a} + 1",
        "full_{a}": "({size} - 1) * stride_{a} + span_{a}",  # the output before it is cropped
        "out_{a}": "full_{a} - {before} - {after} + output_pad_{a}",
        "same_total_{a}": "max(full_{a} - out_{a}, 0)",
    }
    return {
        **each_axis(per_axis),
        "taps": "kernel_h * kernel_w",
        **_padding_facts(_SAME_BACK, _VALID_BACK),
    }


def tflite_padding(knobs: Collection[str]) -> dict[str, str]:
    """Rules that leave only the windows that TensorFlow Lite's SAME and VALID padding can state."""
    is_transposed = "output_pad_h" in knobs
    same = _SAME_BACK if is_transposed else _SAME
    # One term for each pad, since the solver mends a condition by moving a single knob.
    terms = [f"(valid_padding or {axis.spell(text)})" for axis in FOUR_PADS for text in same]
    rules = {"same-or-valid": " and ".join(terms)}
    if is_transposed or "groups" not in knobs:
        rules["no-dilation"] = "dilation_h == 1 and dilation_w == 1"
    if "ceil_mode" in knobs:
        rules["no-ceil-mode"] = "not ceil_mode"
    if "count_include_pad" in knobs:
        rules["padding-not-counted"] = "not count_include_pad"
    return rules


def tflite_usages(knobs: Collection[str]) -> dict[str, str]:
    """SAME and VALID padding, each as a condition with one term for each pad."""
    is_transposed = "output_pad_h" in knobs
    rules = [text for name, text in tflite_padding(knobs).items() if name != "same-or-valid"]
    kinds = {
        "SAME": _SAME_BACK if is_transposed else _SAME,
        "VALID": _VALID_BACK if is_transposed else _VALID,
    }
    return {
        f"TensorFlow Lite's {kind} padding": " and ".join([*map(_both_axes, terms), *rules])
        for kind, terms in kinds.items()
    }


def per_axis(facts: Facts, name: str) -> list[int]:
    return [facts[f"{name}_h"], facts[f"{name}_w"]]


def tensor_names(facts: Facts) -> list[str]:
    """The inputs of a float case, in the order in which frameworks take them."""
    names = ["x"]
    if "groups" in facts:
        names.append("weight")
    if facts.get("has_bias"):
        names.append("bias")
    return names
