"""The host's form of a convolution, with any batch norm folded in, before it is cut into jobs."""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.pes import WindowAxis

# Zeros between taps can multiply a layer's work by thousands. Past this many multiply-adds the
# model would take seconds and gigabytes for what began as a small case.
MAX_ADDED_WORK = 2**25


class Layer(NamedTuple):
    """A layer that computes `conv(x, weight) * scale + bias`, followed by an optional relu."""

    weight: Array  # [filters, channels of a group, kernel_h, kernel_w]
    scale: Array
    bias: Array
    groups: int
    rows: WindowAxis
    columns: WindowAxis
    relu: bool
    out_h: int
    out_w: int

    @classmethod
    def of(cls, case: Case, defects: Defects) -> "Layer":
        """Build the layer of a case. An fc becomes a convolution whose kernel covers the image."""
        weight = case.inputs["weight"]
        kernel_h, kernel_w = weight.shape[2:]
        rows, columns = _axis(case, "h", kernel_h), _axis(case, "w", kernel_w)
        height, width = case.inputs["x"].shape[2:]
        out_h, out_w = rows.outputs(height), columns.outputs(width)
        if out_h < 1 or out_w < 1:
            raise Refusal("the kernel is larger than the padded image")
        scale, bias = _fold(case, defects)
        groups, relu = case.params.get("groups", 1), case.params["relu"]
        return cls(weight, scale, bias, groups, rows, columns, relu, out_h, out_w)

    @property
    def filters(self) -> int:
        return len(self.weight)

    @property
    def depth(self) -> int:
        return math.prod(self.weight.shape[1:])

    def part(self, first: int, count: int, groups: int = 1) -> "Layer":
        """Return a layer of up to `count` consecutive filters, starting at `first`."""
        span = slice(first, first + count)
        return self._replace(
            weight=self.weight[span], scale=self.scale[span], bias=self.bias[span], groups=groups
        )

    def with_dilation(self, dilation: int) -> "Layer":
        """Return an equivalent layer with this dilation, by putting zeros between the taps.

        `dilation` must divide the layer's own on each axis that has more than one tap.
        """
        axes = (self.rows, self.columns)
        down, across = (axis.dilation // dilation if axis.kernel > 1 else 1 for axis in axes)
        rows, columns = (
            axis._replace(kernel=(axis.kernel - 1) * step + 1, dilation=dilation)
            for axis, step in zip(axes, (down, across), strict=True)
        )
        shape = (*self.weight.shape[:2], rows.kernel, columns.kernel)
        if (math.prod(shape) - self.weight.size) * self.out_h * self.out_w > MAX_ADDED_WORK:
            raise Refusal("the PE lacks this dilation, and the kernel is too large without it")
        weight = np.zeros(shape, np.float32)
        weight[:, :, ::down, ::across] = self.weight
        return self._replace(weight=weight, rows=rows, columns=columns)

    def strides(self, defects: Defects) -> tuple[int, int]:
        """Return a conv or dwconv job's `stride_h` and `stride_w`, which a defect may swap."""
        stride_h, stride_w = self.rows.stride, self.columns.stride
        if stride_h != stride_w and "stride-swap" in defects:
            return stride_w, stride_h
        return stride_h, stride_w


def _axis(case: Case, letter: str, kernel: int) -> WindowAxis:
    return WindowAxis(
        kernel=kernel,
        stride=case.params.get(f"stride_{letter}", 1),
        pad=case.params.get(f"pad_{letter}", 0),
        dilation=case.params.get(f"dilation_{letter}", 1),
    )


def _fold(case: Case, defects: Defects) -> tuple[Array, Array]:
    """Fold any batch norm into one scale and one bias for each filter.

    Every step rounds to float32, as it does in the driver.
    """
    inputs = case.inputs
    zeros = np.zeros(len(inputs["weight"]), np.float32)
    ones = zeros + 1
    scale, bias = inputs.get("scale", ones), inputs.get("bias", zeros)
    if "bn_scale" in inputs:
        deviation = np.sqrt(inputs["bn_variance"] + np.float32(case.params["epsilon"]))
        scale = inputs["bn_scale"] / deviation
        return scale, inputs["bn_bias"] + (bias - inputs["bn_mean"]) * scale
    has_either = "bias" in inputs or "scale" in inputs
    if case.params.get("force_bn_fold") and has_either and "bias-dropped" in defects:
        return ones, zeros
    return scale, bias
