"""Bugs in matrix products and attention, rewritten by a model from public reports.

These are held out: do not read them while tuning diagnosis. See public_bugs.py.
"""

import numpy as np

from faults.public.base import BugList, reference
from kfuzz.core.case import Array, CaseWithFacts

BUGS = BugList()


def _with_terms(case: CaseWithFacts, terms: Array) -> Array:
    """Return the product that sums over these indices of k."""
    a = case.inputs["a"].take(terms, -2 if case.facts["transpose_a"] else -1)
    b = case.inputs["b"].take(terms, -1 if case.facts["transpose_b"] else -2)
    return reference(case, a=a, b=b)


@BUGS.add("matmul", "https://github.com/NVIDIA/cutlass/issues/3536")
def prefetch_cursor_hides_the_tail(case: CaseWithFacts, y: Array) -> Array:
    """A GEMV tests for a tail with its prefetch cursor, which a full pipeline has moved past k.

    The tile is scaled down from 256 terms to 4.
    """
    tile, stages = 4, 4
    tiles, tail = divmod(case.facts["k"], tile)
    if case.facts["n"] > 1 or not tail or tiles % stages:
        return y
    return _with_terms(case, np.arange(tiles * tile)) if tiles else np.zeros_like(y)


@BUGS.add("matmul", "https://github.com/halide/Halide/pull/656")
def tail_starts_at_the_vector_count(case: CaseWithFacts, y: Array) -> Array:
    """The float32 tail loop starts at the number of whole vectors, not of their elements."""
    lanes = 8
    vectors, tail = divmod(case.facts["k"], lanes)
    if case.facts["dtype"] != "float32":
        return y
    return _with_terms(case, np.r_[: vectors * lanes, vectors : vectors + tail])


@BUGS.add("matmul", "https://github.com/huggingface/candle/pull/3960")
def batch_is_folded_into_columns(case: CaseWithFacts, y: Array) -> Array:
    """With one left matrix, the batch is merged into n while the strides stay as they were."""
    f = case.facts
    if f["a_matrices"] > 1 or f["b_matrices"] == 1:
        return y
    m, k, n, columns = f["m"], f["k"], f["n"], f["n"] * f["b_matrices"]
    a = case.inputs["a"].astype(np.float64)
    left = a.reshape(k, m).T if f["transpose_a"] else a.reshape(m, k)
    row_stride, column_stride = (1, k) if f["transpose_b"] else (n, 1)
    offsets = np.arange(k)[:, None] * row_stride + np.arange(columns) * column_stride
    product = left @ case.inputs["b"].astype(np.float64).ravel()[offsets]
    flat = np.zeros(y.size)
    for row, values in enumerate(product):
        flat[row * n : row * n + columns] = values
    return flat.reshape(y.shape)


@BUGS.add("matmul", "https://github.com/meta-pytorch/tritonbench/pull/887")
def transpose_is_inferred_from_shape(case: CaseWithFacts, y: Array) -> Array:
    """Whether b is transposed is guessed, which is ambiguous if it is square.

    The report does not say which way the guess falls. Here it is "not transposed".
    """
    guess = case.inputs["b"].shape[-2] != case.facts["k"]
    return y if guess == case.facts["transpose_b"] else reference(case, transpose_b=guess)


@BUGS.add("fully_connected", "https://github.com/tensorflow/tflite-micro/pull/3627")
def zero_point_is_added_after_saturation(case: CaseWithFacts, y: Array) -> Array:
    """An int8 dot product is saturated first, so adding the zero point can wrap.

    The report's product is the first stage of an SVDF layer.
    """
    f = case.facts
    if f["dtype"] != "int8":
        return y
    saturated = reference(case, output_zero_point=0, act_min=-128, act_max=127)
    return (saturated + np.int8(f["output_zero_point"])).clip(f["act_min"], f["act_max"])


@BUGS.add("attention", "https://github.com/ml-explore/mlx/pull/4431")
def grouped_decode_has_no_batch_offset(case: CaseWithFacts, y: Array) -> Array:
    """The unmasked grouped-query decode path for long caches reads the first sequence's cache.

    A long cache is scaled down from thousands of keys to 16.
    """
    f = case.facts
    if f["q_length"] > 1 or f["group_heads"] == 1 or f["kv_length"] < 16 or f["has_mask"]:
        return y
    k, v = (case.inputs[name][:1].repeat(f["batch"], 0) for name in "kv")
    return reference(case, k=k, v=v)
