"""The data recipes: named ways to fill a tensor, each of which exposes some kind of bug."""

import math

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import DTYPES, DType
from kfuzz.core.errors import UsageError
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies.data import (
    Rng,
    Shape,
    choose,
    integers,
    positions,
    sprinkle,
)

RECIPES = (
    *("uniform", "small", "position", "negative", "ties"),
    *("large", "tiny", "extremes", "specials"),
)
# Inputs at which activations have a corner, or at which common implementations switch method.
CORNERS = (0, 3, -3, 6, 0.5, 1, -1, 0.625, 4, 5, 9, -9, 11, 17, -17, 88, -88, -104)
_DTYPE_NAMES = (*FORMATS, *(name for name, dtype in DTYPES.items() if dtype.is_integer))


@np.errstate(over="ignore")
def tensor_values(rng: Rng, dtype_name: str, shape: Shape, recipe: str) -> Array:
    """Return a tensor that is filled by one of `RECIPES`. Any other recipe gives uniform data.

    The further recipe "every" runs through the bit patterns of a dtype of up to 16 bits.
    """
    if dtype_name not in _DTYPE_NAMES:
        raise UsageError(f"tensor_values takes {', '.join(_DTYPE_NAMES)}, not {dtype_name!r}")
    dtype = DTYPES[dtype_name]
    if recipe == "every" and dtype.bits <= 16:
        codes = np.roll(np.arange(2**dtype.bits), rng.integers(2**dtype.bits))
        if math.prod(shape) < len(codes):
            codes = rng.choice(codes, math.prod(shape))
        return np.resize(codes.astype(f"u{dtype.bits // 8}"), shape).view(dtype.numpy)
    made = (
        _integers(rng, dtype, shape, recipe)
        if dtype.is_integer
        else _floats(rng, FORMATS[dtype_name], shape, recipe)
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
