"""The number formats of the standard operators that multiply two tensors, as knobs and inputs.

docs/reference/formats.md explains each. A knob whose value is "usual" or "same" follows `dtype`,
and a fact such as `weight_dtype` gives the format that results.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kfuzz import Limits, Rule, Tensor, Values
from kfuzz.bounds import CLAMP_IN_ORDER, facts_of_settings
from kfuzz.operators.nn.shared.dtypes import FLOATS, dtype_extras
from kfuzz.toolkit import FLAG, Knobs, Settings, unenforced

FP8 = ("float8_e4m3fn", "float8_e5m2")
FP6, FP4, E8M0 = ("float6_e2m3fn", "float6_e3m2fn"), "float4_e2m1fn", "float8_e8m0fnu"
BYTES, INTEGERS = ("int8", "uint8"), ("int8", "uint8", "int16")
PRODUCT_DTYPES = (*FLOATS, *INTEGERS, *FP8)

INTEGER, ANY_FLOAT = f"dtype in {INTEGERS}", f"dtype in {(*FLOATS, *FP8)}"
REQUANTIZED = f"{INTEGER} and out_dtype != 'int32'"
BY_MULTIPLIER = f"{REQUANTIZED} and scale_kind == 'multiplier'"
BLOCKED = "block_scales != 'none'"
FUSED = "activation != 'none'"
ACTIVATION = Values(("none", "relu", "relu6"), when=ANY_FLOAT)
_ZERO_POINT = range(-128, 256)


class Formats(NamedTuple):
    """The arguments of `add_kernel` that describe a kernel's number formats."""

    knobs: Knobs
    inputs: dict[str, Tensor]
    facts: dict[str, str]
    rules: list[Rule]
    extras: dict[str, str]


def clamp_knobs(when: str, int16: str, uint8: str) -> Knobs:
    """Return `act_min` and `act_max`, which have an effect under the condition `when`.

    `int16` and `uint8` are the conditions under which the output has that type.
    """
    every = range(-(2**15), 2**15)
    lows, highs = {int16: -(2**15), uint8: 0}, {int16: 2**15 - 1, uint8: 255}
    return {
        "act_min": Values(every, default=-128, when=when, default_where=lows),
        "act_max": Values(every, default=127, when=when, default_where=highs),
    }


def clamp_rules(int16: str, uint8: str) -> list[Rule]:
    """Return the rules that narrow the clamp from int16's range to that of the output's type."""
    ranges = {
        "int8-clamp": f"{int16} or {uint8} or (-128 <= act_min <= 127 and -128 <= act_max <= 127)",
        "uint8-clamp": f"not ({uint8}) or (0 <= act_min <= 255 and 0 <= act_max <= 255)",
    }
    return [*unenforced(ranges), CLAMP_IN_ORDER]


