"""The CV18xx model's compiled bf16 sums, held to its NumPy ones."""

import os

import numpy as np
import pytest

from kfuzz.devices.cv18xx import bf16


def values(rng, shape):
    """Any code at all, ordinary numbers, or those whose products are near either end of float32."""
    exponents = [(0, 256), (120, 135), (90, 165), (60, 68), (185, 195)][rng.integers(5)]
    codes = rng.integers(*exponents, shape) << 7 | rng.integers(0, 128, shape)
    return bf16.VALUES[codes | rng.integers(0, 2, shape) << 15]


def test_both_give_the_same_sums(monkeypatch):
    if not bf16.IS_COMPILED and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip("kfuzz was installed without a compiler")
    # bf16 outputs would hide most differences in the last bits of a sum.
    monkeypatch.setattr(bf16, "to_bits", lambda sums: np.where(np.isnan(sums), np.nan, sums))
    rng = np.random.default_rng(1)
    for _ in range(300):
        kernel, width = rng.integers(1, 5, 2).tolist(), rng.choice([1, 7, 100])
        windows, weights = values(rng, (*kernel, 3, 2, width)), values(rng, (*kernel, 3))
        bias = [None, values(rng, (3,))][rng.integers(2)]
        results = []
        for is_compiled in (True, False):
            monkeypatch.setattr(bf16, "IS_COMPILED", is_compiled)
            results.append(bf16.weighted_sum(windows, weights, bias, relu=False).tobytes())
        assert results[0] == results[1]
