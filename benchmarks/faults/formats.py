"""Planted bugs of the narrow, wide and scaled formats. A bug's kind is its family of formats."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from faults.matrix import dropping, facts
from faults.planted import Planted, Run, Wrong, only, reading, using
from kfuzz.core.case import Array, Case
from kfuzz.operators.registry import KERNELS
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.space.reading import with_facts

CONV = partial(Planted, kernel="nn.conv2d")
FC = partial(Planted, kernel="nn.fully_connected")
MM = partial(Planted, kernel="nn.matmul")
INT4, UINT8, INT16 = "weight_dtype == 'int4'", "dtype == 'uint8'", "dtype == 'int16'"
E4M3, BLOCKED = "dtype == 'float8_e4m3fn'", "block_scales != 'none'"
# Each target takes these beside the four usual dtypes, so most of its cases are in other formats.
KEYS: dict[str, dict[str, Any]] = {
    "int4": {"extras": ("int4",)},
    "uint8": {"extras": ("uint8",)},
    "int16": {"extras": ("int16", "int32_bias")},
    "Q format": {"extras": ("int8_bias",), "scales": "shift"},
    "float scales": {"extras": ("uint8",), "scales": "float"},
    "fp8": {
        "extras": ("float8_e4m3fn", "float8_e5m2", "fp8_weights", "float32_output"),
        "float8_overflow": "saturate",
    },
    "blocks": {"extras": ("int4", "uint4", "float_blocks", "mx_blocks", "fp4_weights")},
    "other": {"extras": ("activation", "float32_output")},
}


def keys_of(bug: Planted) -> dict[str, Any]:
    return KEYS[bug.kind]


def codes(alter: Callable[[Array], Array]) -> Wrong:
    """Alter the weight as a flat sequence of nibbles, in memory order."""
    return reading(
        "weight", lambda w: alter(w.view(np.uint8).ravel()).view(w.dtype).reshape(w.shape)
    )


def pairs_swapped(flat: Array) -> Array:
    return (
        np.append(flat, np.zeros(len(flat) % 2, np.uint8))
        .reshape(-1, 2)[:, ::-1]
        .ravel()[: len(flat)]
    )


def last_dropped(flat: Array) -> Array:
    flat[len(flat) // 2 * 2 :] = 0
    return flat


def rows_from_whole_bytes(weight: Array) -> Array:
    filters, channels = weight.shape
    return weight.ravel()[(np.arange(filters) * channels // 2 * 2)[:, None] + np.arange(channels)]


def as_int8(alter: Callable[[Array], Array]) -> Wrong:
    def wrong(case: Case, run: Run, y: Array) -> Array:
        weight = alter(case.inputs["weight"].astype(np.int8))
        return run(Case(case.kernel, case.params, case.inputs | {"weight": weight}))["y"]

    return wrong


def computing(**settings: Any) -> Wrong:
    """Compute as a target with other settings would."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        kernel = KERNELS[case.kernel]
        expected = kernel.oracle(
            with_facts(kernel.signature, case), kernel.default_settings | settings
        )
        return expected.outputs["y"].value

    return wrong


def padded_with_code_zero(case: Case, run: Run, y: Array) -> Array:
    p, sides = case.params, ("pad_top", "pad_bottom", "pad_left", "pad_right")
    x = np.pad(case.inputs["x"], [(0, 0), (0, 0), *np.reshape([p[each] for each in sides], (2, 2))])
    return run(Case(case.kernel, p | dict.fromkeys(sides, 0), case.inputs | {"x": x}))["y"]


