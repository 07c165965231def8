"""CV18xx depthwise convolution: plain, and in two variants that spread rows over idle lanes."""

from dataclasses import replace

from kfuzz.operators.cv18xx import oracles
from kfuzz.operators.cv18xx.bins import BF16, BYTE, SUM_EVENTS, wrapping_events
from kfuzz.operators.cv18xx.common import (
    EPILOGUE,
    FILL,
    IMAGE,
    INSERTION,
    PADDING,
    X,
    add_window_kernel,
    bf16_bits,
)
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of
from kfuzz.strategies import cv18xx as strategies

_WEIGHT = Tensor(
    f"'bfloat16' if {BF16} else 'int8'", (1, "channels", "kernel_h", "kernel_w"), order="IOHW"
)
_BIAS = Tensor(f"'float32' if {BF16} else 'int16'", ("channels",), when="has_bias")

add_window_kernel(
    "cv18xx.depthwise",
    summary="depthwise convolution, with insertion and dilation",
    inputs={"x": X, "weight": replace(_WEIGHT, when="has_weight"), "bias": _BIAS},
    knobs={
        "batch": SIZE,
        **IMAGE,
        "has_weight": Values((True, False)),
        **knobs_of(Values(SIZE, stored="not has_weight"), "kernel_h", "kernel_w"),
        **PADDING,
        **knobs_of(STEP, "dilation_h", "dilation_w"),
        **INSERTION,
        **FILL,
        **EPILOGUE,
        "weight_const": Values(range(-(2**15), 2**15), when=f"{BYTE} and not has_weight"),
        "weight_const_signed": Values(FLAG, when=f"{BYTE} and not has_weight"),
        "weight_const_fp": bf16_bits(when=f"{BF16} and not has_weight"),
    },
    oracle=oracles.depthwise,
    strategy=strategies.PLAIN,
    events=wrapping_events("weight_const == 255 and not weight_const_signed"),
)

_PACKED_INPUTS = {
    "x": Tensor("dtype", (1, "channels", "height", "width")),
    "weight": _WEIGHT,
    "bias": _BIAS,
}
_PACKED_KNOBS: Knobs = {
    **IMAGE,
    **knobs_of(SIZE, "kernel_h", "kernel_w"),
    **knobs_of(GAP, "pad_left", "pad_right"),
    **FILL,
    **EPILOGUE,
    # How garbage rows are dropped: by the host, or by a strided load back into local memory.
    "unpack": Values(("skip", "reload"), option=True),
    "eu_align": Values((1, 0), option=True),
}

add_window_kernel(
    "cv18xx.depthwise_same",
    summary='depthwise in the "same" packing',
    inputs=_PACKED_INPUTS,
    knobs=_PACKED_KNOBS,
    # Its garbage rows are computed too.
    facts={"work": "channels * max(out_h, height // stride_h) * out_w * taps"},
    oracle=oracles.depthwise,
    strategy=strategies.SAME,
    events=SUM_EVENTS,
)

add_window_kernel(
    "cv18xx.depthwise_same_pad",
    summary='depthwise in the "same_pad" packing',
    inputs=_PACKED_INPUTS,
    knobs=_PACKED_KNOBS,
    oracle=oracles.depthwise,
    strategy=strategies.SAME_PAD,
    events=SUM_EVENTS,
)
