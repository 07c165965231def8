"""Sums, means and maxima over any set of axes."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from kfuzz import AxesOf, Binding, CaseWithFacts, Expectation, Expected, add_kernel, refs
from kfuzz.bounds import (
    FLOAT_CONVENTIONS,
    FLOAT_SETTINGS,
    FORMATS,
    NAN_CONVENTIONS,
    NAN_SETTINGS,
    NO_CLAMP,
    STEP_SETTINGS,
    Format,
    Sums,
    accumulator_format,
    allow_any_where,
    allowed_steps,
    bounded,
    candidates_of_maximum,
    codes_within,
    float_events,
    linear_sums,
    real_values,
    selection_bounds,
    sum_events,
    with_nan_setting,
)
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.reduce.coverage import (
    KEEP_GROUP,
    MAXIMUM_EVENTS,
    REDUCTION_CROSSES,
    maximum_events,
)
from kfuzz.operators.nn.shared.dtypes import FLOAT, dtype_extras
from kfuzz.operators.nn.shared.fills import fill_search, fill_sum
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import listed_axes, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    AXIS_GROUPS,
    INTEGER_TYPES,
    MAX_RANK,
    ONE_INPUT,
    PLAIN_DTYPES,
    QUANTIZED_DTYPES,
    QUANTIZED_TYPES,
    SHAPE,
    SHAPE_FACTS,
    SPECIAL_EVENTS,
    quantized_knobs,
    row_bins,
    shape_groups,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    FLAG,
    CStarter,
    Groups,
    KnobTerm,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    Shape,
    TfliteNode,
    add_parts,
    output_shape,
    view_knobs,
)

_KNOBS: dict[str, KnobTerm] = {"shape": SHAPE, "axes": AxesOf("shape"), "keep_dims": FLAG}
_SIZES = row_sizes(listed_axes, "axes == [1]", "terms")
_FACTS = {
    "terms": " * ".join(f"(shape{axis} if {axis} in axes else 1)" for axis in range(MAX_RANK)),
    "outputs": "prod(shape) // terms",
    "reduces_last": "axes[-1] == shape_len - 1",
}
_GROUPS: Groups = {
    **shape_groups(),
    **KEEP_GROUP,
    "axes": [
        f"shape_len == {rank} and axes == {list(axes)}"
        for rank in range(1, MAX_RANK + 1)
        for count in range(1, rank + 1)
        for axes in combinations(range(rank), count)
    ],
    "terms": row_bins("terms"),
    "tails": tail_bins("terms"),
    "inner": AXIS_GROUPS["inner"],
}


def _as_running_mean(sums: Sums, length: int, accumulator: Format) -> Sums:
    """Admit a running mean, as in Welford's method, which rounds at every element, even at a 0."""
    roundings = np.where(sums.terms > 0, length + 2 * math.log(length), 0)
    if accumulator.dtype.itemsize > 2:
        return sums._replace(terms=roundings, quantum=0.0)
    # It must still be kept in float32. In 16 bits it would leave every long row unchecked.
    single = FORMATS["float32"]
    each = single.unit_roundoff * sums.magnitude / length + 2 * single.tiny
    return sums._replace(lost=sums.lost + roundings * each)


