"""Tensors for the standard operators, by recipe."""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import nn_int8
from kfuzz.strategies.data import (
    Rng,
    Shape,
    choose,
    integers,
    nonzero,
    one_hot,
    positions,
    sprinkle,
)


def fill(rng: Rng, facts: Facts) -> Tensors:
    x_shape = (facts["batch"], facts["channels"], facts["height"], facts["width"])
    # [filters, channels of a group, kernel_h, kernel_w]
    weight_shape = (facts["filters"], facts.get("group_channels", 1), *_kernel(facts))
    convolves = "groups" in facts
    if form := FORMATS.get(facts["dtype"]):
        terms = facts["taps"] * weight_shape[1]
        values = floats(
            facts["data"], rng, form, terms, x_shape, weight_shape if convolves else None
        )
        with np.errstate(over="ignore"):
            tensors = {name: each.astype(form.dtype) for name, each in values.items()}
    elif convolves:
        tensors = nn_int8.convolution(facts, rng, x_shape, weight_shape)
    else:
        tensors = {"x": nn_int8.image(facts, rng, x_shape)}
    if not convolves:
        return {"x": tensors["x"]}
    if not facts["has_bias"]:
        del tensors["bias"]
    if "output_pad_h" in facts:
        grouped = tensors["weight"].reshape(facts["groups"], -1, *weight_shape[1:])
        tensors["weight"] = grouped.swapaxes(1, 2).reshape(x_shape[1], -1, *_kernel(facts))
    return {name: np.ascontiguousarray(each) for name, each in tensors.items()}


def _kernel(facts: Facts) -> tuple[int, int]:
    return facts["kernel_h"], facts["kernel_w"]


def floats(
    recipe: str, rng: Rng, form: Format, terms: int, x_shape: Shape, weight_shape: Shape | None
) -> dict[str, Array]:
    """`x`, `weight` and `bias` for sums of so many terms. A pool has no `weight_shape`."""
    has_weight, weight_shape = weight_shape is not None, weight_shape or (1, 1, 1, 1)
    whole, tiny, largest = 2**form.digits, form.tiny, form.largest
    bias_shape = weight_shape[:1]
    x, weight, bias = (rng.standard_normal(shape) for shape in (x_shape, weight_shape, bias_shape))
    if recipe == "small":
        # Whole numbers, sparse enough that even a long sum is exact in the data's own type.
        x, weight = integers(rng, x_shape, -3, 3), nonzero(rng, weight_shape, 2)
        x = np.where(rng.random(x_shape) < whole / (3 * terms), x, 0)
        bias = nonzero(rng, bias_shape, 8)
    elif recipe == "position":
        x = positions(x_shape, min(251, max(whole // terms, 7)))
        weight, bias = nonzero(rng, weight_shape, 2), positions(bias_shape, 13)
    elif recipe == "onehot" and has_weight:
        # One product an output: its rounding shows, and so does the tap that was read.
        weight = one_hot(rng, weight_shape, len(weight_shape) - 1) * (
            weight if rng.random() < 0.5 else 1
        )
    elif recipe == "onehot":
        x = x * one_hot(rng, x_shape)
    elif recipe == "ties":
        # Whole numbers that fill the format, so that an odd sum of two lies on a tie.
        x = nonzero(rng, x_shape, whole - 1)
        x = np.where(rng.random(x_shape) < 3 / terms, x, 0)
        weight, bias = choose(rng, weight_shape, (1, 1, -1, 3)), nonzero(rng, bias_shape, whole)
    elif recipe == "extremes":
        # Runs of one sign near overflow, past what float16 holds, or near underflow.
        edge = float(choose(rng, (), (largest / 2, largest / 4 / terms, 2.0**14, 4 * tiny)))
        x, weight, bias = (np.clip(each, -2, 2) for each in (x, weight, bias))
        if rng.random() < 0.5:
            x, weight = np.abs(x) * choose(rng, (), (1, -1)), np.abs(weight)
        x, bias = x * edge, bias * edge
    elif recipe == "cancel":
        # Large terms that cancel, all exact, so that the result is far below the partial sums.
        large = max(whole // (2 * terms), 4)
        x = integers(rng, x_shape, 0, 3) + large * choose(rng, x_shape, (1, -1))
        weight, bias = choose(rng, weight_shape, (1, -1)), nonzero(rng, bias_shape, 3)
    elif recipe == "specials":
        if rng.random() < 0.5:
            x = -np.abs(x)  # below any padding or starting maximum of 0
        finite = (-0.0, 0.0, tiny, -tiny, tiny / 2, -tiny / 64)
        specials = finite if rng.random() < 0.4 else (*finite, np.inf, -np.inf, np.nan, -largest)
        x = sprinkle(rng, x, specials, float(choose(rng, (), (0, 0.03, 0.1, 0.3, 1))))
        weight = sprinkle(rng, weight, finite, float(choose(rng, (), (0, 0.2))))
        bias = sprinkle(rng, bias, finite, 0.3)
    return {"x": x, "weight": weight, "bias": bias}
