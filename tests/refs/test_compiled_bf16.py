"""The compiled bf16 sum, against the NumPy one beside it."""

import os

import numpy as np
import pytest
from helpers import BF16

from kfuzz.refs import Axis, Window, cv18xx


def values(rng, shape):
    """Any code at all, ordinary numbers, or those near either end of the format."""
    exponents = [(0, 256), (120, 135), (0, 70), (60, 68), (185, 195)][rng.integers(5)]
    codes = rng.integers(*exponents, shape) << 7 | rng.integers(0, 128, shape)
    return (codes | rng.integers(0, 2, shape) << 15).astype(np.uint16).view(BF16)


def test_both_give_the_same_bits(monkeypatch):
    if not cv18xx.IS_COMPILED and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip("kfuzz was installed without a compiler")
    rng = np.random.default_rng(1)
    for _ in range(600):
        h, w = (
            Axis(*rng.integers(1, 4, 3).tolist(), *rng.integers(0, 3, 4).tolist()) for _ in "hw"
        )
        x = values(rng, (2, 3, h.span, w.span + rng.integers(20)))
        weight, bias, fill = (values(rng, s) for s in ((1, 3, h.kernel, w.kernel), (3,), (1,)))
        bias = [None, bias.astype(np.float32)][rng.integers(2)]
        results = []
        for is_compiled in (True, False):
            monkeypatch.setattr(cv18xx, "IS_COMPILED", is_compiled)
            results.append(cv18xx.sums_bf16(x, weight, bias, Window(h, w), float(fill[0])))
        compiled, plain = (np.where(np.isnan(each), np.nan, each).tobytes() for each in results)
        assert compiled == plain
