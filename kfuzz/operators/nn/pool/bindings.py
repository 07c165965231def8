"""The pooling operators on each framework."""

from collections.abc import Collection
from functools import partial

import numpy as np

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.frameworks import on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.frameworks.litert_scales import fused_activation
from kfuzz.operators.nn.shared.dtypes import FLOAT, FLOATS
from kfuzz.operators.nn.window.facts import (
    Axes,
    each_axis,
    pad_pairs,
    per_axis,
    tflite_padding,
    undilated,
)
from kfuzz.toolkit import Facts

_NO_CLAMP = {"no-clamp": "act_min == -128 and act_max == 127"}
_ONNX_RULES = {
    "pads-below-kernel-{a}": "{before} < kernel_{a} and {after} < kernel_{a}",
    # Before opset 22 the specification keeps a last window that starts in the end pad. Releases
    # differ on it, and it holds nothing that has a right answer.
    "last-window-{a}": (
        "not ceil_mode or opset >= 22 or overhang_{a} or (extent_{a} - span_{a}) % stride_{a} == 0"
    ),
}
_PADS_BELOW_KERNEL = {"pads-below-kernel-{a}": "{before} < kernel_{a} and {after} < kernel_{a}"}


def average(axes: Axes, knobs: Collection[str]) -> dict[str, Binding]:
    frameworks = {
        "onnxruntime": _onnx_binding("AveragePool", axes, {"dtype": on_onnx.FLOAT_ONLY}, 19),
        "torch": _torch_binding("avg_pool", axes, _torch_average_rules(axes)),
        "jax": Binding(_jax_average_lines, {"dtype": FLOAT}, extras=("count_overhang",)),
    }
    if len(axes) == 2:
        clamp = {"int16-clamp": "dtype != 'int16' or (act_min in (-32768, 0) and act_max == 32767)"}
        frameworks["litert"] = _litert_binding("AVERAGE_POOL_2D", knobs, clamp, "uint8", "int16")
        # TOSA's integer average multiplies by a rounded reciprocal, which no setting describes.
        rules = {"uncounted-pads": "not count_include_pad", "dtype": "dtype != 'int8'"}
        frameworks["tosa"] = _tosa_binding("AVG_POOL2D", axes, rules)
    return frameworks


def maximum(axes: Axes, knobs: Collection[str]) -> dict[str, Binding]:
    onnx_rules = {
        "dtype": "dtype not in ('bfloat16', 'int16')",
        "integer-opset": f"opset >= 12 or {on_onnx.FLOAT_ONLY}",
        **_NO_CLAMP,
    }
    torch_rules = _NO_CLAMP | _torch_pad_rules(axes, unless="not ceil_mode")
    if len(axes) == 1:
        torch_rules["dtype"] = FLOAT
    frameworks = {
        "onnxruntime": _onnx_binding("MaxPool", axes, onnx_rules, 10),
        "torch": _torch_binding("max_pool", axes, torch_rules),
        "jax": Binding(_jax_maximum_lines, _NO_CLAMP, extras=()),
    }
    if len(axes) == 2:
        frameworks["litert"] = _litert_binding("MAX_POOL_2D", knobs, {})
        frameworks["tosa"] = _tosa_binding("MAX_POOL2D", axes, {"dtype": "dtype != 'uint8'"})
    return frameworks


def _onnx_binding(
    operator: str, axes: Axes, rules: dict[str, str], first_dilated_opset: int
) -> Binding:
    limits = {
        **rules,
        "dilation-opset": f"opset >= {first_dilated_opset} or ({undilated(axes)})",
        "ceil-mode-opset": "not ceil_mode or opset >= 10",
        **each_axis(axes, _ONNX_RULES),
    }
    lines = partial(_onnx_lines, operator)
    return Binding(lines, on_onnx.supports(limits), ("opset", "ort_optimize"), extras=())


def _onnx_lines(operator: str, case: CaseWithFacts) -> list[str]:
    pool = on_onnx.node(operator, ["x"], **on_onnx.window_attributes(case.facts))
    return on_onnx.model_lines(case.facts, [pool], ["x"])


def _torch_binding(kind: str, axes: Axes, rules: dict[str, str]) -> Binding:
    lines = partial(_torch_lines, f"{kind}{len(axes)}d")
    return Binding(lines, rules, on_torch.memory_format_option(axes), extras=())


def _torch_pad_rules(axes: Axes, unless: str) -> dict[str, str]:
    """Return rules that limit pads to those PyTorch accepts, except where `unless` holds."""
    conditions = {
        "equal-pads-{a}": f"{{before}} == {{after}} or {unless}",
        "pads-to-half-kernel-{a}": f"2 * {{before}} <= kernel_{{a}} or {unless}",
    }
    return each_axis(axes, conditions)


def _torch_average_rules(axes: Axes) -> dict[str, str]:
    # In ceil mode a window may start in added padding, but not in the operator's own.
    pads = _torch_pad_rules(axes, unless="(count_include_pad and not ceil_mode)")
    rules = {"dtype": FLOAT, "no-dilation": undilated(axes), **pads}
    if len(axes) == 3:  # it has no 16-bit kernel for the CPU, and needs a whole window of input
        rules["dtype"] = "dtype == 'float32'"
        rules |= each_axis(axes, {"whole-window-{a}": "kernel_{a} <= {size}"})
    return rules