def product_formats(
    *,
    zero_points: tuple[str, str],
    channels: str,
    has_bias: bool = True,
    matrices: tuple[Sequence[str], Sequence[str], str] | None = None,
) -> Formats:
    """Return the knobs, inputs, facts, rules and extras of a product's number formats.

    `zero_points` names those of the two factors, and `channels` is the number of output channels.
    For a matrix product, `matrices` has each factor's shape without the summed axis, and then that
    axis.
    """
    wide_out = "(dtype == 'int16' or out_dtype == 'int16')"
    unsigned_out = "(dtype == 'uint8' and out_dtype == 'same')"
    weights = ("usual", "int4", "int8", *FP8, *(("uint4", FP4, *FP6) if matrices else ()))
    by_float = "scale_kind == 'float' or has_scales" if matrices else "scale_kind == 'float'"
    knobs: Knobs = {
        "weight_format": Values(weights, parameter=False),
        "out_dtype": Values(("same", "int32", "int16", *FLOATS)),
        "scale_kind": Values(("multiplier", "float", "shift"), when=REQUANTIZED, parameter=False),
    }
    if has_bias:
        knobs["has_bias"] = FLAG
        knobs["bias_format"] = Values(
            ("usual", "int32", "int8"), when=f"has_bias and {INTEGER}", parameter=False
        )
    if matrices:
        knobs |= _BLOCK_KNOBS
    scaled = f"({REQUANTIZED}) or has_scales" if matrices else REQUANTIZED
    knobs |= {
        "per_tensor": Values(FLAG, when=scaled),
        zero_points[0]: Values(_ZERO_POINT, when=f"dtype in {BYTES}"),
        zero_points[1]: Values(_ZERO_POINT, when=f"dtype in {BYTES} and weight_format != 'int4'"),
        "output_zero_point": Values(_ZERO_POINT, when=f"dtype in {BYTES} and out_dtype == 'same'"),
        **clamp_knobs(REQUANTIZED, wide_out, unsigned_out),
        "activation": ACTIVATION,
    }

    each = (f"1 if per_tensor else {channels}",)
    inputs = {"bias": Tensor("bias_dtype", (channels,), when="has_bias")} if has_bias else {}
    inputs |= {
        "multiplier": Tensor("int32", each, when=BY_MULTIPLIER),
        "shift": Tensor("int32", each, when=BY_MULTIPLIER),
        "input_scale": Tensor("float32", (1,), when=by_float),
        "weight_scale": Tensor("float32", each, when=by_float),
        "output_scale": Tensor("float32", (1,), when="scale_kind == 'float'"),
        "right_shift": Tensor("int32", each, when="scale_kind == 'shift'"),
    }
    if has_bias:
        inputs["bias_shift"] = Tensor("int32", each, when="bias_format == 'int8'")

    # Beside int16, a weight has 8 bits. The second factor of a matmul is an activation too.
    usual = "'int8' if dtype == 'int16' else dtype" if has_bias else "dtype"
    facts = {
        "weight_dtype": f"({usual}) if weight_format == 'usual' else weight_format",
        "y_dtype": "dtype if out_dtype == 'same' else out_dtype",
        "wide_sums": "dtype == 'int16'" + (" and bias_format == 'usual'" if has_bias else ""),
    }
    if has_bias:
        facts["bias_dtype"] = (
            f"('float16' if y_dtype in {FP8} else y_dtype) if {ANY_FLOAT} else "
            "bias_format if bias_format != 'usual' else 'int64' if wide_sums else 'int32'"
        )
    if matrices:
        inputs |= _block_inputs(*matrices[:2])
        facts["blocks"] = f"up({matrices[2]}, block_size) // block_size if {BLOCKED} else 0"

    rules = {
        "weight-format": _one_of(_weight_formats(has_bias, bool(matrices))),
        "output-format": _one_of(_OUTPUT_FORMATS),
        **_zero_point_rules(zero_points[0], "dtype == 'uint8'"),
        **_zero_point_rules(zero_points[1], "(dtype == 'uint8' and weight_format == 'usual')"),
        **_zero_point_rules("output_zero_point", unsigned_out),
    }
    if has_bias:
        rules["bias-format"] = _one_of(_BIAS_FORMATS)
    every_rule = [*unenforced(rules), *clamp_rules(wide_out, unsigned_out)]
    return Formats(knobs, inputs, facts, every_rule, _extras(knobs, has_bias))


def _zero_point_rules(name: str, is_unsigned: str) -> dict[str, str]:
    return {
        f"signed-{name}": f"{is_unsigned} or {name} <= 127",
        f"unsigned-{name}": f"not ({is_unsigned}) or {name} >= 0",
    }


_BLOCK_KNOBS: Knobs = {
    "block_scales": Values(("none", "float", E8M0, FP8[0]), when=ANY_FLOAT, parameter=False),
    "block_size": Values((32, 16, 64, 128, 256), when=BLOCKED),
    "has_scales": Values(FLAG, when=f"dtype in {FP8} and not {BLOCKED}", parameter=False),
}


def _block_inputs(rows: Sequence[str], columns: Sequence[str]) -> dict[str, Tensor]:
    """Return the inputs that scale by block. Their last axis is the blocks of one sum."""
    scale_dtype = "dtype if block_scales in ('none', 'float') else block_scales"
    of_input, of_weight = (*rows, "blocks"), (*columns, "blocks")
    return {
        "block_scale": Tensor(scale_dtype, of_weight, when=BLOCKED, order="plain"),
        "block_zero_point": Tensor(
            "uint4", of_weight, when="weight_format == 'uint4'", order="plain"
        ),
        "input_block_scale": Tensor(
            E8M0, of_input, when=f"{BLOCKED} and dtype in {FP8}", order="plain"
        ),
    }


