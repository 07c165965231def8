"""Bugs in element-wise, reducing and layout kernels, rewritten by a model from public reports.

These are held out: do not read them while tuning diagnosis. See public_bugs.py.
"""

import math

import numpy as np

from faults.public.base import BugList, read_flat, reference
from kfuzz.core.case import Array, CaseWithFacts

BUGS = BugList()
INT8 = ("int8",)


@BUGS.add("add", "https://github.com/pytorch/executorch/pull/20655", extras=INT8)
def zero_point_is_subtracted_in_int8(case: CaseWithFacts, y: Array) -> Array:
    """Each input's zero point is subtracted before the input is widened, which can wrap."""
    if case.facts["dtype"] != "int8":
        return y
    a, b = (case.inputs[name] - np.int8(case.facts[f"{name}_zero_point"]) for name in "ab")
    return reference(case, a=a, b=b, a_zero_point=0, b_zero_point=0)


@BUGS.add("sub", "https://github.com/daphne-project/daphne/issues/924")
def only_the_right_operand_broadcasts(case: CaseWithFacts, y: Array) -> Array:
    """The output takes the shape of the left operand, unless that is a scalar."""
    a = case.inputs["a"]
    if a.size == 1:
        return y
    return y[tuple(map(slice, (1,) * (y.ndim - a.ndim) + a.shape))]


@BUGS.add("mul", "https://github.com/ARM-software/CMSIS_5/pull/664", extras=INT8)
def output_offset_is_unused(case: CaseWithFacts, y: Array) -> Array:
    """The int8 product is clamped and stored without its output zero point."""
    return reference(case, output_zero_point=0) if case.facts["dtype"] == "int8" else y


@BUGS.add("activation", "https://github.com/clab/dynet/issues/1525")
def sigmoid_evaluates_both_branches(case: CaseWithFacts, y: Array) -> Array:
    """A branch-free sigmoid overflows in exp(x), giving 0.5 in vectors and NaN in the tail."""
    if case.facts["function"] != "sigmoid":
        return y
    in_vector = np.arange(y.size).reshape(y.shape) < y.size // 4 * 4
    overflows = np.isinf(np.exp(case.inputs["x"].astype(np.float32)))
    return np.where(overflows, np.where(in_vector, 0.5, np.nan).astype(y.dtype), y)


@BUGS.add("reduce_sum", "https://github.com/denizyuret/Knet.jl/pull/107")
def one_block_for_each_output(case: CaseWithFacts, y: Array) -> Array:
    """Each block computes one output and does not loop, so outputs past the grid are unwritten.

    The limit on blocks is scaled down to 128.
    """
    flat = y.reshape(-1)
    flat[128:] = 0
    return flat.reshape(y.shape)


@BUGS.add("reduce_max", "https://github.com/tenstorrent/tt-metal/issues/12662")
def tile_padding_joins_the_max(case: CaseWithFacts, y: Array) -> Array:
    """The zeros that fill out 32x32 tiles of the last two axes take part in the max.

    The report gives the symptom on tiled input. The padding is inferred as its cause.
    """
    x = case.inputs["x"]
    is_padded = any(axis >= x.ndim - 2 and x.shape[axis] % 32 for axis in case.params["axes"])
    return np.where(y < 0, np.zeros_like(y), y) if is_padded else y


@BUGS.add("argmax", "https://github.com/gnuradio/volk/pull/802")
def ties_go_to_the_lowest_lane(case: CaseWithFacts, y: Array) -> Array:
    """Four lanes scan a contiguous row, and a tie between them is settled by lane, not by index."""
    if not case.facts["reduces_last"]:
        return y
    x = case.inputs["x"].astype(np.float32)
    by_lane = np.argsort(np.arange(x.shape[-1]) % 4, kind="stable")
    return by_lane[x[..., by_lane].argmax(-1)].reshape(y.shape)


@BUGS.add("softmax", "https://github.com/flagos-ai/FlagGems/pull/4996")
def short_axis_is_assumed_contiguous(case: CaseWithFacts, y: Array) -> Array:
    """The path for a short axis, here up to 16, reads its terms as if they were adjacent."""
    terms = case.facts["terms"]
    if terms > 16:
        return y
    return reference(case, x=case.inputs["x"].reshape(-1, terms), axis=1).reshape(y.shape)


@BUGS.add("layer_norm", "https://github.com/triton-lang/triton/issues/9838")
def masked_lanes_join_the_variance(case: CaseWithFacts, y: Array) -> Array:
    """A row is padded with zeros to a power of two, and each of them adds the squared mean."""
    x = case.inputs["x"].astype(np.float64)
    length, mean = x.shape[-1], x.mean(-1, keepdims=True)
    masked = 2 ** (length - 1).bit_length() - length
    if not masked:
        return y
    variance = x.var(-1, keepdims=True) + mean**2 * masked / length
    weight, bias = (np.asarray(case.inputs.get(name, 0), float) for name in ("weight", "bias"))
    return (x - mean) / np.sqrt(variance + case.facts["epsilon"]) * weight + bias


