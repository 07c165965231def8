"""Element-wise operators of two tensors, which broadcast as in NumPy."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from kfuzz import (
    Bins,
    CaseWithFacts,
    Expectation,
    Expected,
    ListOf,
    Rule,
    Sizes,
    Values,
    add_kernel,
)
from kfuzz.bounds import (
    FORMATS,
    INFINITY_CONVENTIONS,
    INFINITY_SETTINGS,
    NAN_CONVENTIONS,
    NAN_SETTINGS,
    NO_CLAMP,
    STEP_SETTINGS,
    UNDER_ONE_STEP,
    allowed_steps,
    clamp_bounds,
    clamp_ends,
    codes_within,
    float_events,
    floats_between,
    maybe_flushed,
    real_values,
    require_nan,
    selection_bounds,
    with_nan_setting,
)
from kfuzz.operators.nn.elementwise import binary_bindings
from kfuzz.operators.nn.elementwise.infinities import with_infinity_rule
from kfuzz.operators.nn.shared.dtypes import FLOAT, dtype_extras
from kfuzz.operators.nn.shared.fills import fill_parts
from kfuzz.operators.nn.shared.formats import ACTIVATION, FUSED, clamp_knobs, clamp_rules
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.products import CLAMPS
from kfuzz.operators.nn.shared.sizes import REAL_ROWS, TILE
from kfuzz.operators.nn.shared.variable_rank import (
    INTEGER_TYPES,
    MAX_RANK,
    PLAIN_DTYPES,
    QUANTIZED,
    QUANTIZED_DTYPES,
    QUANTIZED_TYPES,
    SPECIAL_EVENTS,
    quantized_knobs,
    row_bins,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.refs import ARITHMETIC, CHOICES
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    SIZE,
    CStarter,
    Groups,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    RtlStarter,
    Settings,
    TfliteNode,
    add_parts,
    in_place_only_if,
    view_knobs,
)

_INPUTS = {"a": ("dtype", ("*a_shape",)), "b": ("dtype", ("*b_shape",))}
_INT16 = "dtype == 'int16'"

_SHAPE = ListOf(SIZE, length=range(MAX_RANK + 1), from_end=True)
# Each axis of both inputs, counted from the end. One that an input lacks reads as 1.
_AXES = [(f"a_shape_{i}", f"b_shape_{i}") for i in range(1, MAX_RANK + 1)]
_BROADCAST = Rule(
    "shapes-broadcast",
    " and ".join(f"({a} == {b} or {a} == 1 or {b} == 1)" for a, b in _AXES),
    enforced=False,
)
_FACTS = {
    "rank": "max(a_shape_len, b_shape_len)",
    "row": "max(a_shape_1, b_shape_1)",  # the output's last axis
    "outputs": " * ".join(f"max({a}, {b})" for a, b in _AXES),
    "a_elements": "prod(a_shape)",
    "b_elements": "prod(b_shape)",
    "a_is_broadcast": "a_elements < outputs",
    "b_is_broadcast": "b_elements < outputs",
    "work": "outputs",
    "footprint": "outputs",
}
_GROUPS: Groups = {
    "rank": [f"rank == {rank}" for rank in range(MAX_RANK + 1)],
    "row": row_bins("row"),
    "tails": tail_bins("row"),
    "broadcast": [
        "not a_is_broadcast and not b_is_broadcast",
        *(f"prod({name}_shape) == 1 and outputs > 1" for name in "ab"),
        *(f"{name}_is_broadcast and prod({name}_shape) > 1" for name in "ab"),
        "a_is_broadcast and b_is_broadcast",
    ],
    "broadcast axis": [
        f"{one} == 1 and {other} > 1 and prod({one[:-2]}) > 1"
        for pair in _AXES
        for one, other in (pair, pair[::-1])
    ],
    "ranks": [
        "a_shape_len < b_shape_len",
        "a_shape_len > b_shape_len",
        "a_shape_len == 0",
        "b_shape_len == 0",
    ],
}
_MATRICES = "a_shape == [{0}, {1}] and b_shape == [{0}, {1}]"
_SIZES = Sizes(
    lengths=["row", "max(a_shape_2, b_shape_2)"],
    products=["outputs", "a_elements", "b_elements"],
    tiles={"max(a_shape_2, b_shape_2)": TILE, "row": TILE},
    real={_MATRICES.format(*shape): _MATRICES.format(*shape) for shape in REAL_ROWS},
    huge=[_MATRICES.format("huge_rows", "huge_row")],
    independent=_AXES[::-1],
)
_IN_PLACE = in_place_only_if("not a_is_broadcast and a_shape_len >= b_shape_len")
_OPTIONS = VARIABLE_RANK_OPTIONS | view_knobs(several_inputs=True, in_place=True)
_ONNX_NAMES = {
    "add": ("Add", "Sum"),
    "sub": ("Sub",),
    "mul": ("Mul",),
    "minimum": ("Min",),
    "maximum": ("Max",),
}


@with_nan_setting
@np.errstate(all="ignore")
def _expect_arithmetic(operation: np.ufunc, case: CaseWithFacts, settings: Settings) -> Expectation:
    p, a, b = case.params, case.inputs["a"], case.inputs["b"]
    if a.dtype.name not in FORMATS:
        real = operation(real_values(case, "a", "a"), real_values(case, "b", "b"))
        steps = allowed_steps(settings, UNDER_ONE_STEP)
        return Expectation({"y": codes_within(real, p, a.dtype.name, steps)})
    output_format, clamp = FORMATS[a.dtype.name], CLAMPS[p["activation"]]
    operands = product(maybe_flushed(a, output_format), maybe_flushed(b, output_format))
    # float64 has over twice the digits, so rounding its result again gives the nearest.
    results = np.array([operation(*each) for each in operands])
    value, low, high = results[0], results.min(axis=0), results.max(axis=0)
    if clamp:
        value, (low, high) = value.clip(*clamp), clamp_bounds(low, high, output_format, clamp)
    y = floats_between(value, low, high, output_format)
    y = require_nan(y, np.isnan(value), clamp_ends(clamp))
    y = with_infinity_rule(y, [results[0]], settings)  # which is finite only if both operands are
    return Expectation({"y": y}, float_events(a))


@with_nan_setting
@np.errstate(all="ignore")
def _expect_choice(operation: np.ufunc, case: CaseWithFacts, settings: Settings) -> Expectation:
    a, b = case.inputs["a"], case.inputs["b"]
    if a.dtype.name not in FORMATS:
        return Expectation({"y": Expected(np.asarray(operation(a, b)), clamp=NO_CLAMP)})
    left, right = a.astype(np.float64), b.astype(np.float64)
    value, other = np.asarray(operation(left, right)), np.fmax(left, right)
    y = selection_bounds(value, (other, other), FORMATS[a.dtype.name])
    y = with_infinity_rule(require_nan(y, np.isnan(other)), [left, right], settings)
    return Expectation({"y": y}, float_events(a))


def _bins(dtypes: Sequence[str]) -> Bins:
    return variable_rank_bins(
        dtypes,
        _GROUPS,
        crosses=[
            ("broadcast", "dtype"),
            ("broadcast", "tails"),
            ("tails", "dtype"),
            ("broadcast", "rank"),
        ],
        events=SPECIAL_EVENTS,
        relations=["a_is_broadcast or b_is_broadcast", "a_shape_len != b_shape_len"],
    )


def _read_onnx(kernel: str, node: OnnxNode) -> Operation:
    if len(node.inputs) != 2:
        raise LeftOut("it does not have two inputs")
    node.ignore("broadcast")  # which the first opsets had to ask for
    return f"nn.{kernel}", node.operands("a", "b"), {}


def _read_tflite(kernel: str, node: TfliteNode) -> Operation:
    node.ignore("pot_scale_int16")  # a hint about the scales, which are generated
    return f"nn.{kernel}", {"a": node.shape(0), "b": node.shape(1)}, {}


def _parts(name: str, rtl_values: Sequence[str] = ()) -> Parts:
    operands = {"a": "outputs", "b": "outputs"}
    return Parts(
        onnx=dict.fromkeys(_ONNX_NAMES[name], partial(_read_onnx, name)),
        tflite={name.upper(): partial(_read_tflite, name)},
        c=CStarter("nn/elementwise/binary.c"),
        rtl=RtlStarter("nn/elementwise/binary.sv", rtl_values, operands, ["dtype == int8"]),
    )


for _name, _operation in ARITHMETIC.items():
    add_kernel(
        f"nn.{_name}",
        summary=f"{_operation.__name__} two tensors, which broadcast",
        inputs=_INPUTS,
        knobs={
            "dtype": QUANTIZED_DTYPES,
            "a_shape": _SHAPE,
            "b_shape": _SHAPE,
            **quantized_knobs("a", "b", "output"),
            **clamp_knobs(QUANTIZED, _INT16, "False"),
            "activation": Values(ACTIVATION.values, when=FLOAT),
            **_OPTIONS,
        },
        facts=_FACTS,
        rules=[_BROADCAST, *clamp_rules(_INT16, "False"), _IN_PLACE],
        extras=dtype_extras(QUANTIZED_TYPES) | {"activation": FUSED},
        oracle=partial(_expect_arithmetic, _operation),
        settings=STEP_SETTINGS | NAN_SETTINGS | INFINITY_SETTINGS,
        conventions=NAN_CONVENTIONS | INFINITY_CONVENTIONS,
        sizes=_SIZES,
        strategy=standard.PRODUCT if _name == "mul" else standard.BINARY,
        fill=fill_parts,
        recipes=RECIPES,
        bins=_bins(QUANTIZED_DTYPES),
        frameworks=binary_bindings.arithmetic(_name),
    )
    add_parts(
        f"nn.{_name}",
        _parts(_name, ["a_zero_point", "b_zero_point", "output_zero_point", "act_min", "act_max"]),
    )

for _name, _operation in CHOICES.items():
    add_kernel(
        f"nn.{_name}",
        summary=f"the {_name} of two tensors, which broadcast",
        inputs=_INPUTS,
        knobs={"dtype": PLAIN_DTYPES, "a_shape": _SHAPE, "b_shape": _SHAPE, **_OPTIONS},
        facts=_FACTS,
        rules=[_BROADCAST, _IN_PLACE],
        extras=dtype_extras(INTEGER_TYPES),
        oracle=partial(_expect_choice, _operation),
        settings=NAN_SETTINGS | INFINITY_SETTINGS,
        conventions=NAN_CONVENTIONS | INFINITY_CONVENTIONS,
        sizes=_SIZES,
        strategy=standard.BINARY,
        fill=fill_parts,
        recipes=RECIPES,
        bins=_bins(PLAIN_DTYPES),
        frameworks=binary_bindings.choice(_name),
    )
    add_parts(f"nn.{_name}", _parts(_name))
