"""The standard operators, as ONNX, PyTorch and TensorFlow Lite have them."""

from dataclasses import dataclass

from kfuzz.core.limits import Limits, Rule
from kfuzz.space.signature import Input, Knob, Role, Signature
from kfuzz.specs.nn_options import OPTIONS
from kfuzz.specs.window import FOUR_PADS, MAX_SIZE, flag, gaps, geometry, size, steps, window_fits

FLOATS = ("float32", "float16", "bfloat16")
INT8 = "dtype == 'int8'"
FLOAT = f"dtype in {FLOATS}"


@dataclass(frozen=True)
class Arithmetic:
    """How a target computes these kernels: the value of `Target.arithmetic`."""

    # Of int8 requantisation: "double", "single", or "any", which admits a float32 product too.
    rounding: str = "double"
    # Whether it takes any multiplier from 0, a shift of -31, a weight of -128 and sums that wrap.
    extremes: bool = False
    # Of float16 and bfloat16 sums: "float32", or "any", which admits the data's own type too.
    accumulator: str = "any"
    # A condition on the parameters, for code paths whose rounding is "any" instead.
    any_rounding_when: str = "False"


def _both_axes(text: str, joint: str = "and") -> str:
    return f" {joint} ".join(f"({axis.spell(text)})" for axis in FOUR_PADS)


def _each_axis(facts: dict[str, str]) -> dict[str, str]:
    return {a.spell(name): a.spell(text) for name, text in facts.items() for a in FOUR_PADS}


def _dtype(*integers: str) -> Knob:
    return Knob("dtype", (*FLOATS, *integers), "float32", Role.SHAPE)


def _byte(name: str, default: int) -> Knob:
    return Knob(name, range(-128, 128), default, when=INT8)


