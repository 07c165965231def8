"""Generates the tensors of elementwise, reduction and layout operators, by data recipe."""

import math

import numpy as np

from kfuzz.bounds import FORMATS
from kfuzz.strategies import Rng, choose, edges_first, integers, nonzero, sprinkle, tensor_values
from kfuzz.toolkit import DTYPES, Array, Facts, Shape, Tensors

FEW = 6  # elements of a sparse row
# float32 NaNs that become infinity or 0 if they are rounded to 16 bits as numbers are.
AWKWARD_NANS = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32)


def shape_of(facts: Facts, name: str = "shape") -> Shape:
    rank = facts[f"{name}_len" if f"{name}_len" in facts else "a_shape_len"]  # parts share a rank
    if f"{name}_1" in facts:  # the axes are numbered from the end
        return tuple(facts[f"{name}_{i}"] for i in range(rank, 0, -1))
    return tuple(facts[f"{name}{i}"] for i in range(rank))


def fill_x(rng: Rng, facts: Facts) -> Tensors:
    return {"x": tensor_values(rng, facts["dtype"], shape_of(facts), facts["data"])}


def fill_parts(rng: Rng, facts: Facts) -> Tensors:
    """Generate the operands of a binary operator, or the parts of a concatenation."""
    tensors = {}
    for place, name in enumerate("abc" if "has_c" in facts else "ab"):
        # The operands must differ, or a kernel that mixed them up would still pass.
        recipe = "uniform" if place and rng.random() < 0.5 else facts["data"]
        tensors[name] = tensor_values(rng, facts["dtype"], shape_of(facts, f"{name}_shape"), recipe)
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

    A long float sum often gets integers that add up exactly, since its error bound would hide a
    missing term. The other recipes show how it rounds.
    """
    x, terms, data_format = fill_x(rng, facts)["x"], facts["terms"], FORMATS.get(facts["dtype"])
    axes = [facts[f"axes{i}"] for i in range(facts["axes_len"])]
    is_valid = len(set(axes)) == len(axes) and max(axes) < x.ndim
    if (
        not (data_format and is_valid)
        or terms**2 * data_format.unit_roundoff < 0.1
        or facts["data"] in ("uniform", "large", "extremes", "specials")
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


def fill_softmax(rng: Rng, facts: Facts) -> Tensors:
    """Generate the input of a softmax. With "masked", most of each row is -inf."""
    x, axis = fill_search(rng, facts)["x"], facts["axis"]
    if facts["data"] != "masked" or facts["dtype"] not in FORMATS or axis >= x.ndim:
        return {"x": x}
    rows = np.moveaxis(x, axis, -1)
    length, count = rows.shape[-1], x.size // rows.shape[-1]
    kept = integers(rng, (count, 1), 1, length)
    prefix, suffix = np.arange(length) < kept, np.arange(length) >= length - kept
    is_seen = (prefix, suffix, suffix, edges_first(rng, count, length, FEW))[rng.integers(4)]
    return {"x": np.moveaxis(np.where(is_seen.reshape(rows.shape), rows, -np.inf), -1, axis)}


def _norm_input(rng: Rng, facts: Facts) -> Array:
    shape, length = shape_of(facts), facts["shape_last"]
    if facts["data"] == "offset":
        # The spread keeps half of the format's bits, all of which a mean square would lose.
        mean = choose(rng, (), (1, 30, 1000, -1000))
        spread = mean * 2.0 ** -(FORMATS[facts["dtype"]].precision // 2 + 1)
        return np.asarray(mean + spread * rng.standard_normal(shape))
    if facts["data"] == "sparse":
        # Even a 16-bit accumulator adds these exactly, so a long row is checked. The mean is 0.
        x = (edges_first(rng, math.prod(shape) // length, length, FEW)).astype(np.float64)
        x *= nonzero(rng, x.shape, 4)
        x[:, 0] -= x.sum(axis=1) if length > 1 else 0
        return x.reshape(shape)
    return fill_x(rng, facts)["x"]


def fill_norm(rng: Rng, facts: Facts) -> Tensors:
    length = (facts["shape_last"],)
    is_plain = facts["data"] in ("small", "position", "ties")
    weight = (
        nonzero(rng, length, 3)
        if is_plain
        else rng.uniform(0.5, 2, length) * nonzero(rng, length, 1)
    )
    tensors = {"x": _norm_input(rng, facts), "weight": weight}
    return tensors | ({"bias": rng.standard_normal(length)} if "has_bias" in facts else {})


def fill_gather(rng: Rng, facts: Facts) -> Tensors:
    length, shape = facts[f"shape{facts['axis']}"], shape_of(facts, "index_shape")
    indices = sprinkle(rng, integers(rng, shape, 0, length - 1), (0, length - 1), 0.3)
    return fill_x(rng, facts) | {"indices": indices}


def fill_image(rng: Rng, facts: Facts) -> Tensors:
    shape = tuple(facts[name] for name in ("batch", "channels", "height", "width"))
    return {"x": tensor_values(rng, facts["dtype"], shape, facts["data"])}


@np.errstate(over="ignore")
def fill_conversion(rng: Rng, facts: Facts) -> Tensors:
    """Generate the input of a conversion. Floats span the output's range, or lie on its ties."""
    x, wanted, recipe = fill_x(rng, facts)["x"], DTYPES[facts["to_dtype"]], facts["data"]
    if recipe in ("specials", "extremes") and x.dtype == np.float32 and not wanted.is_integer:
        is_nan = np.isnan(x) | (rng.random(x.shape) < 0.1)
        return {"x": np.where(is_nan, rng.choice(AWKWARD_NANS, x.shape).view(x.dtype), x)}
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
