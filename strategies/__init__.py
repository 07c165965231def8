"""Hypothesis strategies of sliding windows and whole valid cases, and recipes for tensor data.

@given(windows(stride=range(1, 4), ins=0))
def test_output_size(window): ...

@given(depthwise_cases(chip="cv181x", dtype="int8", where="stride_h <= 2"))
def test_depthwise(case):
    y = my_depthwise(**case.inputs, **case.params)
"""

from kfuzz.strategies.data import (
    Rng,
    choose,
    edges_first,
    integers,
    nonzero,
    one_hot,
    positions,
    sprinkle,
)
from kfuzz.strategies.geometry import axes, dilations, insertions, pads, strides, windows
from kfuzz.strategies.recipes import RECIPES, tensor_values
from kfuzz.strategies.whole_cases import (
    avg_pool_cases,
    cases,
    cv18xx_cases,
    depthwise_cases,
    depthwise_same_cases,
    depthwise_same_pad_cases,
    max_pool_cases,
    nn_cases,
    zynq_cases,
)

__all__ = [
    "RECIPES",
    "Rng",
    "avg_pool_cases",
    "axes",
    "cases",
    "choose",
    "cv18xx_cases",
    "depthwise_cases",
    "depthwise_same_cases",
    "depthwise_same_pad_cases",
    "dilations",
    "edges_first",
    "insertions",
    "integers",
    "max_pool_cases",
    "nn_cases",
    "nonzero",
    "one_hot",
    "pads",
    "positions",
    "sprinkle",
    "strides",
    "tensor_values",
    "windows",
    "zynq_cases",
]
