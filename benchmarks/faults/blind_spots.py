"""Bugs from public reports that coverage bins alone do not find.

Each is a real Python target and not a `BuggyTarget`, since some depend on how kfuzz lays out memory
or sends invalid cases. Run this file, with words from a bug's name, to see when ten seeds find it.
"""

import sys
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import kfuzz
from kfuzz.core.results import UNIT_CASES, Subject
from kfuzz.engine.search.cases import search
from kfuzz.project.worker import open_runner

CASES = 2000
_shapes: dict[tuple[Any, ...], tuple[int, ...]] = {}


def correct(kernel: str, arguments: dict[str, Any], **changes: Any) -> np.ndarray:
    inputs = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    params = {name: value for name, value in arguments.items() if name not in inputs}
    return kfuzz.evaluate(kfuzz.Case(kernel, params | changes, inputs))["y"]


def _beside(flat: np.ndarray, step: int) -> Any:
    """Read the element `step` away from the first, even out of bounds."""
    # `as_strided` does not accept bfloat16.
    bits = as_strided(flat.view(f"u{flat.itemsize}"), (2,), (step * flat.itemsize,))
    return bits[1:].copy().view(flat.dtype)[0]


def stale_table(**p: Any) -> np.ndarray:
    """Cache the last output's size, under a key that leaves out the output padding."""
    key = (p["x"].shape, p["weight"].shape, *(p[n] for n in sorted(p) if n.startswith(_WINDOW)))
    if key not in _shapes:
        _shapes.clear()
    y = correct("nn.conv_transpose2d", p)
    return np.resize(y, _shapes.setdefault(key, y.shape))


_WINDOW = ("stride", "dilation", "pad", "groups")


def size_check_without_dilation(**p: Any) -> np.ndarray:
    pads = p["pad_top"] + p["pad_bottom"], p["pad_left"] + p["pad_right"]
    extents = np.add(p["x"].shape[2:], pads)
    kernel = np.array(p["weight"].shape[2:])
    if (extents < kernel).any():
        raise kfuzz.Refusal("the window does not fit")
    if (extents < (kernel - 1) * (p["dilation_h"], p["dilation_w"]) + 1).any():
        return np.zeros(0, p["x"].dtype)
    return correct("nn.conv2d", p)


def reads_before_the_image(**p: Any) -> np.ndarray:
    """Read the element before the image, if the first window steps over the whole row."""
    x, y = p["x"], correct("nn.max_pool2d", p)
    columns = np.arange(p["kernel_w"]) * p["dilation_w"] - p["pad_left"]
    is_inside = (columns >= 0) & (columns < x.shape[3])
    if columns[0] < 0 < columns[-1] and not is_inside.any():
        y[0, 0, 0, 0] = _beside(x.reshape(-1), -1)
    return y


def rounds_in_32_bits(**p: Any) -> np.ndarray:
    """Keep the intermediate value of a single rounding, which has one more bit, in an int32."""
    if "multiplier" not in p:
        return correct("nn.conv2d", p)
    x = p["x"].astype(np.float32) - p["input_zero_point"]
    window = {name: value for name, value in p.items() if name.startswith(_WINDOW)}
    sums = correct("nn.conv2d", window | {"x": x, "weight": p["weight"].astype(np.float32)})
    if np.abs(x).max() * np.abs(p["weight"].astype(int)).sum((1, 2, 3)).max() >= 2**24:
        raise kfuzz.Refusal("float32 would round these sums")
    bias, multiplier, shift = (
        np.int64(p.get(name, 0)).reshape(-1, 1, 1) for name in ("bias", "multiplier", "shift")
    )
    doubled = ((sums.astype(np.int64) + bias) * multiplier >> 30 - shift).astype(np.int32)
    y = (doubled.astype(np.int64) + 1 >> 1) + p["output_zero_point"]
    return y.clip(p["act_min"], p["act_max"]).astype(np.int8)


def dense_3x3_ignores_dilation_2(**p: Any) -> np.ndarray:
    y = correct("nn.conv2d", p)
    is_plain = p["groups"] == p["stride_h"] == p["stride_w"] == 1
    if is_plain and p["weight"].shape[2:] == (3, 3) and p["dilation_h"] == p["dilation_w"] == 2:
        return correct("nn.conv2d", p, dilation_h=1, dilation_w=1)[..., : y.shape[2], : y.shape[3]]
    return y


def depthwise_3x3_reads_a_second_column(**p: Any) -> np.ndarray:
    """Assume, in the unrolled path, that the middle tap lies within the image."""
    x, y = p["x"], correct("nn.conv2d", p)
    is_unrolled = p["weight"].shape == (x.shape[1], 1, 3, 3) and p["pad_top"] <= 1
    is_unrolled &= p["dilation_h"] == p["dilation_w"] == 1
    last_start = (y.shape[3] - 1) * p["stride_w"] - p["pad_left"]
    if is_unrolled and x.shape[3] == 1 and last_start >= 0:
        y[-1, -1, -1, -1] = _beside(x.reshape(-1)[-1:], 1)
    return y


def aligned_loads(**p: Any) -> np.ndarray:
    y = correct("nn.max_pool2d", p)
    return y if p["x"].ctypes.data % 16 == 0 else np.zeros_like(y)


class Spot(NamedTuple):
    function: Callable[..., np.ndarray]
    kernel: str
    keys: dict[str, Any] = {}  # noqa: RUF012 (nothing changes it)
    negative: bool = False


SPOTS = {
    "A table that is cached by shape goes stale": Spot(stale_table, "nn.conv_transpose2d"),
    "The size check forgets dilation": Spot(
        size_check_without_dilation, "nn.conv2d", {"enforces": ["out_h >= 1", "out_w >= 1"]}, True
    ),
    "An empty window reads before the image": Spot(reads_before_the_image, "nn.max_pool2d"),
    "A single rounding keeps 33 bits in 32": Spot(
        rounds_in_32_bits, "nn.conv2d", {"rounding": "single"}
    ),
    "A dense 3x3 takes no notice of a dilation of 2": Spot(
        dense_3x3_ignores_dilation_2, "nn.conv2d"
    ),
    "A depthwise 3x3 reads past a single column": Spot(
        depthwise_3x3_reads_a_second_column, "nn.conv2d"
    ),
    "Loads that need alignment": Spot(aligned_loads, "nn.max_pool2d"),
}


def first_failing_case(name: str, seed: int) -> int | None:
    spot = SPOTS[name]
    target = spot.function.__name__
    kfuzz.add_target(target, spot.function, kernels=spot.kernel, **spot.keys)
    subject = Subject(spot.kernel, target, negative=spot.negative)
    runner = open_runner(subject)
    try:
        for unit in range(CASES // UNIT_CASES):
            cases = search(runner.search_space, f"{seed} {spot.kernel}", unit, Counter())
            for number, (case, space, _) in enumerate(islice(cases, UNIT_CASES), 1):
                if runner.comparison.judge(case, space.breaks and space.breaks.name).failure:
                    return unit * UNIT_CASES + number
    finally:
        runner.comparison.reset()
    return None


if __name__ == "__main__":
    for each in SPOTS:
        if all(word in each for word in sys.argv[1:]):
            print(each, [first_failing_case(each, seed) for seed in range(10)], flush=True)
