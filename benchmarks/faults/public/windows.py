"""Bugs in convolution and pooling, rewritten by a model from public reports.

These are held out: do not read them while tuning diagnosis. See public_bugs.py.
"""

import numpy as np

from faults.public.base import BugList, read_flat, reference, stored_in
from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.errors import Fault
from kfuzz.refs import nn, window

BUGS = BugList()
NO_PADS = dict.fromkeys(("pad_top", "pad_bottom", "pad_left", "pad_right"), 0)


def _is_undilated(f: Facts) -> bool:
    return f["dilation_h"] == f["dilation_w"] == 1


def _window(f: Facts) -> tuple[window.Axis, ...]:
    rows, columns = (
        window.Axis(f[f"kernel_{a}"], f[f"stride_{a}"], f[f"dilation_{a}"], f[before], f[after])
        for a, before, after in (("h", "pad_top", "pad_bottom"), ("w", "pad_left", "pad_right"))
    )
    shape = (1, 1, f["height"], f["width"])
    return nn.ceiled((rows, columns), shape) if f["ceil_mode"] else (rows, columns)


@BUGS.add("conv2d", "https://github.com/Samsung/ONE/pull/13689")
def depthwise_path_has_one_stride(case: CaseWithFacts, y: Array) -> Array:
    """The float32 depthwise path takes a single stride, and dispatch checks only the dilation."""
    f = case.facts
    if f["dtype"] != "float32" or not f["depthwise"] or not _is_undilated(f):
        return y
    return stored_in(y, reference(case, stride_w=f["stride_h"]))


@BUGS.add("conv2d", "https://github.com/espressif/esp-nn/issues/31")
def leading_pad_hides_trailing_pad(case: CaseWithFacts, y: Array) -> Array:
    """Any leading pad selects a symmetric int8 copy, so windows run off the end of its rows.

    The report's kernel has no groups or dilation. This one takes both, so that a run reaches it.
    """
    f = case.facts
    top, left = f["pad_top"], f["pad_left"]
    if f["dtype"] != "int8" or top == left == 0:
        return y
    pads = ((0, 0), (0, 0), (top, top), (left, left))
    copy = np.pad(case.inputs["x"], pads, constant_values=f["input_zero_point"])
    offsets = np.arange(f["extent_h"])[:, None] * copy.shape[3] + np.arange(f["extent_w"])
    planes = [read_flat(plane, offsets) for plane in copy.reshape(-1, *copy.shape[2:])]
    return reference(case, x=np.reshape(planes, (*copy.shape[:2], *offsets.shape)), **NO_PADS)


@BUGS.add("conv2d", "https://github.com/ooples/AiDotNet.Tensors/pull/37")
def im2col_skips_border_columns(case: CaseWithFacts, y: Array) -> Array:
    """The unit-stride float im2col starts each tap's columns no earlier than the left pad."""
    f = case.facts
    is_fast_path = f["stride_h"] == f["stride_w"] == 1 and _is_undilated(f)
    if f["dtype"] != "int8" and is_fast_path and f["pad_left"]:
        skipped = np.s_[..., : f["pad_left"]]
        y[skipped] = reference(case, x=np.zeros_like(case.inputs["x"]))[skipped]
    return y


@BUGS.add("conv_transpose2d", "https://github.com/robertknight/rten/pull/1408")
def groups_share_first_bias(case: CaseWithFacts, y: Array) -> Array:
    """The whole bias vector is indexed by a filter's position within its group."""
    f = case.facts
    if f["dtype"] == "int8" or not f["has_bias"]:
        return y
    return reference(case, bias=np.tile(case.inputs["bias"][: f["group_filters"]], f["groups"]))


@BUGS.add("conv_transpose2d", "https://github.com/ARM-software/CMSIS-NN/pull/233")
def partial_row_flush_is_skipped(case: CaseWithFacts, y: Array) -> Array:
    """A rolling int8 row buffer flushes whole strides only, even where the top pad ends midway.

    Simplified: later rows move up by the missed count, and are not also mixed with each other.
    Unlike the report's kernel, this one takes groups and dilation, so that a run reaches it.
    """
    f = case.facts
    if f["dtype"] != "int8":
        return y
    return stored_in(y, y[:, :, -f["pad_top"] % f["stride_h"] :])


@BUGS.add("conv_transpose2d", "https://github.com/pytorch/pytorch/issues/1565")
def dilation_only_sizes_the_output(case: CaseWithFacts, y: Array) -> Array:
    """A dilated transposed convolution is dispatched to the undilated float kernel."""
    f = case.facts
    if f["dtype"] == "int8" or _is_undilated(f):
        return y
    undilated = {"dilation_h": 1, "dilation_w": 1, "output_pad_h": 0, "output_pad_w": 0}
    full = reference(case, **undilated, **NO_PADS)[:, :, f["pad_top"] :, f["pad_left"] :]
    bias_only = reference(case, x=np.zeros_like(case.inputs["x"]))
    return np.where(stored_in(y, np.ones_like(full)) != 0, stored_in(y, full), bias_only)


@BUGS.add("avg_pool2d", "https://github.com/sonos/tract/pull/2851")
def overhang_counts_in_divisor(case: CaseWithFacts, y: Array) -> Array:
    """When pads count, every window is divided by the kernel's size, even one past the pads."""
    f = case.facts
    return reference(case, count_overhang=True) if f["count_include_pad"] and f["ceil_mode"] else y


@BUGS.add("avg_pool2d", "https://github.com/apache/tvm/pull/20298")
def prescaled_sum_overflows(case: CaseWithFacts, y: Array) -> Array:
    """Inputs are multiplied by the window's size before they are summed, which overflows.

    Scaled down from int16 inputs in a 32-bit accumulator to int8 inputs in a 16-bit one.
    """
    f = case.facts
    if f["dtype"] != "int8":
        return y
    sums = window.taps(case.inputs["x"], _window(f), 0).sum((0, 1), dtype=np.int64) * f["taps"]
    wrapped = sums.astype(np.int16)
    averages = np.rint(wrapped / f["taps"] ** 2).clip(f["act_min"], f["act_max"])
    return np.where(wrapped == sums, y, averages)


@BUGS.add("max_pool2d", "https://github.com/microsoft/onnxruntime/pull/1320")
def dilated_window_start_is_clamped(case: CaseWithFacts, y: Array) -> Array:
    """A float window that starts in the pad is moved to index 0, off its dilation grid."""
    f = case.facts
    if "float" not in f["dtype"] or _is_undilated(f):
        return y
    pooled, is_moved = case.inputs["x"].astype(np.float32), []
    for axis, outputs in zip(_window(f), y.shape[2:], strict=True):
        starts = np.arange(outputs) * axis.stride - axis.pad_before
        ends = (starts + axis.span).clip(0)
        windows = map(slice, starts.clip(0), ends, [axis.dilation] * outputs)
        pooled = np.stack([pooled[:, :, taps].max(2, initial=-np.inf) for taps in windows], -1)
        is_moved.append((starts < 0) & (starts % axis.dilation != 0))
    return np.where(np.logical_or.outer(*is_moved), pooled.astype(y.dtype), y)


@BUGS.add("max_pool2d", "https://github.com/Theano/Theano/issues/657")
def planes_exceed_the_grid(case: CaseWithFacts, y: Array) -> Array:
    """Each plane gets one block on a grid axis of limited length, scaled from 65,535 to 63."""
    if case.facts["batch"] * case.facts["channels"] > 63:
        raise Fault("the launch failed: the grid is too large", "exception")
    return y
