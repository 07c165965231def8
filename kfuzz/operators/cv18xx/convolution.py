"""Declares the CV18xx convolution, and the two convolutions that are scaled for each channel."""

from dataclasses import replace

from kfuzz.operators.cv18xx import oracles
from kfuzz.operators.cv18xx.bins import BF16, PER_CHANNEL_EVENTS, SUM_EVENTS
from kfuzz.operators.cv18xx.common import (
    EPILOGUE,
    FILL,
    IMAGE,
    INSERTION,
    PADDING,
    X,
    add_window_kernel,
)
from kfuzz.operators.sizes import Sizes
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE, STEP, Knobs, knobs_of
from kfuzz.operators.window_sizes import CHANNEL_TILE, window_sizes
from kfuzz.strategies import cv18xx as strategies

_WINDOW: Knobs = {
    "batch": SIZE,
    **IMAGE,
    **knobs_of(SIZE, "kernel_h", "kernel_w"),
    **PADDING,
    **knobs_of(STEP, "dilation_h", "dilation_w"),
    **INSERTION,
}
_PER_CHANNEL: Knobs = {
    **_WINDOW,
    "dtype": ("int8", "uint8"),
    "ins_val": range(-128, 128),
    "has_bias": FLAG,
    "left_shifts": FLAG,  # whether an element of rshift may be negative
    "relu": FLAG,
    "out_dtype": ("int8", "uint8"),
}
_FILTERS = ("out_channels", "channels", "kernel_h", "kernel_w")
_DENSE_FACTS = {
    "outputs": "batch * out_channels * out_h * out_w",
    "work": "outputs * channels * taps",
    "footprint": "max(batch * extent_h * extent_w, out_channels * taps) * channels + outputs",
}


def _dense_sizes() -> Sizes:
    plain = window_sizes(_WINDOW)
    assert plain.lengths and plain.products and plain.tiles
    return replace(
        plain,
        lengths=[*plain.lengths, "out_channels"],
        products=[*plain.products, "channels * taps"],
        tiles={"out_channels": CHANNEL_TILE, **plain.tiles},
        independent=["batch", "out_channels"],
    )


def _scales(channels: str) -> dict[str, Tensor]:
    return {
        "bias": Tensor("int32", (channels,), when="has_bias"),
        "multiplier": Tensor("int32", (channels,)),
        "rshift": Tensor("int8", (channels,)),
    }


add_window_kernel(
    "cv18xx.conv",
    summary="convolution, scaled by one shift",
    inputs={
        "x": X,
        "weight": Tensor(f"'bfloat16' if {BF16} else 'int8'", _FILTERS),
        "bias": Tensor(f"'float32' if {BF16} else 'int16'", ("out_channels",), when="has_bias"),
    },
    knobs={**_WINDOW, "out_channels": SIZE, **FILL, **EPILOGUE},
    facts=_DENSE_FACTS,
    oracle=oracles.conv,
    strategy=strategies.PLAIN,
    events=SUM_EVENTS,
    sizes=_dense_sizes(),
)

add_window_kernel(
    "cv18xx.conv_per_channel",
    summary="convolution, with a multiplier and a shift for each output channel",
    inputs={"x": X, "weight": Tensor("int8", _FILTERS), **_scales("out_channels")},
    knobs={**_PER_CHANNEL, "out_channels": SIZE},
    facts=_DENSE_FACTS,
    oracle=oracles.conv,
    strategy=strategies.PLAIN,
    events=PER_CHANNEL_EVENTS,
    sizes=_dense_sizes(),
)

add_window_kernel(
    "cv18xx.depthwise_per_channel",
    summary="depthwise convolution, with a multiplier and a shift for each channel",
    inputs={
        "x": X,
        "weight": Tensor("int8", (1, *_FILTERS[1:]), order="IOHW", when="has_weight"),
        **_scales("channels"),
    },
    knobs={
        **_PER_CHANNEL,
        "has_weight": Values((True, False)),
        **knobs_of(Values(SIZE, stored="not has_weight"), "kernel_h", "kernel_w"),
        "weight_const": Values(range(-(2**15), 2**15), when="not has_weight"),
        "weight_const_signed": Values(FLAG, when="not has_weight"),
    },
    oracle=oracles.depthwise,
    strategy=strategies.PLAIN,
    events=PER_CHANNEL_EVENTS,
)
