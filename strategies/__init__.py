"""Hypothesis strategies for your own `@given` tests: sliding windows, and whole valid cases.

@given(windows(stride=range(1, 4), ins=0))
def test_output_size(window): ...

@given(depthwise_cases(chip="cv181x", dtype="int8", where="stride_h <= 2"))
def test_depthwise(case):
    y = my_depthwise(**case.inputs, **case.params)
"""

from kfuzz.strategies.geometry import axes, dilations, insertions, pads, strides, windows
from kfuzz.strategies.whole_cases import (
    avg_pool_cases,
    cases,
    depthwise_cases,
    depthwise_same_cases,
    depthwise_same_pad_cases,
    max_pool_cases,
    nn_cases,
    zynq_cases,
)

__all__ = [
    "avg_pool_cases",
    "axes",
    "cases",
    "depthwise_cases",
    "depthwise_same_cases",
    "depthwise_same_pad_cases",
    "dilations",
    "insertions",
    "max_pool_cases",
    "nn_cases",
    "pads",
    "strides",
    "windows",
    "zynq_cases",
]
