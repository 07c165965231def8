"""Layer norm and RMS norm. docs/reference/library-operators.md explains their bounds."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from kfuzz import Binding, CaseWithFacts, Expectation, Expected, add_kernel, refs
from kfuzz.bounds import (
    FLOAT_CONVENTIONS,
    FLOAT_SETTINGS,
    FORMATS,
    Format,
    accumulator_format,
    allow_any_where,
    float_events,
    floats_between,
    require_nan,
    with_error_model,
    with_nan_setting,
)
from kfuzz.operators.nn.frameworks import on_jax, on_onnx, on_torch
from kfuzz.operators.nn.shared.dtypes import FLOATS
from kfuzz.operators.nn.shared.fills import fill_norm
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import last_axis, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    SHAPE,
    SHAPE_FACTS,
    SPECIAL_EVENTS,
    row_bins,
    shape_groups,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    Array,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Release,
    Settings,
    add_parts,
    view_knobs,
)

# Roundings of the difference from the mean, the root and its reciprocal, two products and the bias,
# with one spare.
NORM_ROUNDINGS = 7
STATISTIC_ROUNDINGS = 4  # beside a sum's additions: a difference, its square, and the division
EPSILONS = tuple(float(np.float32(each)) for each in (1e-5, 1e-6, 1e-3, 1e-12, 0.1))
RMS_NORM_OPSET = 23
VARIANCE_SETTINGS = {"variance": ("two-pass", "one-pass")}
VARIANCE_CONVENTIONS = {
    "a variance that is the mean square less the square of the mean": {"variance": "one-pass"}
}


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, weight, bias = (case.inputs.get(name, np.zeros(1)) for name in ("x", "weight", "bias"))
    output_format, accumulator = FORMATS[x.dtype.name], accumulator_format(x.dtype, settings)
    epsilon, is_centred = case.params["epsilon"], "has_bias" in case.facts
    reference: Callable[..., Array] = partial(refs.rms_norm, epsilon=epsilon)
    if is_centred:
        reference = partial(refs.layer_norm, bias=None, epsilon=epsilon)
    value = reference(**case.inputs)
    is_one_pass = is_centred and settings["variance"] == "one-pass"
    inputs = (each.astype(np.float64) for each in (x, weight, bias))
    y, variance = _norm_bounds(
        value,
        *inputs,
        epsilon=epsilon,
        is_centred=is_centred,
        is_one_pass=is_one_pass,
        output_format=output_format,
        accumulator=accumulator,
    )
    if is_one_pass:
        reference = partial(reference, one_pass=True)
    y = require_nan(y, np.asarray(np.isnan(x).any(axis=-1, keepdims=True)))
    y = with_error_model(y, value, reference, case.inputs, settings)
    events = float_events(x) | {"epsilon_matters": bool((variance < 10 * epsilon).any())}
    return Expectation({"y": y}, events)


def _norm_bounds(
    value: Array,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    epsilon: float,
    is_centred: bool,
    is_one_pass: bool,
    output_format: Format,
    accumulator: Format,
) -> tuple[Expected, Array]:
    """Return the bounds of a norm's outputs, and each row's variance.

    They admit a variance in one pass if it stays in the accumulator, and leave it to the error
    model to reject that. With `is_one_pass`, its terms may also be stored in the output's format.
    """

    def mean_of(values: Array) -> Array:
        return np.asarray(values.mean(axis=-1, keepdims=True))

    length, unit = x.shape[-1], output_format.unit_roundoff + FORMATS["float32"].unit_roundoff
    # Adding 0 rounds nothing, but a centred value is seldom 0.
    terms = length if is_centred else np.count_nonzero(x, axis=-1, keepdims=True)
    growth = np.expm1(
        (terms + STATISTIC_ROUNDINGS) * math.log1p(accumulator.unit_roundoff * (1 + 2.0**-11))
    )
    mean, square = mean_of(x) * is_centred, mean_of(x * x)
    mean_error = (
        growth * mean_of(np.abs(x)) + unit * np.abs(mean)
    ) * is_centred + output_format.tiny
    flushed = np.where(
        np.abs(x) < output_format.tiny, np.abs(x), 0
    )  # what flushing an input can lose
    mean_error += (mean_of(flushed) + accumulator.tiny) * is_centred  # partial sums may flush too
    variance = mean_of((x - mean) ** 2)
    spread = growth * square + mean_error * (2 * np.abs(mean) + mean_error)
    spread += (
        2 * unit * (variance + epsilon)
        + 3 * accumulator.tiny
        + 2 * output_format.tiny * np.sqrt(square)
    )
    if is_one_pass:  # each square, their mean, and the square of the mean
        spread += 3 * (unit * square + output_format.tiny)
    min_variance = variance + epsilon - spread
    root, max_root = (variance + epsilon) ** -0.5, min_variance**-0.5
    centred = np.abs(x - mean)
    centred_error = mean_error + flushed * is_centred
    # A subnormal difference from the mean may be flushed too.
    may_vanish = is_centred & (centred < output_format.tiny + centred_error)
    centred_error = np.where(may_vanish, np.maximum(centred_error, centred), centred_error)
    error = np.abs(weight) * (centred * (max_root - root) + centred_error * max_root)
    # Some kernels scale x and the mean apart, and subtract afterwards.
    sizes = (np.abs(x) + np.abs(mean)) * max_root * np.abs(weight) + np.abs(bias)
    error += math.expm1(NORM_ROUNDINGS * math.log1p(unit)) * sizes
    error += output_format.tiny * (2 + np.abs(weight) + centred * max_root)
    y = floats_between(value, value - error, value + error, output_format)
    may_overflow = (4 * square * length > accumulator.largest) | (
        2 * np.maximum(sizes, max_root) > output_format.largest
    )
    return allow_any_where(y, ~(min_variance > 0) | may_overflow), variance


def _onnx_lines(operator: str, opset: int, case: CaseWithFacts) -> list[str]:
    return on_onnx.graph_lines(
        case, [on_onnx.node(operator, [*case.inputs], epsilon=case.params["epsilon"])], opset
    )


def _onnx_rms_norm_limits(release: Release | None) -> list[str]:
    is_older = release is not None and release < on_onnx.FIRST_WITH_OPSET[RMS_NORM_OPSET]
    return [on_onnx.FLOAT_ONLY, *(["False"] if is_older else [])]


def _torch_layer_norm(case: CaseWithFacts) -> str:
    return f"F.layer_norm(x, weight.shape, {', '.join([*case.inputs][1:])}, eps={{epsilon}})"


def _jax_layer_norm(case: CaseWithFacts) -> str:
    bias = " + bias" if "bias" in case.inputs else ""
    return "jax.nn.standardize(x, epsilon={epsilon}) * weight" + bias


def _read_onnx(kernel: str, node: OnnxNode) -> Operation:
    if node.axis(-1) != len(node.shape(0)) - 1:
        raise LeftOut("it normalises over more than the last axis")
    params = {"epsilon": node.attributes.get("epsilon", 1e-5)}
    return f"nn.{kernel}", node.operands("x", "weight", "bias"), params


_BINDINGS = {
    "layer_norm": {
        "onnxruntime": on_onnx.binding(partial(_onnx_lines, "LayerNormalization", on_onnx.OPSET)),
        "torch": on_torch.binding(_torch_layer_norm),
        "jax": on_jax.binding(_jax_layer_norm),
    },
    "rms_norm": {
        "onnxruntime": Binding(
            partial(_onnx_lines, "RMSNormalization", RMS_NORM_OPSET),
            _onnx_rms_norm_limits,
            ["ort_optimize"],
        ),
        "torch": on_torch.binding("F.rms_norm(x, weight.shape, weight, {epsilon})"),
        # About a mean of 0, the variance is the mean square.
        "jax": on_jax.binding("jax.nn.standardize(x, mean=0.0, epsilon={epsilon}) * weight"),
    },
}

for _name, _onnx_operator, _optional in (
    ("layer_norm", "LayerNormalization", ["bias"]),
    ("rms_norm", "RMSNormalization", []),
):
    add_kernel(
        f"nn.{_name}",
        summary=f"{'layer' if _optional else 'root mean square'} normalisation over the last axis",
        inputs={
            "x": ("dtype", ("*shape",)),
            **dict.fromkeys(["weight", *_optional], ("dtype", ("shape_last",))),
        },
        optional=_optional,
        knobs={
            "dtype": FLOATS,
            "shape": SHAPE,
            "epsilon": EPSILONS,
            **VARIABLE_RANK_OPTIONS,
            **view_knobs(several_inputs=True, in_place=True),
        },
        facts={**SHAPE_FACTS, "rows": "prod(shape) // shape_last"},
        oracle=oracle,
        settings=FLOAT_SETTINGS | (VARIANCE_SETTINGS if _optional else {}),
        conventions=(VARIANCE_CONVENTIONS if _optional else {}) | FLOAT_CONVENTIONS,
        sizes=row_sizes(last_axis),
        strategy=standard.ROWS,
        fill=fill_norm,
        recipes=(*RECIPES, "offset", "sparse"),
        bins=variable_rank_bins(
            FLOATS,
            groups={
                **shape_groups(),
                "row": row_bins("shape_last"),
                "tails": tail_bins("shape_last"),
                "rows": ["rows == 1", *tail_bins("rows")],
                "bias": ["has_bias", "not has_bias"] if _optional else [],
            },
            crosses=[("tails", "dtype"), ("tails", "rows"), ("tails", "bias")],
            events=SPECIAL_EVENTS | {"epsilon_matters": "data == 'tiny'"},
        ),
        frameworks=_BINDINGS[_name],
    )
    add_parts(
        f"nn.{_name}",
        Parts(
            onnx={_onnx_operator: partial(_read_onnx, _name)}, c=CStarter("nn/norm/normalization.c")
        ),
    )