_PLANE = (size("height"), size("width"))
_WINDOW = (
    *steps("stride_h", "stride_w", "dilation_h", "dilation_w"),
    *gaps("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
_CLAMP = (_byte("act_min", -128), _byte("act_max", 127))
_CLAMP_RULE = Rule("clamp-in-order", "act_min <= act_max", enforced=False)
_RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")
_DATA = Knob("data", _RECIPES, "uniform", Role.RECIPE)

# SAME pads just enough for ceil(size / stride) outputs, with the odd element at the end.
_SAME_TOTAL = "max(up({size}, stride_{a}) - stride_{a} + span_{a} - {size}, 0)"
_SAME = ("{before} == same_total_{a} // 2", "{after} == (same_total_{a} + 1) // 2")
_VALID = ("{before} == 0", "{after} == 0")
# TensorFlow Lite is given a transposed convolution's output size, and pads as the convolution
# would that leads from there back to the input's size.
_SAME_BACK = (*_SAME, "{size} == up(out_{a}, stride_{a}) // stride_{a}")
_VALID_BACK = (*_VALID, "output_pad_{a} < stride_{a}")


def _padding_facts(same: tuple[str, ...], valid: tuple[str, ...]) -> dict[str, str]:
    return {
        "same_padding": _both_axes(" and ".join(same)),
        "valid_padding": _both_axes(" and ".join(valid)),
    }


def _window_facts(knobs: tuple[Knob, ...]) -> dict[str, str]:
    facts = geometry(FOUR_PADS, knobs)
    if any(knob.name == "ceil_mode" for knob in knobs):
        # Ceil mode adds a window for what is left over, if that window starts before the end pad.
        whole = "((extent_{a} - span_{a}) // stride_{a} + 1)"
        partial = (
            "ceil_mode and (extent_{a} - span_{a}) % stride_{a} != 0"
            f" and {whole} * stride_{{a}} < {{before}} + {{size}}"
        )
        del facts["out_h"], facts["out_w"]
        facts |= _each_axis({"overhang_{a}": partial, "out_{a}": whole + " + overhang_{a}"})
    outside = "{before} >= span_{a} or (out_{a} - 1) * stride_{a} >= {before} + {size}"
    steps_over = "kernel_{a} > 1 and dilation_{a} > {size} and {before} > 0"
    return {
        **facts,
        "window_in_padding": _both_axes(outside, "or"),
        "window_may_be_empty": f"window_in_padding or {_both_axes(steps_over, 'or')}",
        **_each_axis({"same_total_{a}": _SAME_TOTAL}),
        **_padding_facts(_SAME, _VALID),
    }


def _transposed_facts() -> dict[str, str]:
    per_axis = {
        "span_{a}": "(kernel_{a} - 1) * dilation_{a} + 1",
        "full_{a}": "({size} - 1) * stride_{a} + span_{a}",  # the output before it is cropped
        "out_{a}": "full_{a} - {before} - {after} + output_pad_{a}",
        "same_total_{a}": "max(full_{a} - out_{a}, 0)",
    }
    return {
        **_each_axis(per_axis),
        "taps": "kernel_h * kernel_w",
        **_padding_facts(_SAME_BACK, _VALID_BACK),
    }


def _convolution(name: str, *, transposed: bool) -> Signature:
    knobs = (
        _dtype("int8"),
        size("batch"),
        Knob("groups", range(1, MAX_SIZE + 1), 1),
        *(size("group_channels"), size("group_filters"), *_PLANE),
        *(size("kernel_h"), size("kernel_w"), *_WINDOW),
        *(gaps("output_pad_h", "output_pad_w") if transposed else ()),
        flag("has_bias", Role.SHAPE),
        *(_byte("input_zero_point", 0), _byte("output_zero_point", 0), *_CLAMP),
    )
    channels, filters = "groups * group_channels", "groups * group_filters"
    facts = {
        "channels": channels,
        "filters": filters,
        "depthwise": "group_channels == 1",
        "depth_multiplier": "group_filters if depthwise else 0",
        **(_transposed_facts() if transposed else _window_facts(knobs)),
        "outputs": "batch * filters * out_h * out_w",
    }
    if transposed:
        weight = Input(
            "weight", "dtype", (channels, "group_filters", "kernel_h", "kernel_w"), order="IOHW"
        )
        uncropped = "(full_h + output_pad_h) * (full_w + output_pad_w)"
        facts["work"] = "batch * filters * height * width * group_channels * taps"
        facts["footprint"] = f"batch * max(channels * height * width, filters * {uncropped})"
        fits = _each_axis(
            {
                "output-left-{a}": "out_{a} >= 1",
                "output-pad-{a}": "output_pad_{a} < max(stride_{a}, dilation_{a})",
            }
        )
        rules = tuple(Rule(rule, text, enforced=False) for rule, text in fits.items())
    else:
        weight = Input(
            "weight", "dtype", (filters, "group_channels", "kernel_h", "kernel_w"), order="OIHW"
        )
        facts["terms"] = "group_channels * taps"
        facts["work"] = "outputs * terms"
        facts["footprint"] = "batch * channels * extent_h * extent_w"
        rules = window_fits(enforced=False)
    inputs = (
        Input("x", "dtype", ("batch", channels, "height", "width")),
        weight,
        Input("bias", f"'int32' if {INT8} else dtype", (filters,), when="has_bias"),
        Input("multiplier", "'int32'", (filters,), when=INT8),
        Input("shift", "'int32'", (filters,), when=INT8),
    )
    return Signature(name, (*knobs, *OPTIONS, _DATA), inputs, facts, (*rules, _CLAMP_RULE))


def _pool(name: str, dtype: Knob, *more: Knob) -> Signature:
    kernel = (Knob(f"kernel_{a}", range(1, MAX_SIZE + 1), 1) for a in "hw")
    knobs = (
        *(dtype, size("batch"), size("channels"), *_PLANE, *kernel, *_WINDOW),
        *(flag("ceil_mode"), *more, *_CLAMP),
    )
    facts = _window_facts(knobs) | {
        "filters": "channels",
        "outputs": "batch * channels * out_h * out_w",
        "work": "outputs * taps",
        "footprint": "batch * channels * extent_h * extent_w",
    }
    # With a longer pad, several windows start in it, and frameworks drop one, all or none of them.
    short_pads = (
        Rule(a.spell("ceil-mode-pad-{a}"), a.spell("not ceil_mode or {after} < span_{a}"), False)
        for a in FOUR_PADS
    )
    rules = (*window_fits(enforced=False), *short_pads, _CLAMP_RULE)
    x = Input("x", "dtype", ("batch", "channels", "height", "width"))
    return Signature(name, (*knobs, *OPTIONS, _DATA), (x,), facts, rules)


CONV2D = _convolution("nn.conv2d", transposed=False)
CONV_TRANSPOSE2D = _convolution("nn.conv_transpose2d", transposed=True)
AVG_POOL2D = _pool("nn.avg_pool2d", _dtype("int8"), flag("count_include_pad", when=FLOAT))
MAX_POOL2D = _pool("nn.max_pool2d", _dtype("int8", "uint8", "int16"))
SIGNATURES = {each.name: each for each in (CONV2D, CONV_TRANSPOSE2D, AVG_POOL2D, MAX_POOL2D)}


def tflite_padding(kernel: str) -> Limits:
    """Only the windows that TensorFlow Lite can state, with its SAME and VALID padding."""
    signature = SIGNATURES[kernel]
    same = _SAME_BACK if signature is CONV_TRANSPOSE2D else _SAME
    # One term for each pad, since the solver mends a condition by moving a single knob.
    terms = [f"(valid_padding or {axis.spell(text)})" for axis in FOUR_PADS for text in same]
    rules = {"same-or-valid": " and ".join(terms)}
    if signature is not CONV2D:
        rules["no-dilation"] = "dilation_h == 1 and dilation_w == 1"
    if "ceil_mode" in signature.knobs:
        rules["no-ceil-mode"] = "not ceil_mode"
    if "count_include_pad" in signature.knobs:
        rules["padding-not-counted"] = "not count_include_pad"
    return Limits(tuple(Rule(name, text, enforced=False) for name, text in rules.items()))
