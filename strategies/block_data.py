"""Generates the tensors of scaled float matrix products. Each has one row per dot product."""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.refs.blocks import MXINT8_STEP
from kfuzz.refs.nn_formats import BLOCK_FORMATS, FORMATS, Format
from kfuzz.strategies.data import Rng, Shape, choose, edges_first, either_target, integers, nonzero

POWERS = (0.5, 1, 2)  # close together, so that a short sum stays exact
MIN_TERMS = 3
MAX_HALVINGS = 10  # so that a scale stays a normal float16
_EXACT = ("small", "position", "cancel", "ties")


def scaled_by_block(
    facts: Facts, rng: Rng, data_format: Format, x: Array, weight_shape: Shape
) -> dict[str, Array]:
    """Return the weight, all scales, and `x`.

    `x` has the shape [rows, terms]. It is replaced by sparse integers if the sums should be exact.
    """
    (rows, terms), recipe = x.shape, facts["data"]
    is_exact = recipe in _EXACT or terms**2 * data_format.unit_roundoff > 0.1
    weight = _codes(rng, facts["weight_dtype"], weight_shape, recipe)
    blocks = (weight_shape[0], facts["blocks"])
    scale = _scales(rng, blocks, is_exact or facts["block_scales"] == "float8_e8m0fnu", is_exact)
    # ggml's Q4_0 divides by the weight of largest magnitude, so its scales can be negative. MX and
    # NVFP4 scales cannot.
    if facts["block_scales"] == "float" and not either_target(facts, "positive_block_scales"):
        scale = scale * choose(rng, blocks, (1, -1))
    tensors = {"weight": weight}
    if facts["weight_dtype"] == "uint4":
        tensors["block_zero_point"] = choose(rng, blocks, (8, 8, 8, 7, 0, 15, *range(16)))
    typical = max(float(np.abs(weight).mean()), 1)
    is_mxint8 = facts["weight_dtype"] == "int8" and facts["block_scales"] == "float8_e8m0fnu"
    # Bring the dequantised weights near 1, which the data recipes assume.
    exponent = round(np.log2(typical * (MXINT8_STEP if is_mxint8 else 1)))
    tensors["block_scale"] = scale * 2.0 ** -min(exponent, MAX_HALVINGS)
    if facts["dtype"].startswith("float8"):
        tensors["input_block_scale"] = _scales(rng, (rows, facts["blocks"]), True, is_exact)
    if is_exact and recipe not in ("extremes", "specials"):
        count = max(int(2**data_format.precision / (8 * typical)), MIN_TERMS)
        x = nonzero(rng, x.shape, 2) * edges_first(rng, rows, terms, count)
    return tensors | {"x": x}


def tensor_scales(facts: Facts, rng: Rng, columns: int) -> Tensors:
    """Return an fp8 product's scales: one for the input, and the weight's per tensor or row."""
    is_exact = facts["data"] in _EXACT
    of_weight = _scales(rng, (1 if facts["per_tensor"] else columns,), is_exact, is_exact)
    return {"input_scale": _scales(rng, (1,), is_exact, is_exact), "weight_scale": of_weight}


def _codes(rng: Rng, name: str, shape: Shape, recipe: str) -> Array:
    """Return quantised weights. In fp4 and fp6, all finite values are equally likely."""
    dtype = DTYPES[name]
    if recipe == "extremes":
        return choose(rng, shape, (dtype.lowest, dtype.highest))
    if dtype.is_integer:
        highest = 7 if recipe == "small" and name == "int8" else dtype.highest
        return integers(rng, shape, int(max(dtype.lowest, -highest - 1)), int(highest))
    if name in BLOCK_FORMATS or recipe == "specials":
        every = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float64)
        return choose(rng, shape, every[np.isfinite(every)])
    if recipe in _EXACT:
        return nonzero(rng, shape, 4)
    return FORMATS[name].rounded(rng.standard_normal(shape))


def _scales(rng: Rng, shape: Shape, are_powers: bool, is_exact: bool) -> Array:
    scales = choose(rng, shape, POWERS) if is_exact else 2.0 ** integers(rng, shape, -2, 2)
    return scales if are_powers else scales * rng.uniform(1, 2, shape)
