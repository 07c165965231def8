"""Generates the tensors of elementwise, reduction and layout operators, by data recipe."""

import numpy as np

from kfuzz.bounds import FORMATS
from kfuzz.strategies import Rng, edges_first, integers, nonzero, sprinkle, tensor_values
from kfuzz.toolkit import DTYPES, Facts, Shape, Tensors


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
    return {"x": tensor_values(rng, facts["dtype"], shape, facts["data"])}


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