def _torch_lines(function: str, case: CaseWithFacts) -> list[str]:
    """Return the lines for PyTorch, which takes one pad for both ends of an axis.

    That pad is at most half the window. The rest of the padding is added to the input.
    """
    facts, dtype = case.facts, case.facts["dtype"]
    by_axis = zip(pad_pairs(facts), per_axis(facts, "kernel"), strict=True)
    own = [min(before, after, kernel // 2) for (before, after), kernel in by_axis]
    return [
        *on_torch.to_tensors(["x"], dtype),
        *on_torch.pad_lines(on_torch.split_pads(facts, own), _torch_pad_value(function, dtype)),
        *on_torch.window_call(function, facts, ["x"], own),
        on_torch.to_numpy(dtype),
    ]


def _torch_pad_value(function: str, dtype: str) -> str:
    if not function.startswith("max_pool"):
        return "0"
    return "-np.inf" if dtype in FLOATS else f"torch.iinfo(torch.{dtype}).min"


def _litert_binding(
    operator: str, knobs: Collection[str], rules: dict[str, str], *extras: str
) -> Binding:
    return Binding(
        partial(_litert_lines, operator),
        tflite_padding(knobs) | {"dtype": on_litert.NO_16_BIT_FLOATS} | rules,
        ("resolver",),
        extras=("activation", *extras),
    )


def _litert_lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts, dtype = case.facts, case.facts["dtype"]
    if dtype in ("uint8", "int16") and operator == "MAX_POOL_2D":  # those cases have no clamp
        facts = facts | {"act_min": np.iinfo(dtype).min, "act_max": np.iinfo(dtype).max}
    # A pool's zero point changes no output, so it can be put wherever the clamp starts.
    zero_point = facts["act_min"] if dtype in ("int8", "uint8") else 0
    activation, scale = fused_activation(facts | {"output_zero_point": zero_point})
    quantization = f"{[] if dtype == 'float32' else [scale]}, {zero_point}"
    options = on_litert.window_options(facts, activation)
    options |= {"filterHeight": facts["kernel_h"], "filterWidth": facts["kernel_w"]}
    operands = {
        "x": f"x.transpose(0, 2, 3, 1), {quantization}",
        "y": f"np.empty({on_litert.nhwc_output_shape(facts)}, x.dtype), {quantization}",
    }
    return on_litert.window_lines(operator, "Pool2DOptions", facts, options, operands)


def _tosa_binding(operator: str, axes: Axes, rules: dict[str, str]) -> Binding:
    limits = {
        "no-dilation": undilated(axes),
        "no-ceil-mode": "not ceil_mode",
        **each_axis(axes, on_tosa.WHOLE_STRIDES | _PADS_BELOW_KERNEL),
        **rules,
    }
    return Binding(
        partial(on_tosa.with_bfloat16, partial(_tosa_lines, operator)), limits, extras=()
    )


def _tosa_lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts, is_int8 = case.facts, case.facts["dtype"] == "int8"
    window = per_axis(facts, "kernel"), per_axis(facts, "stride"), on_tosa.flat_pads(facts)
    inputs, last = "[x]", on_tosa.NAN
    if operator == "AVG_POOL2D":
        inputs, last = f"[x, *[{on_tosa.zero_point('x', 0)}] * 2]", "ts.DType.FP32"
    return [
        "x = np.moveaxis(x, 1, -1)",
        f'y = run("{operator}", {inputs}, {on_tosa.nhwc_output_shape(case)}, *{window}, {last})',
        *(on_tosa.clamp_lines(facts) if is_int8 else []),
        "y = np.moveaxis(y, -1, 1)",
    ]


def _overhangs(facts: Facts) -> list[int]:
    """Return how far ceil mode's last window reaches past the end pad of each axis."""
    by_axis = zip(
        *(per_axis(facts, name) for name in ("out", "stride", "span", "extent")), strict=True
    )
    return [max((out - 1) * stride + span - extent, 0) for out, stride, span, extent in by_axis]


def _jax_reduce_window(facts: Facts, arguments: str, pads: list[tuple[int, int]]) -> str:
    """Return a call of `lax.reduce_window`. In place of ceil mode, it gets longer end pads."""
    ends = zip(pads, _overhangs(facts), strict=True)
    padding = [(0, 0), (0, 0), *((before, after + more) for (before, after), more in ends)]
    kernel, strides, dilations = (
        (1, 1, *per_axis(facts, name)) for name in ("kernel", "stride", "dilation")
    )
    dilated = f", window_dilation={dilations}" if max(dilations) > 1 else ""
    return f"lax.reduce_window({arguments}, {kernel}, {strides}, {padding}{dilated})"


def _jax_average_lines(case: CaseWithFacts) -> list[str]:
    facts, pads = case.facts, pad_pairs(case.facts)
    lines = [f"sums = {_jax_reduce_window(facts, 'x, 0.0, lax.add', pads)}"]
    if facts["count_include_pad"]:
        sizes, uncounted = per_axis(facts, "extent"), [(0, 0)] * len(pads)
    else:
        sizes, uncounted = list(case.inputs["x"].shape[2:]), pads
    if facts["count_overhang"] or not any([*map(any, uncounted), *_overhangs(facts)]):
        lines.append(f"counts = np.float32({facts['taps']})")
    else:
        lines.append(f"ones = jnp.ones({(1, 1, *sizes)}, jnp.float32)")
        lines.append(f"counts = {_jax_reduce_window(facts, 'ones, 0.0, lax.add', uncounted)}")
    return [*lines, "y = (sums / counts).astype(x.dtype)"]


def _jax_maximum_lines(case: CaseWithFacts) -> list[str]:
    facts, dtype = case.facts, case.facts["dtype"]
    lowest = "-np.inf" if dtype in FLOATS else f"np.{dtype}(np.iinfo(np.{dtype}).min)"
    return [f"y = {_jax_reduce_window(facts, f'x, {lowest}, lax.max', pad_pairs(facts))}"]
