"""Subnormals that a correct kernel may flush to 0, as XLA does on the CPU."""

import numpy as np
import pytest
from helpers import BF16

from kfuzz.core.case import Case
from kfuzz.core.oracle import compare
from kfuzz.operators.registry import KERNELS
from kfuzz.targets.reference import Reference

TINY = 2.0**-126


def admits_zeros(kernel, **inputs):
    case = Case(kernel, {}, {name: np.array(each).astype(BF16) for name, each in inputs.items()})
    expected = KERNELS[kernel].expect(case, Reference(KERNELS, ())).outputs
    return compare(expected, {"y": np.zeros_like(expected["y"].value)}) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_a_subnormal_product_may_be_flushed_though_it_would_round_to_a_normal(sign):
    assert admits_zeros("nn.mul", a=[sign * TINY], b=[1 - 2.0**-8])
    assert not admits_zeros("nn.mul", a=[sign * TINY], b=[1.0])


def test_a_layer_norm_may_flush_an_input_and_the_mean():
    assert admits_zeros("nn.layer_norm", x=[-0.34 * TINY, 1.97 * TINY], weight=[1.0, 0.0])
    assert not admits_zeros("nn.layer_norm", x=[-4 * TINY, 4 * TINY], weight=[1.0, 0.0])
