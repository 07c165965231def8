"""Declares the CV18xx element-wise arithmetic, and its lookup table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.cv18xx.bins import BF16, BYTE, SPECIAL_EVENTS, dtype_bins, scalar_scale_bins
from kfuzz.operators.cv18xx.common import LEFT_SHIFT, RSHIFT, SCALE, X, add_chip_kernel, bf16_bits
from kfuzz.operators.cv18xx.results import bf16_result, low_byte, scaled_result, special_events
from kfuzz.operators.kernel import Oracle, Settings
from kfuzz.operators.sizes import Sizes
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE, Knobs, knobs_of
from kfuzz.operators.window_sizes import CHANNEL_TILE, PIXEL_TILE, REAL_IMAGES
from kfuzz.refs.cv18xx import narrow_bf16, operands
from kfuzz.refs.cv18xx_arithmetic import added
from kfuzz.refs.formats import BFLOAT16, bf16_from_bits
from kfuzz.strategies import cv18xx_arithmetic as strategies

_AXES = ("batch", "channels", "height", "width")
_Operation = Callable[[Array, Array], Array]


def _second_operand(case: CaseWithFacts) -> Array:
    """Return `b`, or else the constant. Of an integer, only the bits of an operand count."""
    p, a = case.params, case.inputs["a"]
    if "b" in case.inputs:
        return case.inputs["b"]
    if a.dtype == BFLOAT16:
        return np.array(bf16_from_bits(p["b_const_fp"]))
    is_signed = p.get("b_signed", dtype_of(a).is_signed)
    if case.kernel == "cv18xx.add":
        return np.array(p["b_const"] if is_signed else p["b_const"] % 2**16)
    return np.array(low_byte(p["b_const"], is_signed))


@np.errstate(all="ignore")
def _arithmetic(operation: _Operation, case: CaseWithFacts, settings: Settings) -> Expectation:
    p, a, b, c = case.params, case.inputs["a"], _second_operand(case), case.inputs.get("c")
    if a.dtype != BFLOAT16:
        sums = operation(a.astype(np.int64), b)
        return scaled_result(sums if c is None else sums + (c.astype(np.int64) << p["lshift"]), p)
    if operation is np.multiply:
        sums = added(0 if c is None else c.astype(np.float32), operands(a) * operands(b))
    else:
        sums = added(operands(a), -operands(b) if operation is np.subtract else operands(b))
    return bf16_result(sums, a, p.get("relu", False))


def _choice(operation: _Operation, case: CaseWithFacts, settings: Settings) -> Expectation:
    a, b = case.inputs["a"], _second_operand(case)
    if a.dtype != BFLOAT16:
        return Expectation({"y": Expected(operation(a, b).astype(a.dtype))})
    y = narrow_bf16(operation(operands(a), operands(b)), relu=False)
    return Expectation({"y": Expected(y)}, special_events(a))


def _lookup(case: CaseWithFacts, settings: Settings) -> Expectation:
    x = case.inputs["x"]
    return Expectation({"y": Expected(case.inputs["table"][x.view(f"u{x.itemsize}") & 0xFF])})


_GROUPS = {
    "batch": ("batch == 1", "batch == 2", "batch > 2"),
    "channels": ("channels == 1", "1 < channels < lanes", "channels == lanes", "channels > lanes"),
    "plane": ("height * width == 1", "height * width % 16 == 0", "height > 1 and width % 2 == 1"),
    "second operand": ("has_b", "not has_b"),
    "constant": ("b_const < 0", "b_const > 127", "b_const > 255", "b_const_fp >= 32768"),
    "sign of b": (f"{BYTE} and b_signed", f"{BYTE} and not b_signed"),
    "lshift": (f"{BYTE} and lshift == 0", "0 < lshift < 16", "lshift >= 16"),
}
_CROSSES = (
    *(("dtype", "second operand", "relu"), ("integer dtype", "sign of b", "second operand")),
    *(("batch", "channels"), ("dtype", "channels"), ("channels", "plane")),
    *(("integer dtype", "output type"), ("second operand", "output type"), ("lshift", "shift")),
)
_REAL = [f"channels == {count} and height == width == {side}" for count, side in REAL_IMAGES]
_SIZES = Sizes(
    tiles={"channels": CHANNEL_TILE, "height": PIXEL_TILE, "width": PIXEL_TILE},
    real={text: text for text in _REAL},
    independent=_AXES,
)
_BF16_EVENTS = SPECIAL_EVENTS | {
    "bf16_tie": f"{BF16} and data == 'ties' and outputs > 30",
    "invalid_sum": f"{BF16} and data == 'specials'",
}


def _declare(
    name: str,
    summary: str,
    oracle: Oracle,
    inputs: Mapping[str, Tensor],
    knobs: Knobs,
    events: Mapping[str, str],
    dtypes: Sequence[str] = ("int8", "uint8", "bfloat16"),
) -> None:
    output = f"dtype if {BF16} else out_dtype" if "out_dtype" in knobs else "dtype"
    groups = _GROUPS | {"dtype": dtype_bins(dtypes), "integer dtype": dtype_bins(dtypes[:-1])}
    add_chip_kernel(
        f"cv18xx.{name}",
        summary=summary,
        inputs=inputs,
        knobs={"dtype": tuple(dtypes), **knobs_of(SIZE, *_AXES), **knobs},
        facts={
            **dict.fromkeys(("outputs", "work", "footprint"), " * ".join(_AXES)),
            "y_dtype": output,
        },
        rules=[LEFT_SHIFT] * ("multiplier" in knobs),
        oracle=oracle,
        strategy=strategies.ELEMENTWISE,
        fill=partial(strategies.fill_elementwise, name),
        bins=scalar_scale_bins(groups, _CROSSES, events, growable=_AXES),
        sizes=_SIZES,
    )


def _constant(values: range) -> Knobs:
    return {
        "has_b": Values((True, False)),
        "b_const": Values(values, when=f"{BYTE} and not has_b"),
        "b_const_fp": bf16_bits(when=f"{BF16} and not has_b"),
    }


def _output(*dtypes: str, unsigned: str | None = None) -> Values:
    """Return the knob of an integer output, whose default is uint8 where that is the only one."""
    return Values(dtypes, when=BYTE, default_where={unsigned: "uint8"} if unsigned else {})


_B = Tensor("dtype", _AXES, when="has_b")
_FACTOR = Tensor(f"'bfloat16' if {BF16} else 'int8' if b_signed else 'uint8'", _AXES, when="has_b")
_BYTE_CONSTANT = _constant(range(-128, 256))
_PRODUCT: Knobs = {**_BYTE_CONSTANT, "b_signed": Values((True, False), when=BYTE), "relu": FLAG}
_ANY_OUTPUT = ("int8", "uint8", "int16")

_declare(
    "add",
    "element-wise sum",
    partial(_arithmetic, np.add),
    {"a": X, "b": _B},
    _constant(range(-(2**15), 2**15))
    | {
        "rshift": RSHIFT,
        "relu": FLAG,
        "out_dtype": _output(*_ANY_OUTPUT, unsigned="dtype == 'uint8'"),
    },
    _BF16_EVENTS | {"sum_past_16_bits": "dtype == 'int16' and data == 'extremes'"},
    dtypes=("int8", "uint8", "int16", "bfloat16"),
)
_declare(
    "sub",
    "element-wise difference",
    partial(_arithmetic, np.subtract),
    {"a": X, "b": X},
    {"rshift": RSHIFT, "out_dtype": _output("int8", "int16")},
    _BF16_EVENTS | {"sum_past_16_bits": "dtype == 'int16' and data == 'extremes'"},
    dtypes=("int8", "int16", "bfloat16"),
)
_declare(
    "mul",
    "element-wise product, scaled by a shift or a multiplier",
    partial(_arithmetic, np.multiply),
    {"a": X, "b": _FACTOR},
    _PRODUCT
    | SCALE
    | {"out_dtype": _output(*_ANY_OUTPUT, unsigned="dtype == 'uint8' and not b_signed")},
    _BF16_EVENTS,
)
_declare(
    "mac",
    "element-wise product, added to a third tensor",
    partial(_arithmetic, np.multiply),
    {"a": X, "b": _FACTOR, "c": Tensor(f"'bfloat16' if {BF16} else 'int16'", _AXES)},
    _PRODUCT
    | {
        "lshift": Values(range(32), when=BYTE),
        "rshift": RSHIFT,
        "out_dtype": _output("int8", "int16"),
    },
    _BF16_EVENTS | {"accumulator_wraps": "lshift > 16 and data == 'extremes'"},
)
for _name, _operation in (("maximum", np.maximum), ("minimum", np.minimum)):
    _oracle = partial(_choice, _operation)
    _declare(
        _name, f"element-wise {_name}", _oracle, {"a": X, "b": _B}, _BYTE_CONSTANT, SPECIAL_EVENTS
    )
_declare(
    "lookup",
    "looks each element's low byte up in a table",
    _lookup,
    {"x": X, "table": Tensor("dtype", (256,))},
    {},
    {},
)
