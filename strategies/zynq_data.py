"""Generates the input tensors of the Zynq kernels, following the case's data recipe.

Quantisation noise hides small errors, such as one dropped tap among 2,000. So most recipes generate
data that int8 holds without loss, which the oracle can then compare exactly.
"""

import math

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.space.signature import Signature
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

# In sums longer than this all terms have the same magnitude, so that float16's 11 bits show each.
LONG_SUM = 48


def fill(signature: Signature, rng: Rng, facts: Facts) -> Tensors:
    recipe, is_long = facts["data"], facts["depth"] > LONG_SUM
    # A power of two for each operand. `extremes` aims the result at either end of float16.
    x_unit, weight_unit = 2.0 ** integers(rng, (2,), -6, 2)
    if recipe == "extremes":
        x_unit = float(choose(rng, (), (2.0**15, 2.0**15, 2.0**-14, 2.0**-20)))
        weight_unit = 1 / math.sqrt(facts["depth"])
    result_unit = 1.0 if recipe in ("uniform", "positive") else min(x_unit * weight_unit, 2.0**12)
    tensors = {}
    for name, spec in signature.inputs.items():
        if not spec.present(facts):
            continue
        shape = spec.shape_at(facts)
        if name == "weight":
            values = _weights(recipe, rng, shape, is_long) * weight_unit
        elif len(shape) == 4:
            values = _image(recipe, rng, shape, is_long) * x_unit
        else:
            values = _per_filter(name, recipe, rng, shape, result_unit)
        tensors[name] = values.astype(spec.dtype_at(facts))
    return tensors


def _with_full_range(rng: Rng, levels: Array, axes: int) -> Array:
    """Put 127 or -127 somewhere in the last `axes` axes, so that the quantisation step is 1."""
    return np.where(one_hot(rng, levels.shape, axes), np.copysign(127, levels), levels)


def _image(recipe: str, rng: Rng, shape: Shape, is_long: bool) -> Array:
    if recipe == "uniform":
        return rng.standard_normal(shape, np.float32)
    if recipe == "positive":
        return rng.random(shape, np.float32) + 0.5
    if recipe == "extremes":
        return sprinkle(rng, rng.random(shape) * 3.998 - 1.999, (1.999, -1.999, -0.0), 0.2)
    if recipe == "zeros" and rng.random() < 0.3:
        return np.zeros(shape)
    if recipe == "sparse":
        signs = nonzero(rng, shape, 1)
        return np.where(rng.random(shape) < 0.3, signs, 0)
    if is_long and recipe != "onehot":
        return nonzero(rng, shape, 1).astype(np.float64)
    levels = positions(shape, 127) if recipe == "position" else integers(rng, shape, -127, 127)
    return _with_full_range(rng, levels, len(shape)) / 8


def _weights(recipe: str, rng: Rng, shape: Shape, is_long: bool) -> Array:
    filters = (shape[0], 1, 1, 1)
    if recipe in ("uniform", "extremes"):
        # Filters of different magnitudes show whether each has its own quantisation step.
        return rng.standard_normal(shape, np.float32) * 2 ** (-4 * rng.random(filters))
    if recipe == "positive":
        return (rng.random(shape, np.float32) + 0.5) / math.prod(shape[1:])
    if recipe == "onehot":
        return one_hot(rng, shape, 3) * nonzero(rng, filters, 1)
    if recipe == "lossless" and not is_long:
        weights = _with_full_range(rng, integers(rng, shape, -127, 127), 3) / 64
    else:
        weights = nonzero(rng, shape, 1)
    if recipe == "zeros":
        weights = np.where(rng.random(filters) < choose(rng, (), (0.4, 1)), 0, weights)
    elif rng.random() < 0.25:
        weights = weights * 2.0 ** integers(rng, filters, -2, 0)
    return weights


def _per_filter(name: str, recipe: str, rng: Rng, shape: Shape, unit: float) -> Array:
    is_inexact = recipe in ("uniform", "positive", "extremes")
    if name == "bn_variance":
        return rng.random(shape) * 4 + 0.05
    if name in ("scale", "bn_scale"):
        if is_inexact:
            return rng.standard_normal(shape)
        return choose(rng, shape, (1, 2, 0.5, -1, 3, -0.75))
    if is_inexact:
        return rng.standard_normal(shape) * unit
    return nonzero(rng, shape, 40) * unit