@BUGS.add("rms_norm", "https://github.com/ggml-org/llama.cpp/pull/26708")
def partial_simd_group_drops_sums(case: CaseWithFacts, y: Array) -> Array:
    """Each lane of the last SIMD group reads one group's sum, and there may be too few lanes."""
    x = case.inputs["x"].astype(np.float64)
    length = x.shape[-1]
    per_thread = 1 if length % 4 else 4
    threads = min(length // per_thread, 1024)
    groups = math.ceil(threads / 32)
    last_lanes = threads - 32 * (groups - 1)
    if last_lanes >= groups:
        return y
    squares = np.square(x[..., : last_lanes * 32 * per_thread]).sum(-1, keepdims=True)
    weight = case.inputs["weight"].astype(np.float64)
    return x / np.sqrt(squares / length + case.facts["epsilon"]) * weight


@BUGS.add("transpose", "https://github.com/NVIDIA/DALI/pull/1817")
def unit_axes_are_removed_by_position(case: CaseWithFacts, y: Array) -> Array:
    """To drop a unit axis i, it deletes the permutation's entry at i, not the entry equal to i."""
    x = case.inputs["x"]
    kept = [source for source, size in zip(case.params["perm"], x.shape, strict=True) if size > 1]
    return x.squeeze().transpose([sorted(kept).index(source) for source in kept]).reshape(y.shape)


@BUGS.add("pad", "https://github.com/pytorch/pytorch/issues/194922")
def large_frames_are_lost(case: CaseWithFacts, y: Array) -> Array:
    """Padding the depth of a 5-D tensor corrupts its frames once they reach a certain area.

    The area is scaled down from 65,536 to 16. The report gives no cause, so frames become zeros.
    """
    x, f = case.inputs["x"], case.facts
    if x.ndim == 5 and f["pads_before2"] + f["pads_after2"] and x.shape[3] * x.shape[4] >= 16:
        return reference(case, x=np.zeros_like(x))
    return y


@BUGS.add("concat", "https://github.com/google/sling/pull/50")
def small_inputs_use_the_output_offset(case: CaseWithFacts, y: Array) -> Array:
    """The unrolled copy of a small chunk, here up to 64 bytes, reads at the output's offset."""
    inputs, offset = {}, 0
    for name, array in sorted(case.inputs.items()):
        chunk = math.prod(array.shape[case.facts["axis"] :])
        if chunk * array.itemsize <= 64:
            inputs[name] = read_flat(array, np.arange(array.size) + offset).reshape(array.shape)
        offset += chunk
    return reference(case, **inputs)


@BUGS.add("slice", "https://github.com/NVIDIA/DALI/pull/5007")
def flattening_ignores_the_outer_step(case: CaseWithFacts, y: Array) -> Array:
    """An axis is merged with the whole axes inside it, without a check that its own step is 1."""
    shape, steps = case.inputs["x"].shape, list(case.params["steps"])
    for axis in reversed(range(1, len(shape))):
        if y.shape[axis] != shape[axis]:
            break
        steps[axis - 1] = 1
    return reference(case, steps=steps)


@BUGS.add("gather", "https://github.com/chelsea0x3b/dfdx/pull/588")
def outer_index_uses_the_input_length(case: CaseWithFacts, y: Array) -> Array:
    """An output's offset is divided by the input's length on the axis, not by the index count."""
    x, indices, axis = case.inputs["x"], case.inputs["indices"].ravel(), case.facts["axis"]
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    row, column = np.divmod(np.arange(y.size), inner)
    source_row = row // length * length + indices[row % indices.size]
    return read_flat(x, source_row * inner + column).reshape(y.shape)


@BUGS.add("resize2d", "https://github.com/pytorch/pytorch/pull/61166")
def single_output_has_scale_zero(case: CaseWithFacts, y: Array) -> Array:
    """A guard for aligned corners zeroes the bilinear scale of any axis with one output."""
    f = case.facts
    if f["mode"] != "bilinear":
        return y
    rows, columns = (slice(1 if f[name] == 1 else None) for name in ("out_h", "out_w"))
    return reference(case, x=case.inputs["x"][:, :, rows, columns])


@BUGS.add("resize2d", "https://github.com/tensorflow/tensorflow/issues/10989")
def aligned_nearest_rounds_down(case: CaseWithFacts, y: Array) -> Array:
    """With aligned corners, the nearest pixel's position is truncated instead of rounded."""
    if case.facts["mode"] != "nearest" or case.facts["coordinates"] != "align_corners":
        return y
    x = case.inputs["x"]
    for axis in (2, 3):
        outputs = y.shape[axis]
        x = x.take(np.arange(outputs) * (x.shape[axis] - 1) // max(outputs - 1, 1), axis)
    return x


@BUGS.add("quantize", "https://github.com/pytorch/FBGEMM/pull/9", ties="half-even")
def scalar_tail_rounds_ties_away(case: CaseWithFacts, y: Array) -> Array:
    """Whole vectors of 8 round ties to even, but the scalar tail rounds them away from zero."""
    scaled = case.inputs["x"].astype(np.float64) / case.facts["scale"]
    in_tail = np.arange(y.size).reshape(y.shape) >= y.size // 8 * 8
    away = np.trunc(scaled) + np.sign(scaled) + case.facts["zero_point"]
    limits = np.iinfo(y.dtype)
    return np.where(in_tail & (np.abs(scaled) % 1 == 0.5), away.clip(limits.min, limits.max), y)


@BUGS.add("dequantize", "https://github.com/tile-ai/tilelang/issues/2947")
def unsigned_difference_wraps(case: CaseWithFacts, y: Array) -> Array:
    """The zero point is subtracted in the unsigned storage type, here uint8."""
    if case.facts["dtype"] != "uint8":
        return y
    return reference(case, x=case.inputs["x"] - np.uint8(case.facts["zero_point"]), zero_point=0)


@BUGS.add("cast", "https://github.com/factor/factor/issues/2167")
def float16_subnormals_are_not_normalised(case: CaseWithFacts, y: Array) -> Array:
    """Widening to float32 only rebiases the exponent, which gives a subnormal a leading 1."""
    if (case.facts["dtype"], case.facts["to_dtype"]) != ("float16", "float32"):
        return y
    x = case.inputs["x"].astype(np.float32)
    is_subnormal = (x != 0) & (np.abs(x) < 2**-14)
    return np.where(is_subnormal, (x + np.sign(x) * 2**-14) / 2, y)
