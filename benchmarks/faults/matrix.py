"""Planted bugs of matmul, fully connected and attention, of kinds seen in public reports."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from faults.planted import Planted, Run, Wrong, only, reading, tail, unwritten, using
from kfuzz import refs
from kfuzz.core.case import Array, Case, Facts
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import facts_of

MM = partial(Planted, kernel="nn.matmul")
FC = partial(Planted, kernel="nn.fully_connected")
AT = partial(Planted, kernel="nn.attention")
INT8 = "dtype == 'int8'"
# The target's settings for each kind of bug.
SETTINGS = {"accumulator": {"accumulator": "float32"}, "batch": {"batch_invariant": True}}
EXTRAS = ("int8", "int32", "per_tensor", "weight_zero_point", "mask", "causal_offset")


def keys_of(bug: Planted) -> dict[str, Any]:
    """Return the keys that the bug's target would have in kfuzz.toml."""
    return {"extras": EXTRAS, **SETTINGS.get(bug.kind, {})}


def facts(case: Case) -> Facts:
    return facts_of(KERNELS[case.kernel].signature, case)


def dropping(terms: Callable[[Array, int], Array]) -> Wrong:
    """Leave some terms out of every sum. `terms` gets the indices of all terms, and their count."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        name = "a" if "a" in case.inputs else "x"
        left = case.inputs[name].copy()
        rows = left.swapaxes(-1, -2) if case.params.get("transpose_a") else left
        zero = case.params.get("a_zero_point", case.params.get("input_zero_point"))
        rows[..., terms(np.arange(rows.shape[-1]), rows.shape[-1])] = zero
        return run(Case(case.kernel, case.params, case.inputs | {name: left}))["y"]

    return wrong


def past_whole(tile: int) -> Wrong:
    return dropping(lambda places, count: places >= count // tile * tile)


def from_first_tile(axis: int, tile: int) -> Wrong:
    """Later tiles lack their offset, and so repeat the first."""
    return lambda case, run, y: y.take(np.arange(y.shape[axis]) % tile, axis)


def corner(tile: int) -> Callable[[Array, Any], Any]:
    return lambda y, _: np.s_[..., y.shape[-2] // tile * tile :, y.shape[-1] // tile * tile :]


def last_tile(axis: int, tile: int) -> Callable[[Array, Any], Any]:
    return lambda y, params: tail(y.ndim + axis, tile)(y, params)


def untransposed(array: Array) -> Array:
    """Read the same memory with the other axis's stride."""
    *batch, rows, columns = array.shape
    return array.reshape(*batch, columns, rows).swapaxes(-1, -2)


def flat_batches(case: Case, run: Run, y: Array) -> Array:
    """Use matrix `i % count` of b, which is right only if its broadcast axes come first."""
    b, batch = case.inputs["b"], y.shape[:-2]
    matrices = b.reshape(-1, *b.shape[-2:])
    taken = matrices[np.arange(np.prod(batch, dtype=int)) % len(matrices)]
    inputs = case.inputs | {"b": taken.reshape(*batch, *b.shape[-2:])}
    return run(Case(case.kernel, case.params, inputs))["y"]


def first_matrix(array: Array) -> Array:
    return array.reshape(-1, *array.shape[-2:])[0]


def narrow_partial_sums(case: Case, run: Run, y: Array) -> Array:
    """Store the sum in the output after each 64 terms."""
    x, weight = case.inputs["x"], case.inputs["weight"]
    total = case.inputs.get("bias", np.zeros(1)).astype(y.dtype)
    for start in range(0, x.shape[1], 64):
        part = refs.fully_connected(x[:, start : start + 64], weight[:, start : start + 64])
        total = (total.astype(float) + part).astype(y.dtype)
    return total


def halves_summed_apart(case: Case, run: Run, y: Array) -> Array:
    """Split a single row between two threads, which is accurate but changes the bits."""
    x, weight = case.inputs["x"], case.inputs["weight"]
    halves = (refs.fully_connected(x[:, i::2], weight[:, i::2]).astype(y.dtype) for i in (0, 1))
    return next(halves) + next(halves)


def bias_for_each_split(case: Case, run: Run, y: Array) -> Array:
    inputs = case.inputs | {"bias": case.inputs["bias"] + case.inputs["bias"]}
    return run(Case(case.kernel, case.params, inputs))["y"]


