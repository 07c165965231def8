"""Convolution, pooling and matrix products on Arm's reference model of TOSA."""

from collections.abc import Callable
from functools import partial

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import Axes, each_axis, per_axis, undilated
from kfuzz.operators.nn.output_shape import output_shape
from kfuzz.strategies.images import spatial_axes

NAN = "ts.NanPropagationMode.PROPAGATE"
_WHOLE_STRIDES = {"whole-strides-{a}": "(extent_{a} - span_{a}) % stride_{a} == 0"}
_PADS_BELOW_KERNEL = {"pads-below-kernel-{a}": "{before} < kernel_{a} and {after} < kernel_{a}"}


def typed(lines: Callable[[CaseWithFacts], list[str]], case: CaseWithFacts) -> list[str]:
    """A script holds bfloat16 as float32."""
    narrow = [name for name, array in case.inputs.items() if array.dtype.name == "bfloat16"]
    is_narrow = case.facts.get("y_dtype", case.facts["dtype"]) == "bfloat16"
    return [
        *(f"{name} = {name}.astype(bfloat16)" for name in narrow),
        *lines(case),
        *(["y = y.astype(np.float32)"] if is_narrow else []),
    ]


def _zero_point(tensor: str, value: int) -> str:
    return f"np.array([{value}], {tensor}.dtype)"


def _pads(facts: Facts) -> list[int]:
    return [facts[pad] for axis in spatial_axes(facts) for pad in (axis.before, axis.after)]


def _channels_last(case: CaseWithFacts) -> list[int]:
    batch, channels, *image = output_shape(case)
    return [batch, *image, channels]


def _clamp_lines(facts: Facts) -> list[str]:
    return [
        f"ends = np.int8([[{facts['act_min']}], [{facts['act_max']}]]).view(np.uint8).tolist()",
        f'y = run("CLAMP", [y], y.shape, *ends, {NAN})',
    ]


def _convolution(case: CaseWithFacts) -> list[str]:
    facts, is_int8 = case.facts, case.facts["dtype"] == "int8"
    sums, accumulator = ("int32", "INT32") if is_int8 else (facts["dtype"], "FP32")
    lines = ["x, weight = np.moveaxis(x, 1, -1), np.moveaxis(weight, 1, -1)"]
    operator = f"CONV{len(spatial_axes(facts))}D"
    if facts["groups"] > 1:
        operator = "DEPTHWISE_CONV2D"
        shape = (*per_axis(facts, "kernel"), facts["groups"], -1)
        lines.append(f"weight = np.moveaxis(weight, 0, -1).reshape{shape}")
    if not facts["has_bias"]:
        lines.append(f'bias = np.zeros({facts["filters"]}, "{sums}")')
    zeros = _zero_point("x", facts["input_zero_point"]), _zero_point("weight", 0)
    window = _pads(facts), per_axis(facts, "stride"), per_axis(facts, "dilation")
    lines += [
        f"inputs = [x, weight, bias, {', '.join(zeros)}]",
        f"attributes = [*{window}, True, ts.DType.{accumulator}]",
        f'y = run("{operator}", inputs, {_channels_last(case)}, *attributes, dtype="{sums}")',
    ]
    if is_int8:
        zeros = "np.int32([0])", f"np.int8([{facts['output_zero_point']}])"
        lines += [
            f"inputs = [y, multiplier, np.int8(31 - shift), {', '.join(zeros)}]",
            "attributes = [True, ts.RoundingMode.SINGLE_ROUND, True, False, False]",
            'y = run("RESCALE", inputs, y.shape, *attributes, dtype="int8")',
            *_clamp_lines(facts),
        ]
    return [*lines, "y = np.moveaxis(y, -1, 1)"]


def _pool(operator: str, case: CaseWithFacts) -> list[str]:
    facts, is_int8 = case.facts, case.facts["dtype"] == "int8"
    window = per_axis(facts, "kernel"), per_axis(facts, "stride"), _pads(facts)
    inputs, last = "[x]", NAN
    if operator == "AVG_POOL2D":
        inputs, last = f"[x, *[{_zero_point('x', 0)}] * 2]", "ts.DType.FP32"
    return [
        "x = np.moveaxis(x, 1, -1)",
        f'y = run("{operator}", {inputs}, {_channels_last(case)}, *{window}, {last})',
        *(_clamp_lines(facts) if is_int8 else []),
        "y = np.moveaxis(y, -1, 1)",
    ]


def _matmul(case: CaseWithFacts) -> list[str]:
    facts, shape = case.facts, output_shape(case)
    sums = "int32" if facts["dtype"] == "int8" else "float32"
    zeros = ", ".join(_zero_point(name, facts[f"{name}_zero_point"]) for name in "ab")
    return [
        *(f"{name} = {name}.mT" for name in "ab" if facts[f"transpose_{name}"]),
        f"a, b = (np.broadcast_to(t, {shape[:-2]} + t.shape[-2:]) for t in (a, b))",
        "a, b = (t.reshape(-1, *t.shape[-2:]) for t in (a, b))",
        f'y = run("MATMUL", [a, b, {zeros}], [len(a), *{shape[-2:]}], dtype="{sums}")',
        f"y = y.reshape({shape})",
    ]


def convolution(axes: Axes) -> Binding:
    groups = "groups == 1 or depthwise" if len(axes) == 2 else "groups == 1"
    rules = {"groups": groups, **each_axis(axes, _WHOLE_STRIDES)}
    return Binding(partial(typed, _convolution), rules, extras=())


def pool(operator: str, axes: Axes) -> Binding:
    rules = {"no-dilation": undilated(axes), "no-ceil-mode": "not ceil_mode"}
    rules |= each_axis(axes, _WHOLE_STRIDES | _PADS_BELOW_KERNEL)
    if operator == "AVG_POOL2D":
        # Its integer average multiplies by a rounded reciprocal, which no setting describes.
        rules |= {"uncounted-pads": "not count_include_pad", "dtype": "dtype != 'int8'"}
    else:
        rules["dtype"] = "dtype != 'uint8'"
    return Binding(partial(typed, partial(_pool, operator)), rules, extras=())


MATMUL = Binding(
    partial(typed, _matmul),
    {"wide-sums": "y_dtype in ('float32', 'int32')"},
    extras=("int8", "int32", "float32_output"),
)