# Each row gives some knobs the values that go together.
_Row = Mapping[str, Sequence[str]]
_OUTPUT_FORMATS: list[_Row] = [
    {"out_dtype": ["same"]},
    {"dtype": BYTES, "out_dtype": ["int32", "int16"]},
    {"dtype": FLOATS[1:], "out_dtype": ["float32"]},
    {"dtype": ["float32"], "out_dtype": FLOATS[1:]},
    {"dtype": FP8, "out_dtype": FLOATS},
]
_BIAS_FORMATS: list[_Row] = [
    {"bias_format": ["usual"]},
    {"dtype": ["int16"], "bias_format": ["int32"]},
    {"scale_kind": ["shift"], "bias_format": ["int8"]},
]


def _weight_formats(has_weights: bool, has_blocks: bool) -> list[_Row]:
    whole: list[_Row] = [
        {"weight_format": ["usual"]},
        {"dtype": ["int8", "int16"], "weight_format": ["int4"]},
        {"dtype": ["uint8"] if has_weights else ["uint8", "int16"], "weight_format": ["int8"]},
        {"dtype": FP8[:1], "weight_format": FP8[1:]},
        {"dtype": FP8[1:], "weight_format": FP8[:1]},
    ]
    if not has_blocks:
        return whole
    mx, grouped = [FP4, *FP6], ["int4", "uint4", "int8", *FP8]
    by_block: list[_Row] = [
        {"dtype": FLOATS, "weight_format": grouped, "block_scales": ["float"]},
        {"dtype": FLOATS, "weight_format": ["int8", *FP8, *mx], "block_scales": [E8M0]},
        {"dtype": FLOATS, "weight_format": [FP4], "block_scales": FP8[:1]},
        {"dtype": FP8[:1], "weight_format": ["usual", FP8[1], *mx], "block_scales": [E8M0]},
        {"dtype": FP8[1:], "weight_format": ["usual", FP8[0], *mx], "block_scales": [E8M0]},
    ]
    return [*({**row, "block_scales": ["none"]} for row in whole), *by_block]


def _one_of(rows: Sequence[_Row]) -> str:
    def among(knob: str, values: Sequence[str]) -> str:
        return f"{knob} == {values[0]!r}" if len(values) == 1 else f"{knob} in {tuple(values)}"

    return " or ".join(" and ".join(among(*each) for each in row.items()) for row in rows)


_EXTRAS = {
    **dtype_extras(("uint8", "int16", *FP8)),
    "int4": "weight_format == 'int4'",
    "int8_weights": "weight_format == 'int8'",
    "fp8_weights": f"weight_format in {FP8}",
    "int32": "out_dtype == 'int32'",
    **{f"{name}_output": f"out_dtype == {name!r}" for name in ("int16", *FLOATS)},
    "float_scales": "scale_kind == 'float'",
    "shift_scales": "scale_kind == 'shift'",
    "per_tensor": "per_tensor",
    "activation": FUSED,
}
_EXTRAS_OF_WEIGHTS = {
    "int32_bias": "bias_format == 'int32'",
    "int8_bias": "bias_format == 'int8'",
    # Unsigned weights cannot do without one.
    "weight_zero_point": (
        "weight_zero_point != 0 and (dtype != 'uint8' or weight_format != 'usual')"
    ),
}
_EXTRAS_OF_BLOCKS = {
    "uint4": "weight_format == 'uint4'",
    "fp4_weights": f"weight_format == {FP4!r}",
    "fp6_weights": f"weight_format in {FP6}",
    "float_blocks": "block_scales == 'float'",
    "mx_blocks": f"block_scales == {E8M0!r}",
    "fp8_blocks": f"block_scales == {FP8[0]!r}",
    "fp8_scales": "has_scales",
}


def _extras(knobs: Knobs, has_weights: bool) -> dict[str, str]:
    of_blocks = _EXTRAS_OF_BLOCKS if "block_scales" in knobs else {}
    return _EXTRAS | (_EXTRAS_OF_WEIGHTS if has_weights else {}) | of_blocks


def limits_of_settings(settings: Settings) -> Limits:
    facts, kind = facts_of_settings(settings), settings.get("scales", "multiplier")
    if kind == "multiplier":
        return Limits(facts=facts)
    rule = f"scale_kind == {kind!r} or dtype not in {INTEGERS} or out_dtype == 'int32'"
    return Limits(unenforced({"scales": rule}), facts, extras=(f"{kind}_scales",))
