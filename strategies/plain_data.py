"""Generates the tensors of elementwise, reduction and layout operators, by data recipe."""

import math

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES, DType
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies.data import (
    Rng,
    Shape,
    choose,
    edges_first,
    integers,
    nonzero,
    positions,
    sprinkle,
)

RECIPES = (
    *("uniform", "small", "position", "negative", "ties"),
    *("large", "tiny", "extremes", "specials"),
)
# Inputs at which activations have a corner, or at which common implementations switch method.
CORNERS = (0, 3, -3, 6, 0.5, 1, -1, 0.625, 4, 5, 9, -9, 11, 17, -17, 88, -88, -104)


def shape_of(facts: Facts, name: str = "shape") -> Shape:
    rank = facts[f"{name}_len" if f"{name}_len" in facts else "a_shape_len"]  # parts share a rank
    if f"{name}_1" in facts:  # the axes are numbered from the end
        return tuple(facts[f"{name}_{i}"] for i in range(rank, 0, -1))
    return tuple(facts[f"{name}{i}"] for i in range(rank))


@np.errstate(over="ignore")
def values(rng: Rng, name: str, shape: Shape, recipe: str) -> Array:
    dtype = DTYPES[name]
    if recipe == "every" and dtype.bits <= 16:
        codes = np.roll(np.arange(2**dtype.bits), rng.integers(2**dtype.bits))
        if math.prod(shape) < len(codes):
            codes = rng.choice(codes, math.prod(shape))
        return np.resize(codes.astype(f"u{dtype.bits // 8}"), shape).view(dtype.numpy)
    made = (
        _integers(rng, dtype, shape, recipe)
        if dtype.is_integer
        else _floats(rng, FORMATS[name], shape, recipe)
    )
    return np.asarray(made).astype(dtype.numpy)


