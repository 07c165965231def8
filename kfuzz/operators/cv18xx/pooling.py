"""Declares the CV18xx average, max and min pooling kernels."""

from kfuzz.operators.cv18xx import oracles
from kfuzz.operators.cv18xx.bins import BYTE, MAX_EVENTS, MIN_EVENTS, wrapping_events
from kfuzz.operators.cv18xx.common import (
    FILL,
    IMAGE,
    INSERTION,
    PADDING,
    RSHIFT,
    X,
    add_window_kernel,
    bf16_bits,
)
from kfuzz.operators.terms import Values
from kfuzz.operators.window import SIZE, Knobs, knobs_of
from kfuzz.strategies import cv18xx as strategies

_WINDOW: Knobs = {"batch": SIZE, **IMAGE, **knobs_of(SIZE, "kernel_h", "kernel_w"), **PADDING}

add_window_kernel(
    "cv18xx.avg_pool",
    summary="average pooling, by a constant and a shift",
    inputs={"x": X},
    knobs={
        **_WINDOW,
        **INSERTION,
        **FILL,
        "rshift": RSHIFT,
        "avg_const": Values(range(256), when=BYTE),
        "avg_const_fp": bf16_bits(),
    },
    oracle=oracles.avg_pool,
    strategy=strategies.PLAIN,
    events=wrapping_events("avg_const == 255"),
)

add_window_kernel(
    "cv18xx.max_pool",
    summary="max pooling",
    inputs={"x": X},
    knobs={**_WINDOW, **FILL},
    oracle=oracles.max_pool,
    strategy=strategies.PLAIN,
    events=MAX_EVENTS,
)

add_window_kernel(
    "cv18xx.min_pool",
    summary="min pooling",
    inputs={"x": X},
    knobs={**_WINDOW, "ins_fp": bf16_bits()},
    oracle=oracles.min_pool,
    strategy=strategies.PLAIN,
    events=MIN_EVENTS,
)
