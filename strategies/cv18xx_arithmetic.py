"""Draws the knobs and the tensors of the CV18xx matmul and element-wise kernels."""

import math

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.refs.formats import BF16_MAX, BFLOAT16
from kfuzz.strategies.cv18xx import draw_bf16, draw_integer, draw_rshift
from kfuzz.strategies.cv18xx_data import SPECIALS, TINY, sum_operands
from kfuzz.strategies.data import Rng, Shape, choose, integers, nonzero, positions, sprinkle
from kfuzz.strategies.images import draw_count, draw_long_axis
from kfuzz.strategies.matrices import draw_sizes
from kfuzz.strategies.proposal import Proposal, Proposals

_AXES = ("batch", "channels", "height", "width")
_MULTIPLIERS = (2**30, 2**30, 2**31 - 1, 3 * 2**29)


def _draw_scale(proposal: Proposal, full: int) -> None:
    """Draw a shift, and perhaps a multiplier. `full` is the shift that suits full-range data."""
    rshift = draw_rshift(proposal, max(full, 1))
    if proposal.has("multiplier") and proposal.chance(45):
        is_edge = proposal.chance(50)
        multiplier = proposal.pick(_MULTIPLIERS) if is_edge else 2**30 + _draw_bits(proposal, 30)
        if proposal.space.allowed["rshift"][0] < 0 and proposal.chance(30):
            moved = min(rshift + proposal.between(1, 4), 30)  # the same scale, after a left shift
            multiplier, rshift = multiplier >> moved, rshift - moved
        proposal.set("multiplier", multiplier)
    proposal.set("rshift", rshift)


def _draw_bits(proposal: Proposal, count: int) -> int:
    half = count // 2
    return proposal.below(2**half) << (count - half) | proposal.below(2 ** (count - half))


def _matmul(proposal: Proposal) -> None:
    for knob in ("dtype", "data", "has_bias"):
        proposal.set_any(knob)
    draw_sizes(proposal, "mkn", summed="k")
    relu = proposal.set("relu", proposal.chance(35))
    if proposal["dtype"] != "bfloat16":
        out_dtype = proposal.pick(("int8", "int8", "int16", *["uint8"] * (2 * relu)))
        full = round(math.log2(127 * math.sqrt(proposal["k"])))
        _draw_scale(proposal, full - 8 if out_dtype == "int16" else full)
        proposal.set(
            "out_dtype", "int8" if out_dtype == "int16" and proposal["multiplier"] else out_dtype
        )


def _elementwise(proposal: Proposal) -> None:
    long = draw_long_axis(proposal, _AXES, 4)
    for knob in _AXES:
        draw_count(proposal, knob, long, heavy=knob == "height")
    for knob in filter(proposal.has, ("dtype", "data", "b_signed", "out_dtype")):
        proposal.set_any(knob)
    if proposal.has("has_b"):
        proposal.set("has_b", not proposal.chance(35))
    if proposal.has("relu"):
        proposal.set("relu", proposal.chance(30))
    if proposal["dtype"] != "bfloat16":
        _integer_modes(proposal)
    elif proposal.has("b_const_fp"):
        proposal.set("b_const_fp", draw_bf16(proposal))


def _integer_modes(proposal: Proposal) -> None:
    dtype, is_product = proposal["dtype"], proposal.has("b_signed")
    is_b_signed = proposal["b_signed"] if is_product else dtype != "uint8"
    if proposal.has("b_const"):
        low, high = (-128, 127) if is_b_signed else (0, 255)
        # The constant of an add has 16 bits, whatever the tensor has.
        is_wide = proposal.has("rshift") and not is_product and proposal.chance(40)
        proposal.set(
            "b_const", draw_integer(proposal, *((-32768, 32767) if is_wide else (low, high)))
        )
    if not proposal.has("rshift"):
        return
    is_unsigned = dtype == "uint8" and not is_b_signed
    if is_unsigned or proposal["out_dtype"] == "uint8":
        proposal.set("out_dtype", "uint8" if is_unsigned else "int8")
    if proposal.has("relu") and proposal["out_dtype"] != "int8":
        proposal.set("relu", False)
    bits = 15 if is_product else 17 if dtype == "int16" else 9
    _draw_scale(proposal, bits - (16 if proposal["out_dtype"] == "int16" else 8))
    if proposal.has("lshift"):
        is_any = proposal.chance(15)
        proposal.set("lshift", proposal.below(32 if is_any else proposal["rshift"] + 2))


MATMUL = Proposals(_matmul)
ELEMENTWISE = Proposals(_elementwise)


def _scale_bits(facts: Facts) -> int:
    """Return about how many bits of an integer sum are lost before it reaches an 8-bit range."""
    multiplier = facts.get("multiplier", 0)
    bits = facts.get("rshift", 0) + (32 - multiplier.bit_length() if multiplier else 0)
    is_wide = facts.get("out_dtype") == "int16" and facts["data"] not in ("ties", "onehot")
    return int(min(max(bits, 0) + 8 * is_wide, 31))


