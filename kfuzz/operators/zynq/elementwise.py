"""The elementwise Zynq kernels."""

from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE
from kfuzz.operators.zynq import oracles
from kfuzz.operators.zynq.bins import RESULT_EVENTS, SUM_EVENTS
from kfuzz.operators.zynq.common import (
    BOARD_EVENTS,
    PLANE,
    SAME_SHAPE,
    add_zynq_kernel,
    image,
    per_filter,
)
from kfuzz.strategies import zynq as strategies

# Both signs, zero, one with every bit of a float16 in use, and two near the ends of its range.
COEFFICIENTS = Values(
    (1.0, -1.0, 2.0, 0.5, 0.0, -0.75, 3.0, 0.333251953125, 1024.0, 2.0**-14), default=1.0
)

add_zynq_kernel(
    "zynq.scale",
    summary="a scale and a bias for each channel",
    inputs={
        "x": image(),
        "scale": per_filter("channels"),
        "bias": per_filter("channels", when="has_bias"),
    },
    knobs={"channels": SIZE, **PLANE, "has_bias": FLAG},
    facts=SAME_SHAPE,
    oracle=oracles.dwconv,
    strategy=strategies.IMAGE,
    events=SUM_EVENTS,
)

add_zynq_kernel(
    "zynq.ew_add",
    summary="the sum of two images, each times a coefficient",
    inputs={"x0": image(), "x1": image()},
    knobs={
        "channels": SIZE,
        **PLANE,
        "relu": FLAG,
        "const0": COEFFICIENTS,
        "const1": COEFFICIENTS,
        **BOARD_EVENTS,
    },
    extras={"const0": "const0 != 1", "const1": "const1 != 1"},
    facts=SAME_SHAPE,
    oracle=oracles.ew_add,
    strategy=strategies.IMAGE,
    events=SUM_EVENTS,
)

add_zynq_kernel(
    "zynq.bypass",
    summary="conversion between float16 and float32",
    inputs={"x": Tensor("dtype", (1, "channels", "height", "width"))},
    knobs={
        "dtype": ("float16", "float32"),
        "channels": SIZE,
        **PLANE,
        "out_dtype": ("float16", "float32"),
        **BOARD_EVENTS,
    },
    facts=SAME_SHAPE,
    oracle=oracles.bypass,
    strategy=strategies.IMAGE,
    events=RESULT_EVENTS,
)