def pairs_saturate(case: Case, run: Run, y: Array) -> Array:
    """Saturate pairs of products as pmaddubsw does, with `x` offset to unsigned."""
    x, weight = case.inputs["x"].astype(int) + 128, case.inputs["weight"].astype(int)
    even = x.shape[1] // 2 * 2
    pairs = sum(x[:, None, i:even:2] * weight[None, :, i:even:2] for i in (0, 1))
    return y + (np.clip(pairs, -(2**15), 2**15 - 1) - pairs).sum(axis=2)


def masking(seen: Callable[[Array, Array, Facts], Array]) -> Wrong:
    """Return attention in which `seen(query, key, facts)` replaces the causal rule."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        known, (q, k, v) = facts(case), (case.inputs[name] for name in "qkv")
        allowed = seen(np.arange(q.shape[2])[:, None], np.arange(k.shape[2]), known)
        mask = np.where(allowed, own_mask(case), -np.inf)
        return refs.attention(q, k, v, known["scale"], mask=mask).astype(y.dtype)

    return wrong


def own_mask(case: Case) -> Array:
    mask = case.inputs.get("mask", np.zeros((1, 1)))
    return np.where(mask, 0, -np.inf) if mask.dtype == np.uint8 else mask.astype(float)


def causal(query: Array, key: Array, known: Facts) -> Array:
    return (key <= query + known["causal_offset"]) | (not known["causal"])


def softmax_by(weights_of: Callable[[Array], tuple[Array, Array]]) -> Wrong:
    """Return attention in which `weights_of(scores)` gives the keys' weights and the divisor."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        known, (q, k, v) = facts(case), (case.inputs[name].astype(float) for name in "qkv")
        k, v = (each.repeat(known["group_heads"], axis=1) for each in (k, v))
        seen = causal(np.arange(q.shape[2])[:, None], np.arange(k.shape[2]), known)
        scores = np.where(seen, q @ k.swapaxes(2, 3) * known["scale"] + own_mask(case), -np.inf)
        weights, total = weights_of(scores)
        return (weights @ v / total).astype(y.dtype)

    return wrong


def _sum(weights: Array) -> Array:
    return weights.sum(axis=-1, keepdims=True)


def no_maximum(scores: Array) -> tuple[Array, Array]:
    weights = np.exp(np.maximum(scores - np.minimum(scores.max(-1, keepdims=True), 0), -1e3))
    weights = weights.astype(np.float32)
    return weights, _sum(weights)


def maximum_starts_at_zero(scores: Array) -> tuple[Array, Array]:
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), 0)).astype(np.float32)
    return weights, _sum(weights)


def padding_counted(scores: Array) -> tuple[Array, Array]:
    top = np.maximum(scores.max(-1, keepdims=True), 0)
    weights = np.exp(scores - top)
    return weights, _sum(weights) + -scores.shape[-1] % 64 * np.exp(-top)


