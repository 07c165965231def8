"""The cumulative sum: its reference, its bound, and its C starter."""

from itertools import product

import numpy as np
import pytest

import kfuzz
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts


def case_of(x, **params):
    return kfuzz.Case("nn.cumsum", {"axis": 0} | params, {"x": x})


@pytest.mark.parametrize(("exclusive", "reverse"), list(product((False, True), repeat=2)))
@pytest.mark.parametrize("axis", range(3))
def test_it_is_a_product_with_a_triangle_of_ones(axis, exclusive, reverse):
    x = np.random.default_rng(1).integers(-9, 9, (2, 3, 4)).astype(np.float32)
    triangle = np.tri(x.shape[axis], k=-1 if exclusive else 0)
    sums = np.tensordot(triangle.T if reverse else triangle, x, (1, axis))
    y = kfuzz.evaluate(case_of(x, axis=axis, exclusive=exclusive, reverse=reverse))["y"]
    assert np.array_equal(y, np.moveaxis(sums, 0, axis))


def test_int32_wraps_around():
    y = kfuzz.evaluate(case_of(np.int32([2**31 - 1, 1, -1])))["y"]
    assert y.tolist() == [2**31 - 1, -(2**31), 2**31 - 1]


def test_a_later_element_does_not_loosen_an_earlier_bound():
    kernel = KERNELS["nn.cumsum"]
    case = with_facts(kernel.signature, case_of(np.float32([1, 2, 1e30, np.nan])))
    y = kernel.oracle(case, kernel.default_settings).outputs["y"]
    assert y.low[:2].tolist() == pytest.approx([1, 3]) == y.high[:2].tolist()
    assert np.isnan(y.value[3]) and y.low[3] > y.high[3]  # so only a NaN passes


@pytest.mark.slow
def test_the_c_starter_takes_both_flags_and_every_view(folder):
    folder.kfuzz("init", "nn.cumsum")
    keys = 'extras = ["exclusive", "reverse"]\nviews = ["padded_rows", "strided", "transposed"]\n'
    folder.write("kfuzz.toml", (folder.path / "kfuzz.toml").read_text() + keys)
    words = ("run", "--seed", 1, "-j", 1, "--cases", 200, "--fail-fast")
    folder.kfuzz(*words, "--out", "right")
    adapter = (folder.path / "adapter.c").read_text()
    folder.write(
        "adapter.c", adapter.replace("exclusive ? before", "exclusive && !reverse ? before")
    )
    folder.kfuzz(*words, "--out", "wrong", status=1)
    (finding,) = folder.findings("wrong")
    assert finding["facts"]["exclusive"] and finding["facts"]["reverse"]
