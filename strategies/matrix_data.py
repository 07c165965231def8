"""Generates the tensors of matrix products. Each operand is built with one row per dot product."""

import math

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.refs.matrix import matmul
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import block_data, integer_data, nn_data
from kfuzz.strategies.data import Rng, Shape, edges_first, nonzero

MAX_LAST = 16  # the max magnitude of the last term of an exact sum
_OF_X, _OF_WEIGHT = ("x", "input_block_scale"), ("weight", "block_scale", "block_zero_point")


def fill_matmul(rng: Rng, facts: Facts) -> Tensors:
    """Generate the inputs of a matrix product, in any of its formats."""
    a_shape = (*_batch(facts, "a"), facts["m"], facts["k"])
    b_shape = (*_batch(facts, "b"), facts["n"], facts["k"])
    zeros = facts["a_zero_point"], facts["b_zero_point"]
    tensors = _operands(facts, rng, a_shape, b_shape, zeros, has_weights=False)
    a, b = tensors.pop("x"), tensors.pop("weight")
    del tensors["bias"]
    return tensors | {
        "a": a.swapaxes(-2, -1) if facts["transpose_a"] else a,
        "b": b if facts["transpose_b"] else b.swapaxes(-2, -1),
    }


def fill_fully_connected(rng: Rng, facts: Facts) -> Tensors:
    """Generate the inputs of a fully connected layer, in any of its formats."""
    shapes = (facts["batch"], facts["channels"]), (facts["filters"], facts["channels"])
    zeros = facts["input_zero_point"], facts["weight_zero_point"]
    return _operands(facts, rng, *shapes, zeros, has_weights=True)


def _batch(facts: Facts, name: str) -> list[int]:
    return [facts[f"{name}_batch_{i}"] for i in range(facts[f"{name}_batch_len"], 0, -1)]


def _operands(
    facts: Facts,
    rng: Rng,
    x_shape: Shape,
    weight_shape: Shape,
    zeros: tuple[int, int],
    has_weights: bool,
) -> Tensors:
    def sums_of(x: Array, weight: Array) -> Array:
        sums = matmul(x.reshape(x_shape), weight.reshape(weight_shape), transpose_b=True)
        return sums.reshape(-1, sums.shape[-1]).T

    flat = _flat(x_shape), _flat(weight_shape)
    if DTYPES[facts["dtype"]].is_integer:
        tensors = integer_data.product(facts, rng, flat, zeros, sums_of, has_weights)
    else:
        tensors = _floats(facts, rng, *flat)
    if facts["has_scales"]:
        tensors |= block_data.tensor_scales(facts, rng, weight_shape[-2])
    for names, shape in ((_OF_X, x_shape), (_OF_WEIGHT, weight_shape)):
        tensors |= {n: tensors[n].reshape(*shape[:-1], -1) for n in names if n in tensors}
    return tensors


def _flat(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


def _floats(facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape) -> Tensors:
    data_format, recipe, terms = nn_data.data_format(facts), facts["data"], x_shape[-1]
    # A sum's error bound grows with the square of its length, until it hides a missing term.
    is_fp8 = data_format.precision < FORMATS["bfloat16"].precision
    summed = FORMATS["float16"] if is_fp8 else data_format
    is_long = terms**2 * summed.unit_roundoff > 0.1
    if recipe == "small" or (is_long and recipe in ("uniform", "position", "cancel")):
        values = _exact(rng, data_format, x_shape, weight_shape)
    else:
        values = nn_data.floats(recipe, rng, data_format, terms, x_shape, weight_shape)
    if facts["block_scales"] == "none":
        return nn_data.in_their_formats(facts, values)
    scaled = block_data.scaled_by_block(facts, rng, data_format, values["x"], weight_shape)
    return scaled | nn_data.in_their_formats(facts, {"x": scaled["x"], "bias": values["bias"]})


def _exact(rng: Rng, data_format: Format, x_shape: Shape, weight_shape: Shape) -> dict[str, Array]:
    """Return integer operands whose partial sums are all exact, with as few zeros as possible."""
    rows, terms = x_shape
    max_last = min(MAX_LAST, 2**data_format.precision // 8)
    room = 2**data_format.precision - 2 * max_last
    max_value = min(max(math.isqrt(room // terms), 1), 3)
    x, weight = nonzero(rng, x_shape, max_value), nonzero(rng, weight_shape, max_value)
    if terms > room:
        # About half of the terms have each sign, and a partial sum is at most those of one sign.
        x = x * edges_first(rng, rows, terms, room * 3 // 2)
    if max_value < 3:  # otherwise a dropped tail of 1s and -1s would often sum to 0
        x[:, -1] = nonzero(rng, (rows,), max(max_last // max_value, 1))
    return {"x": x, "weight": weight, "bias": nonzero(rng, weight_shape[:1], min(max_last, 8))}