def saturated(alter: Wrong) -> Wrong:
    """Adapt a bug to a target whose fp8 outputs saturate where the default reference overflows."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        return alter(
            case, lambda each: {"y": computing(float8_overflow="saturate")(each, run, y)}, y
        )

    return wrong


def flushed(values: Array) -> Array:
    return np.where(
        np.abs(values.astype(float)) < FORMATS[values.dtype.name].tiny, 0, values.astype(float)
    )


def weight_in_the_inputs_format(case: Case, run: Run, y: Array) -> Array:
    weight = case.inputs["weight"].view(case.inputs["x"].dtype)
    return run(Case(case.kernel, case.params, case.inputs | {"weight": weight}))["y"]


def last_block_dropped(case: Case, run: Run, y: Array) -> Array:
    size = facts(case)["block_size"]
    return dropping(lambda places, count: places >= count // size * size)(case, run, y)


def last_repeats(scales: Array) -> Array:
    scales[..., -1] = scales[..., -2]
    return scales


def halves_lost(weight: Array) -> Array:
    return np.where(np.abs(weight.astype(float)) == 0.5, 0, weight.astype(float))


def through_bfloat16(case: Case, run: Run, y: Array) -> Array:
    return y.astype(FORMATS["bfloat16"].dtype).astype(y.dtype)


# fmt: off
BUGS = (
    CONV("nibbles swapped in depthwise", "int4", f"{INT4} and depthwise and groups > 1", codes(pairs_swapped)),
    CONV("last of an odd count dropped", "int4", INT4, codes(last_dropped)),
    FC("odd rows start half a byte early", "int4", INT4, reading("weight", rows_from_whole_bytes)),
    FC("nibbles not sign-extended in the tail", "int4", f"{INT4} and filters > 4", only(lambda y, _: np.s_[:, y.shape[1] // 4 * 4 :], as_int8(lambda w: w & 15))),
    CONV("-8 taken for 0", "int4", INT4, as_int8(lambda w: np.where(w == -8, np.int8(0), w))),
    CONV("padding holds 0, not the zero point", "uint8", UINT8, padded_with_code_zero),
    CONV("weight zero point left out of 1x1", "uint8", f"{UINT8} and taps == 1", using(weight_zero_point="128")),
    FC("zero point read as a signed byte", "uint8", UINT8, using(input_zero_point="input_zero_point % 128")),
    MM("clamp kept to 127", "uint8", f"{UINT8} and m == 1", using(act_max="max(min(act_max, 127), act_min)")),
    Planted("average rounded down", "uint8", f"{UINT8} and taps == 4", computing(average_rounding="floor"), "nn.avg_pool2d"),
    FC("sums wrap at 32 bits", "int16", f"{INT16} and not has_bias", computing(accumulator_bits=32)),
    CONV("convolution's sums wrap at 32 bits", "int16", f"{INT16} and not has_bias", computing(accumulator_bits=32)),
    CONV("int64 bias cut to 32 bits", "int16", "has_bias and wide_sums", reading("bias", lambda b: b.astype(np.int32))),
    CONV("whole multiplier in depthwise", "int16", "wide_sums and depthwise", computing(wide_multiplier_bits=32)),
    FC("-32768 taken for -32767", "int16", INT16, reading("x", lambda x: np.maximum(x, -32767))),
    Planted("int16 average's ties go up", "int16", INT16, computing(average_rounding="single"), "nn.avg_pool2d"),
    CONV("bias shift of the first filter for all", "Q format", "bias_format == 'int8'", reading("bias_shift", lambda s: s[0])),
    FC("no rounding in the last odd row", "Q format", "dtype == 'int8' and batch % 2 == 1", only(lambda y, _: np.s_[-1], computing(rounding="floor"))),
    CONV("ties go away from zero in 1x1", "float scales", "scale_kind == 'float' and taps == 1", computing(rounding="half-away")),
    FC("scale of the first tile for all", "float scales", "scale_kind == 'float' and filters > 16", reading("weight_scale", lambda s: s[np.arange(len(s)) % 16])),
    FC("E4M3 subnormals flushed", "fp8", E4M3, saturated(reading("x", flushed))),
    MM("one row overflows, and does not saturate", "fp8", f"{E4M3} and m == 1", computing(float8_overflow="overflow")),
    CONV("weight decoded in the input's format", "fp8", "weight_format != 'usual'", saturated(weight_in_the_inputs_format)),
    FC("E4M3 clamped to 240", "fp8", E4M3, saturated(reading("x", lambda x: x.astype(float).clip(-240, 240)))),
    FC("last partial block dropped", "blocks", f"{BLOCKED} and blocks > 1", last_block_dropped),
    MM("partial block takes the scale before it", "blocks", f"{BLOCKED} and blocks > 1 and k % block_size != 0", reading("block_scale", last_repeats)),
    FC("zero point taken to be 8", "blocks", "weight_dtype == 'uint4' and blocks > 2", reading("block_zero_point", lambda z: 8)),
    FC("FP4's 0.5 decoded as 0", "blocks", "weight_dtype == 'float4_e2m1fn'", reading("weight", halves_lost)),
    FC("scales of blocks read down the columns", "blocks", f"{BLOCKED} and block_size == 128", reading("block_scale", lambda s: s.reshape(s.shape[::-1]).T)),
    CONV("ReLU6 has no top in depthwise", "other", "activation == 'relu6' and depthwise", using(activation="'relu'")),
    FC("float32 output passes through bfloat16", "other", "dtype == 'bfloat16' and out_dtype == 'float32' and batch == 1", through_bfloat16),
    Planted("depth's dilation ignored", "other", "stride_d > 1", using(dilation_d="1"), "nn.conv3d"),
    Planted("pads of a row swapped", "other", "ceil_mode == False", using(pad_left="pad_right", pad_right="pad_left"), "nn.max_pool1d"),
)
# fmt: on
