"""Reads a case into the operands that V1 and V2 both lower, or refuses it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.mobile.host import interleaved
from kfuzz.devices.zynq.pes import WindowAxis


class Convolution(NamedTuple):
    """The operands of a convolution.

    When it is split, each part keeps the scale pairs of the whole, so the results do not change.
    """

    pixels: Array  # [height, width, channels]
    image_pair: Array
    filters: Array  # float32 [filters, kernel_h, kernel_w, channels / groups]
    filter_pair: Array
    bias: Array
    scale: Array
    rows: WindowAxis
    columns: WindowAxis
    groups: int
    relu: bool

    @property
    def out_shape(self) -> tuple[int, int, int]:
        height, width, _ = self.pixels.shape
        return self.rows.outputs(height), self.columns.outputs(width), len(self.filters)

    @property
    def group_filters(self) -> int:
        return len(self.filters) // self.groups

    def packs(self, max_groups: int) -> Iterator["Convolution"]:
        """Split into packs of whole groups, each with only its own channels of the image."""
        if self.groups <= max_groups:
            yield self
            return
        channels, filters = self.filters.shape[3], self.group_filters
        for first in range(0, self.groups, max_groups):
            end = min(first + max_groups, self.groups)
            yield self._with_filters(first * filters, end * filters)._replace(
                pixels=self.pixels[:, :, first * channels : end * channels], groups=end - first
            )

    def runs(self, max_filters: int) -> Iterator["Convolution"]:
        """Split a single group into runs of filters, each of which reads the whole image."""
        if len(self.filters) <= max_filters:
            yield self
            return
        for first in range(0, len(self.filters), max_filters):
            yield self._with_filters(first, first + max_filters)

    def _with_filters(self, first: int, end: int) -> "Convolution":
        return self._replace(
            filters=self.filters[first:end], bias=self.bias[first:end], scale=self.scale[first:end]
        )


class Pooling(NamedTuple):
    pixels: Array
    rows: WindowAxis
    columns: WindowAxis
    average: bool
    reciprocal: int  # the float16 bits of 1 / area, which is sent for a max pool too

    @property
    def out_shape(self) -> tuple[int, int, int]:
        height, width, channels = self.pixels.shape
        return self.rows.outputs(height), self.columns.outputs(width), channels


def conv(case: Case, defects: Defects) -> Convolution:
    if (case.params["dilation_h"], case.params["dilation_w"]) != (1, 1):
        raise Refusal("the conv PE has no dilation")
    if "bn_scale" in case.inputs:
        raise Refusal("this operator takes a scale and a bias, and folds no batch norm")
    filters = case.inputs["weight"].transpose(0, 2, 3, 1)
    rows, columns = _window_axes(case, filters.shape[1], filters.shape[2])
    return convolution(case, filters, rows, columns, defects)


def fc(case: Case, defects: Defects) -> Convolution:
    """Return the operands of an fc, as a convolution whose kernel covers the image."""
    if case.params["relu"]:
        raise Refusal("the fc operator has no relu")
    weight = case.inputs["weight"]
    _, channels, height, width = weight.shape
    filters = weight.transpose(0, 2, 3, 1)
    if channels > 1 and height * width > 1 and "fc-chw-order" in defects:
        filters = weight.reshape(filters.shape)
    return convolution(case, filters, WindowAxis(height, 1, 0), WindowAxis(width, 1, 0), defects)


def convolution(
    case: Case, filters: Array, rows: WindowAxis, columns: WindowAxis, defects: Defects
) -> Convolution:
    x, bias, scale = case.inputs["x"], case.inputs.get("bias"), case.inputs.get("scale")
    return Convolution(
        interleaved(x),
        pes.pair(x),
        filters,
        _filter_pair(filters, defects),
        np.zeros(len(filters), np.float32) if bias is None else bias,
        np.ones(len(filters), np.float32) if scale is None else scale,
        rows,
        columns,
        case.params.get("groups", 1),
        case.params["relu"],
    )


def _filter_pair(filters: Array, defects: Defects) -> Array:
    pair = pes.pair(filters)
    if pair[0] == 0 and "zero-filter" not in defects:
        return pes.pair(np.ones(1))  # any finite step quantises zeros exactly
    return pair


def coefficients(case: Case) -> list[int]:
    """Return the float16 bits of an ew_add's two coefficients."""
    values = np.array([case.params["const0"], case.params["const1"]], np.float16)
    return [int(bits) for bits in values.view(np.uint16)]


def pool(case: Case, defects: Defects) -> Pooling:
    rows, columns = _window_axes(case, case.params["kernel_h"], case.params["kernel_w"])
    area = rows.kernel * columns.kernel
    reciprocal = int(np.float16(1 / area).view(np.uint16))
    shipped = _half_without_special_cases(np.float32(1 / area))
    # For areas up to 16384, they differ only at 8283 and 12153, where float32 rounds to a tie.
    if shipped != reciprocal and "pool-reciprocal-range" in defects:
        reciprocal = shipped
    average = case.params["mode"] == "avg"
    return Pooling(interleaved(case.inputs["x"]), rows, columns, average, reciprocal)


def _half_without_special_cases(positive: np.float32) -> int:
    """Convert to float16 bits as the vendor does.

    Below 2**-14 the exponent underflows, and for smaller values still it sets the sign bit.
    """
    bits = int(positive.view(np.uint32))
    exponent, fraction = (bits >> 23) - 112, bits & 0x7FFFFF
    return ((exponent << 10 | fraction >> 13) + (fraction >> 12 & 1)) & 0xFFFF


def _window_axes(case: Case, kernel_h: int, kernel_w: int) -> tuple[WindowAxis, WindowAxis]:
    rows = WindowAxis(kernel_h, case.params["stride_h"], case.params["pad_h"])
    columns = WindowAxis(kernel_w, case.params["stride_w"], case.params["pad_w"])
    _, _, height, width = case.inputs["x"].shape
    if rows.outputs(height) < 1 or columns.outputs(width) < 1:
        raise Refusal("the kernel is larger than the padded image")
    return rows, columns
