from itertools import product

import numpy as np
import pytest

from kfuzz.refs import Axis, Window, avg_pool2d, conv2d, conv_transpose2d, max_pool2d

RNG = np.random.default_rng(1)
X = RNG.integers(-9, 9, (2, 4, 5, 7))
WINDOWS = [
    Window(Axis(2, 1, 1, 0, 0), Axis(3, 2, 1, 1, 1)),
    Window(Axis(3, 3, 2, 2, 1), Axis(2, 1, 3, 0, 1)),
    Window(Axis(1, 2, 1, 2, 3), Axis(4, 4, 1, 5, 0)),
]


def links(window, small, large):
    """Each (small position, tap, large position), with the large one inside its image."""
    for i, j, r, q in product(*map(range, (*small, window.h.kernel, window.w.kernel))):
        u = i * window.h.stride + r * window.h.dilation - window.h.pad_before
        v = j * window.w.stride + q * window.w.dilation - window.w.pad_before
        if 0 <= u < large[0] and 0 <= v < large[1]:
            yield i, j, r, q, u, v


def sizes(window):
    return [
        len(range(0, n + a.pad_before + a.pad_after - a.span + 1, a.stride))
        for a, n in zip(window, (5, 7), strict=True)
    ]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("window", WINDOWS)
def test_conv(window, groups):
    weight = RNG.integers(-9, 9, (6, 4 // groups, window.h.kernel, window.w.kernel))
    y = np.zeros((2, 6, *sizes(window)))
    for (i, j, r, q, u, v), o in product(links(window, sizes(window), (5, 7)), range(6)):
        channels = np.split(X, groups, axis=1)[o * groups // 6]
        y[:, o, i, j] += channels[:, :, u, v] @ weight[o, :, r, q]
    np.testing.assert_array_equal(conv2d(X, weight, window, groups), y)


@pytest.mark.parametrize("window", WINDOWS)
def test_transposed_conv(window):
    weight = RNG.integers(-9, 9, (3, 4, window.h.kernel, window.w.kernel))
    shape = [
        (n - 1) * a.stride + a.span - a.pad_before - a.pad_after
        for a, n in zip(window, (5, 7), strict=True)
    ]
    y = np.zeros((2, 3, *shape))
    for i, j, r, q, u, v in links(window, (5, 7), shape):
        y[:, :, u, v] += X[:, :, i, j] @ weight[:, :, r, q].T
    np.testing.assert_array_equal(conv_transpose2d(X, weight, window), y)


@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window):
    total, largest = np.zeros((2, 4, *sizes(window))), np.full((2, 4, *sizes(window)), -np.inf)
    for i, j, _, _, u, v in links(window, sizes(window), (5, 7)):
        total[:, :, i, j] += X[:, :, u, v]
        largest[:, :, i, j] = np.maximum(largest[:, :, i, j], X[:, :, u, v])
    np.testing.assert_array_equal(
        avg_pool2d(X, window), total / (window.h.kernel * window.w.kernel)
    )
    np.testing.assert_array_equal(max_pool2d(X, window), largest)