def _integers(rng: Rng, dtype: DType, shape: Shape, recipe: str) -> Array:
    low, high = int(dtype.lowest), int(dtype.highest)
    if recipe in ("small", "tiny"):
        return integers(rng, shape, max(low, -3), 3)
    if recipe == "position":
        return positions(shape, min(high, 2039))
    if recipe == "negative":
        return integers(rng, shape, low, low // 2 if low else 3)
    if recipe == "ties":
        return choose(rng, shape, integers(rng, (3,), low, high))
    if recipe == "large":
        return integers(rng, shape, high - high // 4, high)
    x = integers(rng, shape, low, high)
    shares = {"extremes": 1, "specials": 0.3}
    return sprinkle(rng, x, (low, low + 1, high, high - 1, 0), shares.get(recipe, 0))


def _floats(rng: Rng, data_format: Format, shape: Shape, recipe: str) -> Array:
    x: Array = np.asarray(rng.standard_normal(shape))
    if recipe == "small":
        return integers(rng, shape, -3, 3)
    if recipe == "position":
        return positions(shape, min(2**data_format.precision - 5, 2039))
    if recipe == "negative":  # below a running maximum that starts at 0
        return np.asarray(-np.abs(x) * 2 - choose(rng, (), (0.25, 1, 20, 200)))
    if recipe == "ties":
        return choose(rng, shape, integers(rng, (3,), -4, 4) / 2)
    if recipe == "large":  # past where exp overflows, in float16 and in float32
        return np.asarray(x * choose(rng, (), (2, 8, 40)) + choose(rng, (), (0, 12, 90, 200)))
    if recipe == "tiny":  # so small that an epsilon matters
        return x * 2.0 ** -integers(rng, (), 5, 12)
    if recipe == "extremes":
        sizes = data_format.largest / 2, math.sqrt(data_format.largest), 4 * data_format.tiny
        return np.asarray(x.clip(-2, 2) * choose(rng, (), sizes))
    if recipe == "specials":
        finite = (-0.0, 0.0, data_format.tiny, -data_format.tiny / 2, *CORNERS)
        specials = finite if rng.random() < 0.4 else (*finite[:4], np.inf, -np.inf, np.nan)
        return sprinkle(rng, x, specials, float(choose(rng, (), (0.03, 0.1, 0.3, 1))))
    if recipe == "every":  # float32 has too many values, so sample across exponents
        return np.ldexp(x, integers(rng, shape, -30, 8))
    return x * choose(rng, (), (1, 1, 4))


def fill_x(rng: Rng, facts: Facts) -> Tensors:
    return {"x": values(rng, facts["dtype"], shape_of(facts), facts["data"])}


def fill_parts(rng: Rng, facts: Facts) -> Tensors:
    """Generate the operands of a binary operator, or the parts of a concatenation."""
    tensors = {}
    for place, name in enumerate("abc" if "has_c" in facts else "ab"):
        # The operands must differ, or a kernel that mixed them up would still pass.
        recipe = "uniform" if place and rng.random() < 0.5 else facts["data"]
        tensors[name] = values(rng, facts["dtype"], shape_of(facts, f"{name}_shape"), recipe)
    return tensors


def fill_activation(rng: Rng, facts: Facts) -> Tensors:
    x = fill_x(rng, facts)["x"]
    if facts["function"] != "rsqrt":
        return {"x": x}
    if not DTYPES[facts["dtype"]].is_integer:
        return {"x": x if facts["data"] in ("specials", "every") else np.abs(x)}
    zero, highest = facts["input_zero_point"], int(DTYPES[facts["dtype"]].highest)
    if facts["data"] == "every":
        return {"x": x.clip(min=zero)}
    return {"x": integers(rng, x.shape, min(zero + 1, highest), highest)}


def fill_sum(rng: Rng, facts: Facts) -> Tensors:
    """Generate the input of a sum or a mean.

    A long float sum gets integers that add up exactly, since its error bound would hide a missing
    term.
    """
    x, terms, data_format = fill_x(rng, facts)["x"], facts["terms"], FORMATS.get(facts["dtype"])
    axes = [facts[f"axes{i}"] for i in range(facts["axes_len"])]
    is_valid = len(set(axes)) == len(axes) and max(axes) < x.ndim
    if (
        not (data_format and is_valid)
        or terms**2 * data_format.unit_roundoff < 0.1
        or facts["data"] in ("extremes", "specials")
    ):
        return {"x": x}
    rows = x.size // terms
    exact = nonzero(rng, (rows, terms), 3) * edges_first(
        rng, rows, terms, 2**data_format.precision // 4
    )
    ends = range(x.ndim - len(axes), x.ndim)
    return {"x": np.moveaxis(exact.reshape(np.moveaxis(x, axes, ends).shape), ends, axes)}


def fill_search(rng: Rng, facts: Facts) -> Tensors:
    """Generate the input of a max or a softmax. Rows are often sorted, to put the max at an end."""
    x = fill_x(rng, facts)["x"]
    axis = facts["axis" if "axis" in facts else "axes0"]
    if axis < x.ndim and facts["data"] in ("uniform", "negative") and rng.random() < 0.5:
        order = np.argsort(x.astype(np.float64), axis)
        x = np.take_along_axis(x, order if rng.random() < 0.7 else np.flip(order, axis), axis)
    return {"x": x}


def fill_norm(rng: Rng, facts: Facts) -> Tensors:
    length = (facts["shape_last"],)
    is_plain = facts["data"] in ("small", "position", "ties")
    weight = (
        nonzero(rng, length, 3)
        if is_plain
        else rng.uniform(0.5, 2, length) * nonzero(rng, length, 1)
    )
    tensors = fill_x(rng, facts) | {"weight": weight}
    return tensors | ({"bias": rng.standard_normal(length)} if "has_bias" in facts else {})


def fill_gather(rng: Rng, facts: Facts) -> Tensors:
    length, shape = facts[f"shape{facts['axis']}"], shape_of(facts, "index_shape")
    indices = sprinkle(rng, integers(rng, shape, 0, length - 1), (0, length - 1), 0.3)
    return fill_x(rng, facts) | {"indices": indices}


def fill_image(rng: Rng, facts: Facts) -> Tensors:
    shape = tuple(facts[name] for name in ("batch", "channels", "height", "width"))
    return {"x": values(rng, facts["dtype"], shape, facts["data"])}


@np.errstate(over="ignore")
def fill_conversion(rng: Rng, facts: Facts) -> Tensors:
    """Generate the input of a conversion. Floats span the output's range, or lie on its ties."""
    x, wanted, recipe = fill_x(rng, facts)["x"], DTYPES[facts["to_dtype"]], facts["data"]
    if DTYPES[facts["dtype"]].is_integer or recipe in ("extremes", "specials", "tiny", "small"):
        return {"x": x}
    if not wanted.is_integer:
        narrow = FORMATS[wanted.name]
        rounded = narrow.rounded(x.astype(np.float64))
        return {"x": rounded + narrow.step(rounded) / 2 if recipe == "ties" else x}
    low, high = max(wanted.lowest, -(2**15)), min(wanted.highest, 2**15)
    codes = rng.uniform(low, high, x.shape) * (1.5 if recipe == "large" and "scale" in facts else 1)
    codes = np.floor(codes / 2) + 0.5 if recipe == "ties" else codes
    return {"x": (codes - facts.get("zero_point", 0)) * facts.get("scale", 1)}