def sum_not_rescaled(scores: Array) -> tuple[Array, Array]:
    keys = scores.shape[-1]
    block_ends = np.minimum(np.arange(keys) // 32 * 32 + 31, keys - 1)
    running = np.maximum.accumulate(scores, axis=-1)[..., block_ends]
    return np.exp(scores - running[..., -1:]), _sum(np.nan_to_num(np.exp(scores - running)))


def first_block_masked(scores: Array) -> tuple[Array, Array]:
    """Give NaN for a fully masked first block, as -inf minus -inf does."""
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights, _sum(weights) + 0 * scores[..., :16].max(-1, keepdims=True)


def heads_interleaved(case: Case, run: Run, y: Array) -> Array:
    shared = np.arange(y.shape[1]) % case.inputs["k"].shape[1]
    inputs = case.inputs | {name: case.inputs[name][:, shared] for name in "kv"}
    return run(Case(case.kernel, case.params, inputs))["y"]


def usual_scale(case: Case, run: Run, y: Array) -> Array:
    return run(Case(case.kernel, case.params | {"scale": y.shape[3] ** -0.5}, case.inputs))["y"]


def whole_vectors(q: Array) -> Array:
    q[..., q.shape[3] // 8 * 8 :] = 0
    return q


# fmt: off
BUGS = (
    MM("last columns unwritten", "tile", "n > 16", only(last_tile(-1, 16), unwritten)),
    MM("last rows unwritten past 128", "tile", "m > 128", only(last_tile(-2, 128), unwritten)),
    MM("corner tile unwritten", "tile", "m > 32 and n > 32", only(corner(32), unwritten)),
    MM("corner tile drops its last terms", "tile", "m > 64 and n > 64 and k > 64", only(corner(64), past_whole(64))),
    MM("later column tiles lack an offset", "tile", "n > 64", from_first_tile(-1, 64)),
    MM("aligned path skips a step", "tile", "m % 8 == 0 and n % 8 == 0 and k % 8 == 0", dropping(lambda t, k: t >= k - 4)),
    MM("tail of a sum dropped", "sum", "k > 8", past_whole(8)),
    MM("split sum loses its remainder", "sum", "k > 1024", past_whole(4)),
    MM("long bfloat16 sum loses its last term", "sum", "dtype == 'bfloat16' and k > 512", past_whole(2)),
    MM("float16 term skipped between blocks", "sum", "dtype == 'float16'", dropping(lambda t, k: t == 256)),
    MM("one-row path drops a tail", "shape", "m == 1 and k > 32", past_whole(32)),
    MM("one-column path ignores transpose_a", "shape", "n == 1 and transpose_a", reading("a", untransposed)),
    MM("both transposed: wrong stride", "transpose", "transpose_a and transpose_b", reading("b", untransposed)),
    MM("transposed b drops a tail", "transpose", "transpose_b and k > 16", past_whole(16)),
    MM("broadcast of b by a remainder", "broadcast", "b_is_broadcast", flat_batches),
    MM("broadcast a gives b no stride", "broadcast", "a_is_broadcast", reading("b", first_matrix)),
    MM("zero point of b left out", "int8", f"{INT8} and k > 16", using(b_zero_point="0")),
    FC("bias added by each split", "sum", "has_bias and channels > 256", bias_for_each_split),
    FC("bias of later tiles is the first's", "tile", "has_bias and filters > 32", reading("bias", lambda b: b[np.arange(len(b)) % 32])),
    FC("odd last row unwritten", "tile", "batch > 2", only(last_tile(-2, 2), unwritten)),
    FC("int8 tail dropped", "int8", f"{INT8} and channels > 16", past_whole(16)),
    FC("last filters take the first's shift", "int8", f"{INT8} and out_dtype == 'same' and filters > 4", only(last_tile(-1, 4), reading("shift", lambda s: s[0]))),
    FC("one-row path has no lower clamp", "int8", f"{INT8} and batch == 1", using(act_min="-128")),
    FC("pairs of products saturate", "int8", "out_dtype == 'int32'", pairs_saturate),
    FC("partial sums stored in float16", "accumulator", "dtype == 'float16' and channels > 64", narrow_partial_sums),
    FC("one row is summed in another order", "batch", "dtype == 'float32' and batch == 1 and not has_bias", halves_summed_apart),
    AT("causal mask shows one key too many", "mask", "causal", masking(lambda i, j, f: causal(i + 1, j, f))),
    AT("diagonal key hidden in later tiles", "mask", "causal and q_length > 64", masking(lambda i, j, f: causal(i - (i >= 64), j, f))),
    AT("causal mask aligned at the end", "mask", "causal and causal_offset == 0 and q_length < kv_length", using(causal_offset="kv_length - q_length")),
    AT("offset rounded down to a block", "mask", "causal_offset > 16", using(causal_offset="causal_offset // 16 * 16")),
    AT("mask of the first head for all", "mask", "mask_per_head", reading("mask", lambda mask: mask[:, :1])),
    AT("last partial block of keys dropped", "tile", "kv_length > 128", masking(lambda i, j, f: causal(i, j, f) & (j < f["kv_length"] // 128 * 128))),
    AT("bfloat16 decoding loses the last key", "sum", "dtype == 'bfloat16' and kv_length > 512", masking(lambda i, j, f: causal(i, j, f) & (j < f["kv_length"] - 1))),
    AT("padding keys counted", "tile", "not causal and kv_length > 64", softmax_by(padding_counted)),
    AT("head size's tail dropped", "tile", "head_size > 8", reading("q", whole_vectors)),
    AT("running sum not rescaled", "softmax", "kv_length > 32", softmax_by(sum_not_rescaled)),
    AT("no maximum subtracted", "softmax", "True", softmax_by(no_maximum)),
    AT("running maximum starts at 0", "softmax", "True", softmax_by(maximum_starts_at_zero)),
    AT("NaN after a masked first block", "softmax", "has_mask", softmax_by(first_block_masked)),
    AT("key heads interleaved", "heads", "True", heads_interleaved),
    AT("scale ignored", "scale", "True", usual_scale),
)
# fmt: on
