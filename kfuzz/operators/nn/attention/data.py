"""Generates the input tensors of attention, following the case's data recipe.

If many keys have similar weights, rounding error hides one key too many or too few. So when a row
is long for its format's precision, only a few keys get any weight, and those lie at the edges.
"""

import numpy as np

from kfuzz.bounds import FORMATS, Format
from kfuzz.refs import score_bias
from kfuzz.strategies import Rng, choose, edges_first, integers, nonzero, positions, sprinkle
from kfuzz.toolkit import Array, Facts, Shape, Tensors

RECIPES = (
    *("uniform", "small", "onehot", "rising", "negative"),
    *("extremes", "dense", "equal", "specials"),
)
WEIGHTLESS = -60.0  # a score this far below the others gives its key no weight in any format
OVERFLOWS_SQUARED = 300.0  # in float16
FEW_KEYS = 5
FEW_TERMS = 2  # nonzero terms of a query, besides the one that sets its base score


@np.errstate(over="ignore")
def fill(rng: Rng, facts: Facts) -> Tensors:
    data_format, recipe = FORMATS[facts["dtype"]], facts["data"]
    q_shape = (facts["batch"], facts["heads"], facts["q_length"], facts["head_size"])
    kv_shape = (facts["batch"], facts["kv_heads"], facts["kv_length"], facts["head_size"])
    q, k, v = (rng.standard_normal(shape) for shape in (q_shape, kv_shape, kv_shape))
    if recipe == "dense":
        q = q / (facts["scale"] * facts["head_size"] ** 0.5)
    elif recipe == "equal":
        # Every key has the same weight, so a sum before the division grows with their number.
        k = np.broadcast_to(k[:, :, :1], kv_shape)
        q = q / (facts["scale"] * facts["head_size"] ** 0.5)
        v = (1 + np.abs(v).clip(max=2)) * choose(rng, (), (1, 100, 4000))
    elif recipe == "onehot":
        # Each column of the output is exactly 0 unless its query attends to the one key that has a
        # nonzero value in that column.
        q = np.zeros(q_shape)
        keys = choose(rng, (*kv_shape[:2], 1, kv_shape[3]), _edge_keys(facts, rng))
        v = (np.arange(kv_shape[2])[:, None] == keys) * nonzero(rng, kv_shape, 4) * 16
    else:
        q, k = _with_chosen_scores(facts, rng, data_format, q, k)
        if recipe == "small":
            v = nonzero(rng, kv_shape, 3)
        elif recipe == "rising":
            v = positions(kv_shape, 13) * choose(rng, (*kv_shape[:3], 1), (1, -1))
        elif recipe == "negative":  # all of one sign, so a result near 0 is clearly wrong
            v = 1 + np.abs(v)
    tensors = {"q": q, "k": k, "v": v}
    if recipe == "specials":
        _add_specials(rng, data_format, tensors)
    tensors = {name: tensor.astype(data_format.dtype) for name, tensor in tensors.items()}
    return tensors | {"mask": _mask(facts, rng)} if facts["has_mask"] else tensors


def _edge_keys(facts: Facts, rng: Rng) -> Array:
    """Return the last key, some keys at tile edges, and those around the causal boundary."""
    length = facts["kv_length"]
    keys = [length - 1, *np.flatnonzero(edges_first(rng, 1, length, 3))]
    if facts["causal"]:
        last_seen = facts["q_length"] - 1 + facts["causal_offset"]
        any_seen = integers(rng, (), facts["causal_offset"], last_seen)
        keys += [last_seen, last_seen + 1, any_seen + 1]
    return np.array(keys).clip(0, length - 1)


def _with_chosen_scores(
    facts: Facts, rng: Rng, data_format: Format, q: Array, k: Array
) -> tuple[Array, Array]:
    """Return `q` and `k` with one column setting each key's base score, and the rest as noise."""
    size, scale = facts["head_size"], facts["scale"]
    terms = size - 1
    if size**2 * data_format.unit_roundoff > 0.01:  # a longer sum's error bound is too loose
        terms = FEW_TERMS
        q = q * edges_first(rng, q.size // size, size, terms).reshape(q.shape)
    q = q / (scale * max(terms, 1) ** 0.5)
    column = int(integers(rng, (), 0, max(size - 2, 0)))
    q[..., column] = choose(rng, q.shape[:-1], (1, 1.25, 1.5, 2) if size == 1 else (1,))
    k[..., column] = _levels(facts, rng, data_format, k.shape[:-1]) / scale
    if facts["data"] == "extremes" and facts["dtype"] == "float16" and rng.random() < 0.3:
        q[..., column] = k[..., column] = OVERFLOWS_SQUARED
    return q, k


def _levels(facts: Facts, rng: Rng, data_format: Format, shape: Shape) -> Array:
    length, recipe = facts["kv_length"], facts["data"]
    has_weight = np.ones(length, bool)
    if length > FEW_KEYS and length**2 * data_format.unit_roundoff > 0.002:
        has_weight[1:] = False  # every query sees the first key
        has_weight[_edge_keys(facts, rng)] = True
    levels = rng.standard_normal(shape) * 0.7
    if recipe == "rising":  # each key outweighs those before it, so the running maximum moves
        levels = 0.2 * levels + 2 * (np.cumsum(has_weight) - has_weight.sum() // 2)
    elif recipe == "negative":  # below a padding key's score of 0, or where exp underflows
        levels = levels + choose(rng, (), (-10, -20, -120))
    elif recipe == "extremes":  # past where exp overflows
        far = (2e4, -2e4) if facts["dtype"] == "float32" else ()
        levels = levels + choose(rng, (), (16, 100, 100, 200, *far))
    return np.where(has_weight, levels, levels.min() + WEIGHTLESS)


def _add_specials(rng: Rng, data_format: Format, tensors: Tensors) -> None:
    """Add special values to one tensor, with at most one infinity or NaN.

    That value affects only one head or query, so a leak into the others is visible.
    """
    name = str(rng.choice(list(tensors)))
    finite = (-0.0, 0.0, data_format.tiny, -data_format.tiny / 64)
    values = tensors[name] = sprinkle(rng, tensors[name], finite, 0.1)
    parts = values.shape[0] * values.shape[1] * (values.shape[2] if name == "q" else 1)
    if parts > 1:
        values.flat[rng.integers(values.size)] = choose(rng, (), (np.inf, -np.inf, np.nan))


def _mask(facts: Facts, rng: Rng) -> Array:
    """Return an attention mask that hides random keys, or the keys at one end, as padding does.

    In nine cases of ten, every query can still attend to at least one key.
    """
    queries, keys = facts["q_length"], facts["kv_length"]
    batch = facts["batch"] if facts["mask_per_batch"] else 1
    shape = (batch, facts["heads"] if facts["mask_per_head"] else 1, queries, keys)
    kept = integers(rng, (*shape[:2], 1, 1), 1, keys)
    kinds = (rng.random(shape) < 0.7, np.arange(keys) < kept, np.arange(keys) >= keys - kept)
    seen = np.broadcast_to(kinds[rng.integers(len(kinds))], shape).copy()
    if rng.random() < 0.9:
        allowed = score_bias(queries, keys, facts["causal"], facts["causal_offset"], None) == 0
        is_last = np.arange(keys) == allowed.sum(axis=1, keepdims=True) - 1
        seen |= is_last & ~(seen & allowed).any(axis=-1, keepdims=True)
    if facts["mask_kind"] == "boolean":
        return seen
    added = rng.standard_normal(shape) * choose(rng, (), (0, 1))
    return np.where(seen, added, choose(rng, (), (-np.inf, -np.inf, -1e4)))
