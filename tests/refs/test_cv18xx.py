import numpy as np
import pytest
import scalar
from helpers import BF16, bf16
from hypothesis import HealthCheck, given, seed, settings

import kfuzz
from kfuzz import strategies
from kfuzz.refs import Axis, Window, max_pool, pooling_avg_bf16, pooling_avg_int8


def row(taps, **axis):
    return Window(w=Axis(taps, **axis))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "bfloat16"])
@pytest.mark.parametrize("name", ["depthwise", "depthwise_same", "avg_pool", "max_pool"])
def test_agrees_with_the_scalar_version(name, dtype):
    @seed(1)
    @settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
    @given(getattr(strategies, f"{name}_cases")(dtype=dtype, where="work <= 400"))
    def check(case):
        y, expected = kfuzz.evaluate(case)["y"], scalar.evaluate(case)
        assert (y.dtype, y.shape, y.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        )

    check()


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((0x3F81, 0x3B80, 0xB080), 0x3F81),  # sums truncate
        ((0x4B80, 0x3F80, 0xCB80), 0x0000),  # in order
        ((0x4B80, 0xCB80, 0x3F80), 0x3F80),
        ((0x7F7F, 0x7F7F, 0xFF7F, 0xFF7F), 0x7F7F),  # an overflow sticks
        ((0xFF80,), 0x7F7F),
        ((0x7FC0,), 0x7F7F),
        ((0xFF7F,), 0xFF7F),
        ((0x8000,), 0x0000),
        ((0x007F,), 0x0000),
    ],
)
def test_bf16_sums_as_measured(x, y):
    assert pooling_avg_bf16(bf16(*x), 1.0, row(len(x))).view(np.uint16).item() == y


@pytest.mark.parametrize("dtype", [np.uint8, BF16])
@pytest.mark.parametrize(
    "axis", [Axis(5, 1, 1, 2, 2), Axis(3, 4, 2, 0, 3, 1, 2), Axis(2, 3, 7, 9, 0), Axis(16, 9)]
)
def test_a_large_image_gives_what_its_strips_give(dtype, axis):
    # Large planes take a path of their own, and strips of one window's width do not.
    rng = np.random.default_rng(1)
    x = rng.integers(0, 256, (2, 2, 300, 60)).astype(dtype)
    weight = rng.integers(-128, 128, (1, 2, axis.kernel, 3)).astype(
        BF16 if dtype == BF16 else np.int8
    )

    def pool(image):
        window = Window(axis, Axis(3))
        if dtype == BF16:
            return pooling_avg_bf16(image, weight, window, fill=7)
        return pooling_avg_int8(image, weight, window, fill=7, rshift=10)

    whole = pool(x)
    for column in (0, 31, 57):
        assert whole[..., column].tobytes() == pool(x[..., column : column + 3]).tobytes()


def test_ties_go_up():
    x = np.array([-3, -1, 1, 3], np.int8).reshape(1, 1, 1, 4)
    assert pooling_avg_int8(x, 1, Window(), rshift=1).ravel().tolist() == [-1, 0, 1, 2]


def test_the_accumulator_wraps_at_32_bits():
    def total(taps):
        x = np.full((1, 1, 1, taps), 255, np.uint8)
        return pooling_avg_int8(x, 255, row(taps), rshift=25).item()

    assert (total(33025), total(33026)) == (64, -64)


def test_the_fill_is_the_bf16_that_it_encodes():
    case = kfuzz.Case(
        "cv18xx.depthwise",
        {"pad_left": 1, "ins_fp": 0x3F80},
        {"x": bf16(0), "weight": bf16(0x3F80)},
    )
    assert kfuzz.evaluate(case)["y"].view(np.uint16).ravel().tolist() == [0x3F80, 0]


@pytest.mark.parametrize("dtype", [np.int8, BF16])
def test_max_pooling_has_no_floor_and_takes_any_window(dtype):
    x = np.array([1, 2, -3]).astype(dtype).reshape(1, 1, 1, 3)
    assert max_pool(x, row(2), fill=5).ravel().tolist() == [2, 2]
    assert max_pool(x, row(2, dilation=2, ins=1), fill=-9).ravel().tolist() == [2, -9, 2]
    assert max_pool(x, row(1), relu=True).ravel().tolist() == [1, 2, 0]


def test_a_window_larger_than_the_input_is_an_error():
    with pytest.raises(ValueError, match="does not fit"):
        max_pool(np.zeros((1, 1, 1, 2), np.int8), row(3))