def fill_matmul(rng: Rng, facts: Facts) -> Tensors:
    """Return the inputs as those of a convolution, whose filters are the columns of `b`."""
    m, k, n = facts["m"], facts["k"], facts["n"]
    as_sums = facts | {"taps": k, "channels": n, "rshift": _scale_bits(facts)}
    bias_type = np.int32 if facts["multiplier"] else np.int16
    tensors = sum_operands(rng, as_sums, (m, k), (n, 1, k), bias_type)
    return {"a": tensors.pop("x"), "b": tensors.pop("weight")[:, 0].T.copy(), **tensors}


def fill_elementwise(kernel: str, rng: Rng, facts: Facts) -> Tensors:
    shape, dtype = tuple(facts[axis] for axis in _AXES), facts["dtype"]
    if kernel == "lookup":
        return _lookup_inputs(rng, facts, shape)
    names = ["a", *["b"] * facts.get("has_b", True), *["c"] * (kernel == "mac")]
    if dtype == "bfloat16":
        values = _floats(rng, facts["data"], (len(names), *shape)).astype(BFLOAT16)
        return dict(zip(names, values, strict=True))
    # The magnitude of a result that does not saturate. Without a shift, nothing can saturate.
    room = 100 << _scale_bits(facts) if "rshift" in facts else 2**16
    share = math.isqrt(room) if "b_signed" in facts else room // 2
    if "b_signed" in facts and not facts["has_b"]:
        share = room // max(abs(facts["b_const"]), 1)
    b_type = dtype if "b_signed" not in facts else "int8" if facts["b_signed"] else "uint8"
    kinds = {
        "a": (dtype, share),
        "b": (b_type, share),
        "c": ("int16", room >> facts.get("lshift", 0)),
    }
    return {name: _integers(rng, facts, shape, *kinds[name]) for name in names}


def _integers(rng: Rng, facts: Facts, shape: Shape, dtype: str, magnitude: int) -> Array:
    recipe, limits = facts["data"], np.iinfo(dtype)
    magnitude = 3 if recipe == "small" else max(magnitude, 2)
    low, high = max(limits.min, -magnitude), min(limits.max, magnitude)
    values = integers(rng, shape, low, high)
    if recipe == "position":
        values = positions(shape, int(rng.integers(max(high // 2, 2), max(high, 2) + 1)))
    elif recipe == "onehot":
        values = values * (rng.random(shape) < 0.2)
    elif recipe == "ties":
        # With few low bits set, many results lie halfway between two outputs.
        cleared = int(rng.integers(max(min(_scale_bits(facts), high.bit_length() - 1), 1)))
        values = values >> cleared << cleared
    elif recipe in ("extremes", "specials"):
        edges = [
            n
            for n in (-32768, -129, -128, -1, 0, 127, 128, 255, 256, 32767)
            if limits.min <= n <= limits.max
        ]
        values = sprinkle(rng, values, edges, 0.9 if recipe == "extremes" else 0.2)
    return values.astype(dtype)


def _floats(rng: Rng, recipe: str, shape: Shape) -> Array:
    """Return the values of every input, along the first axis."""
    values: Array = rng.standard_normal(shape)
    if recipe == "small":
        return integers(rng, shape, -3, 3)
    if recipe == "position":
        return positions(shape, 251)
    if recipe == "onehot":
        return values * (rng.random(shape) < 0.2)
    if recipe == "ties":
        # bf16 has 8 bits, so an odd result from 256 to 512 lies on a tie. A tiny term then shows
        # which way the accumulator rounds.
        return sprinkle(rng, nonzero(rng, shape, 255), (1.5, 3, 2.0**-20, -(2.0**-20)), 0.4)
    if recipe == "extremes":
        edges = (BF16_MAX, BF16_MAX / 2, 2.0**119, 2.0**64, 2.0**-63, TINY, 1.5 * TINY, 1, 2)
        return choose(rng, shape, edges) * np.sign(values)
    if recipe == "cancel":  # operands that differ in their last bits, with either sign
        values = values[0] * (1 + integers(rng, shape, -2, 2) / 128) * np.sign(values)
    if recipe == "specials":
        return sprinkle(rng, values, (*SPECIALS, -BF16_MAX, 2.0**120), 0.4)
    return values


def _lookup_inputs(rng: Rng, facts: Facts, shape: Shape) -> Tensors:
    """Return any codes, and a table without repeats, so that every wrong index shows."""
    dtype = BFLOAT16 if facts["dtype"] == "bfloat16" else np.dtype(facts["dtype"])
    count, code_type = 256**dtype.itemsize, f"u{dtype.itemsize}"
    codes = integers(rng, shape, 0, 255 if facts["data"] == "small" else count - 1)
    if facts["data"] == "position":
        codes = positions(shape, 255)
    elif facts["data"] in ("extremes", "specials"):
        codes = sprinkle(rng, codes, (0, 127, 128, 255, count - 1), 0.5)
    table = rng.choice(count, 256, replace=False)
    return {"x": codes.astype(code_type).view(dtype), "table": table.astype(code_type).view(dtype)}