@with_nan_setting
@np.errstate(all="ignore")
def _expect_sum(is_mean: bool, case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, terms = case.params, case.inputs["x"], case.facts["terms"]
    axes, keep_dims = p["axes"], p["keep_dims"]
    if x.dtype.name not in FORMATS:
        reference = refs.reduce_mean if is_mean else refs.reduce_sum
        real = reference(real_values(case, "x", "input"), axes, keep_dims)
        y = codes_within(real, p, x.dtype.name, allowed_steps(settings, 1))
        return Expectation({"y": allow_any_where(y, terms * 2 ** (8 * x.itemsize) >= 2**31)})
    sums = linear_sums(
        lambda values, one: refs.reduce_sum(values * one, axes, keep_dims),
        x,
        np.ones((), x.dtype),
        None,
    )
    accumulator = accumulator_format(x.dtype, settings)
    if is_mean and terms > 1:
        sums = _as_running_mean(sums, terms, accumulator)
    y = bounded(sums, FORMATS[x.dtype.name], accumulator, np.array(terms) if is_mean else None)
    return Expectation({"y": y}, float_events(x) | sum_events(sums.total, y))


@with_nan_setting
@np.errstate(all="ignore")
def _expect_maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    maximum = partial(refs.reduce_max, axes=p["axes"], keep_dims=p["keep_dims"])
    if output_format := FORMATS.get(x.dtype.name):
        y = selection_bounds(maximum(x), candidates_of_maximum(maximum, x), output_format)
    else:
        y = Expected(maximum(x).astype(x.dtype), clamp=NO_CLAMP)
    return Expectation({"y": y}, maximum_events(x, tuple(p["axes"])))


def _onnx_lines(operator: str, case: CaseWithFacts) -> list[str]:
    reduces = on_onnx.node(operator, ["x", "axes"], keepdims=str(int(case.params["keep_dims"])))
    return on_onnx.graph_lines(case, [reduces], axes=str(case.params["axes"]))


def _litert_lines(operator: str, case: CaseWithFacts) -> list[str]:
    options = f'"ReducerOptions", keepDims={case.params["keep_dims"]}'
    return on_litert.operator_lines(
        case, operator, options, {"axes": on_litert.int32_operand(case.params["axes"])}
    )


def _tosa_lines(operator: str, case: CaseWithFacts) -> list[str]:
    shape, lines = list(case.inputs["x"].shape), []
    for axis in case.params["axes"]:
        shape[axis] = 1
        attributes = f"{axis}, {on_tosa.NAN}" if operator == "REDUCE_MAX" else axis
        lines.append(f'x = run("{operator}", [x], {shape}, {attributes})')
    return [*lines, f"y = x.reshape({output_shape(case)})"]


def _sum_bindings(name: str) -> dict[str, Binding]:
    """Return the bindings of "sum" or "mean". TOSA has no mean."""
    tosa = {"tosa": on_tosa.binding(partial(_tosa_lines, "REDUCE_SUM"))}
    return {
        "onnxruntime": on_onnx.binding(partial(_onnx_lines, f"Reduce{name.title()}")),
        "torch": on_torch.binding(f"x.{name}({{axes}}, keepdim={{keep_dims}})"),
        **on_litert.bindings(
            partial(_litert_lines, name.upper()), on_litert.NO_16_BIT_FLOATS, extras=QUANTIZED_TYPES
        ),
        **(tosa if name == "sum" else {}),
        "jax": on_jax.binding(f"jnp.{name}(x, {{axes}}, keepdims={{keep_dims}})"),
    }


def _read_onnx(kernel: str, node: OnnxNode) -> Operation:
    axes = node.constant(1) if node.has(1) else node.attributes.get("axes")
    if node.attributes.get("noop_with_empty_axes") and not axes:
        raise LeftOut("it has noop_with_empty_axes and no axes, and so reduces nothing")
    return _reduction(kernel, node.shape(0), axes or range(len(node.shape(0))), node.keeps_dims())


def _read_tflite(kernel: str, node: TfliteNode) -> Operation:
    if not (axes := node.constant(1)):
        raise LeftOut("it has no axes, and so reduces nothing")
    return _reduction(kernel, node.shape(0), axes, bool(node.attributes.get("keep_dims")))


def _reduction(kernel: str, shape: Shape, axes: Sequence[int], keep_dims: bool) -> Operation:
    params = {"axes": sorted({range(len(shape))[axis] for axis in axes}), "keep_dims": keep_dims}
    return f"nn.reduce_{kernel}", {"x": shape}, params


def _parts(name: str, tflite_operator: str) -> Parts:
    return Parts(
        onnx={f"Reduce{name.title()}": partial(_read_onnx, name)},
        tflite={tflite_operator: partial(_read_tflite, name)},
        c=CStarter("nn/reduce/reduction.c"),
    )


for _name in ("sum", "mean"):
    add_kernel(
        f"nn.reduce_{_name}",
        summary=f"the {_name} over some axes",
        inputs=ONE_INPUT,
        knobs={
            "dtype": QUANTIZED_DTYPES,
            **_KNOBS,
            **quantized_knobs("input", "output"),
            **VARIABLE_RANK_OPTIONS,
            **view_knobs(),
        },
        facts={**SHAPE_FACTS, **_FACTS},
        exact_recipe="small",
        extras=dtype_extras(QUANTIZED_TYPES),
        oracle=partial(_expect_sum, _name == "mean"),
        settings=FLOAT_SETTINGS | STEP_SETTINGS,
        conventions=FLOAT_CONVENTIONS,
        sizes=_SIZES,
        strategy=standard.SUM if _name == "sum" else standard.REDUCTION,
        fill=fill_sum,
        recipes=RECIPES,
        bins=variable_rank_bins(
            QUANTIZED_DTYPES,
            groups=_GROUPS,
            crosses=REDUCTION_CROSSES,
            events=SPECIAL_EVENTS | {"judged_exactly": f"{FLOAT} and data == 'small'"},
            relations=["axes_len == shape_len"],
        ),
        frameworks=_sum_bindings(_name),
    )
    add_parts(f"nn.reduce_{_name}", _parts(_name, _name.upper()))

add_kernel(
    "nn.reduce_max",
    summary="the maximum over some axes",
    inputs=ONE_INPUT,
    knobs={"dtype": PLAIN_DTYPES, **_KNOBS, **VARIABLE_RANK_OPTIONS, **view_knobs()},
    facts={**SHAPE_FACTS, **_FACTS},
    exact_recipe="small",
    extras=dtype_extras(INTEGER_TYPES),
    oracle=_expect_maximum,
    settings=NAN_SETTINGS,
    conventions=NAN_CONVENTIONS,
    sizes=_SIZES,
    strategy=standard.REDUCTION,
    fill=fill_search,
    recipes=RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups=_GROUPS,
        crosses=REDUCTION_CROSSES,
        events=MAXIMUM_EVENTS,
        relations=["axes_len == shape_len"],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(partial(_onnx_lines, "ReduceMax"), extras=["int8", "int32"]),
        "torch": on_torch.binding("x.amax({axes}, keepdim={keep_dims})", extras=INTEGER_TYPES),
        **on_litert.bindings(
            partial(_litert_lines, "REDUCE_MAX"),
            on_litert.NO_16_BIT_FLOATS,
            extras=QUANTIZED_TYPES,
            micro_rules=["dtype != 'int16'"],
        ),
        "tosa": on_tosa.binding(partial(_tosa_lines, "REDUCE_MAX"), extras=INTEGER_TYPES),
        "jax": on_jax.binding("jnp.max(x, {axes}, keepdims={keep_dims})", extras=INTEGER_TYPES),
    },
)
add_parts("nn.reduce_max", _parts("max", "REDUCE_MAX"))
