"""Tensors for matrix products, by recipe. Each operand is made with a row for each sum."""

import math

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.refs.matrix import matmul
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import nn_data, nn_int8
from kfuzz.strategies.data import Rng, Shape, edges_first, nonzero
from kfuzz.strategies.fitting import draws_extremes, fitted

# These make weights near 0, which means near their zero point.
_NEAR_ZERO = ("small", "ties", "position", "onehot")
MOST_LAST = 16  # the size of the last term of an exact sum


def fill_matmul(rng: Rng, facts: Facts) -> Tensors:
    a_shape = (*_batch(facts, "a"), facts["m"], facts["k"])
    b_shape = (*_batch(facts, "b"), facts["n"], facts["k"])
    if facts["dtype"] == "int8":
        zeros = facts["a_zero_point"], facts["b_zero_point"]
        tensors = _int8(facts, rng, a_shape, b_shape, zeros, has_weights=False)
    else:
        tensors = _floats(facts, rng, a_shape, b_shape)
    a, b = tensors.pop("x"), tensors.pop("weight")
    del tensors["bias"]
    return tensors | {
        "a": a.swapaxes(-2, -1) if facts["transpose_a"] else a,
        "b": b if facts["transpose_b"] else b.swapaxes(-2, -1),
    }


def fill_fully_connected(rng: Rng, facts: Facts) -> Tensors:
    shapes = (facts["batch"], facts["channels"]), (facts["filters"], facts["channels"])
    if facts["dtype"] != "int8":
        return _floats(facts, rng, *shapes)
    zeros = facts["input_zero_point"], facts["weight_zero_point"]
    return _int8(facts, rng, *shapes, zeros, has_weights=True)


def _batch(facts: Facts, name: str) -> list[int]:
    return [facts[f"{name}_batch_{i}"] for i in range(facts[f"{name}_batch_len"], 0, -1)]


def _flat(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


@np.errstate(over="ignore")
def _floats(facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape) -> Tensors:
    form, recipe, terms = FORMATS[facts["dtype"]], facts["data"], x_shape[-1]
    shapes = _flat(x_shape), _flat(weight_shape)
    # The bound for a sum grows as the square of its length, and would then hide a whole term.
    is_long = terms**2 * form.unit > 0.1
    if recipe == "small" or (is_long and recipe in ("uniform", "position", "cancel")):
        values = _exact(rng, form, *shapes)
    else:
        values = nn_data.floats(recipe, rng, form, terms, *shapes)
    values["x"] = values["x"].reshape(x_shape)
    values["weight"] = values["weight"].reshape(weight_shape)
    return {name: each.astype(form.dtype) for name, each in values.items()}


def _exact(rng: Rng, form: Format, x_shape: Shape, weight_shape: Shape) -> dict[str, Array]:
    """Whole numbers whose partial sums all fit in the format, with as few zeros as can be."""
    rows, terms = x_shape
    room = 2**form.digits - 2 * MOST_LAST
    most = min(max(math.isqrt(room // terms), 1), 3)
    x, weight = nonzero(rng, x_shape, most), nonzero(rng, weight_shape, most)
    if terms > room:
        # About half of the terms have each sign, and only those of one sign add up.
        x = x * edges_first(rng, rows, terms, room * 3 // 2)
    if most < 3:  # or a dropped tail of ones would often add up to nothing
        x[:, -1] = nonzero(rng, (rows,), MOST_LAST // most)
    return {"x": x, "weight": weight, "bias": nonzero(rng, weight_shape[:1], 8)}


def _int8(
    facts: Facts,
    rng: Rng,
    x_shape: Shape,
    weight_shape: Shape,
    zeros: tuple[int, int],
    has_weights: bool,
) -> Tensors:
    """Without `has_weights` both operands are activations, in which -128 is nothing unusual."""
    recipe, extremes = facts["data"], draws_extremes(facts, rng)
    has_lowest = extremes or not has_weights
    x, weight = nn_int8.operands(
        recipe,
        rng,
        zeros[0],
        _flat(x_shape),
        _flat(weight_shape),
        has_lowest and recipe not in _NEAR_ZERO,
    )
    if recipe in _NEAR_ZERO:
        weight = np.clip(weight + zeros[1], -127, 127)
    x, weight = x.reshape(x_shape), weight.reshape(weight_shape)
    tensors = {"x": x.astype(np.int8), "weight": weight.astype(np.int8)}
    if facts["out_dtype"] == "int32":
        most = 2**29 if recipe in ("extremes", "specials") else 1000
        return tensors | {"bias": nonzero(rng, weight_shape[-2:-1], most)}
    sums = matmul(x - zeros[0], weight - zeros[1], transpose_b=True).astype(np.int64)
    return tensors | fitted(facts, rng, sums.reshape(-1, sums.shape[-1]).T, extremes)
