"""The KD device, which decodes a job for its PE. It sees only the job's fields and the memory."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.arguments import JobForm, as_integer
from kfuzz.devices.zynq.device import Device
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.kd.jobs import AddFields, Board, ConvFields, DwconvFields, ScaleFields
from kfuzz.devices.zynq.memory import Memory, up, with_padded_rows
from kfuzz.devices.zynq.pes import WindowAxis, window_axis

# A job's fields, addresses and scale pairs, by name.
Job: TypeAlias = Mapping[str, Any]

# A dwconv job with swapped fields can read an area that is the square of its image's length,
# nearly all of it padding. Past this many elements the model raises a fault, so that it does not
# allocate gigabytes of zeros.
_MAX_STRAY_ELEMENTS = 2**22


_FORMS = {
    "conv": JobForm(
        ConvFields._fields,
        ("image", "filter", "scale_bias", "result"),
        ("image_scale", "filter_scale"),
    ),
    "dwconv": JobForm(
        DwconvFields._fields, ("image", "filter", "bias", "result"), ("image_scale",)
    ),
    "scale": JobForm(ScaleFields._fields, ("image", "scale", "bias", "result"), ("image_scale",)),
    "ew": JobForm(AddFields._fields, ("image", "addend", "result")),
}


class KdDevice(Device):
    """The EdgeBoard's accelerator, with the PEs conv, dwconv, scale and ew."""

    _forms = _FORMS

    def __init__(self, *, filter_cap: int = 2048, column: int = 4, checks: bool = True) -> None:
        """`filter_cap` and `column` are the constants that a board reports at start-up."""
        super().__init__(checks=checks)
        board = Board(as_integer("filter_cap", filter_cap), as_integer("column", column))
        if min(board) < 1 or board.column % 2 or board.filter_cap % board.block:
            raise UsageError(
                "column must be 2, 4, 6 or so on, and filter_cap a positive multiple of "
                f"4 * column, but they are {column} and {filter_cap}"
            )
        self._board = board

    def _compute(self, pe: str, job: Job) -> Array:
        if pe == "conv":
            return _conv(job, self._memory, self._board)
        return {"dwconv": _dwconv, "scale": _scale, "ew": _add}[pe](job, self._memory)


def _image(job: Job) -> Image:
    return with_padded_rows(job["image"], job["image_h"], job["image_w"], job["image_channels"])


def _window(job: Job, dilation: int = 1) -> tuple[WindowAxis, WindowAxis]:
    rows = window_axis(job["kernel_h"], job["stride_h"], job["pad_h"], dilation)
    return rows, window_axis(job["kernel_w"], job["stride_w"], job["pad_w"], dilation)


def _conv(job: Job, memory: Memory, board: Board) -> Array:
    image, count = _image(job), job["filter_num"]
    rows, columns = _window(job, job["dilation"])
    out_h, out_w = rows.outputs(image.height), columns.outputs(image.width)
    filters = _conv_filters(job, memory, board)
    # No field gives this buffer's format, so it is always float16 with the biases first.
    scales_at = math.lcm(count, 16)
    scale_bias = memory.fetch(job["scale_bias"], np.float16, scales_at + count)
    return pes.conv(
        memory,
        image,
        with_padded_rows(job["result"], out_h, out_w, count),
        rows,
        columns,
        filters=filters,
        groups=job["group_num"],
        image_pair=job["image_scale"],
        filter_pair=job["filter_scale"],
        scale=scale_bias[scales_at:],
        bias=scale_bias[:count],
        relu=bool(job["relu"]),
    )


def _conv_filters(job: Job, memory: Memory, board: Board) -> Array:
    """Unpack a filter buffer to the shape [filters, kernel_h, kernel_w, channels per group]."""
    groups = job["group_num"]
    pes.check_groups(groups, job["image_channels"], job["filter_num"])
    per_group = job["filter_num"] // groups
    shape = (job["kernel_h"], job["kernel_w"], job["image_channels"] // groups)
    depth = math.prod(shape)
    slots, length = groups * up(per_group, board.block), up(depth, 16)
    if slots > (capacity := board.capacity(depth)):
        reason = f"a conv job needs {slots} filter slots, but the filter capacity is {capacity}"
        raise Fault(reason, "hardware-limit", "filter capacity")
    stored = memory.fetch(job["filter"], np.int8, slots * length)
    by_slot = stored.reshape(-1, length // 16, 2, 16).swapaxes(1, 2)
    in_order = by_slot.reshape(-1, 2, board.block // 8, 4 * length).swapaxes(1, 2)
    return in_order.reshape(groups, -1, length)[:, :per_group, :depth].reshape(-1, *shape)


def _dwconv(job: Job, memory: Memory) -> Array:
    image, channels = _image(job), job["image_channels"]
    for name in ("out_h", "out_w"):
        pes.check_field(name, job[name], 16)
    out = with_padded_rows(job["result"], job["out_h"], job["out_w"], channels)
    rows, columns = _window(job)
    if (out.height, out.width) != (rows.outputs(image.height), columns.outputs(image.width)):
        swept = _reach(rows, image.height, out.height) * _reach(columns, image.width, out.width)
        if swept * channels > _MAX_STRAY_ELEMENTS:
            reason = "a large dwconv job has an output size that its other fields contradict"
            raise Fault(reason, "invalid-job", "output size")
    shape = (rows.kernel, columns.kernel, up(channels, 16))
    taps = memory.fetch(job["filter"], np.float16, math.prod(shape)).reshape(shape)
    bias = memory.fetch(job["bias"], np.float16, channels)
    filters, relu = taps[:, :, :channels], bool(job["relu"])
    return pes.dwconv(memory, image, out, rows, columns, filters=filters, bias=bias, relu=relu)


def _reach(axis: WindowAxis, size: int, outputs: int) -> int:
    return max(axis.pad + size, (outputs - 1) * axis.stride + axis.kernel)


def _scale(job: Job, memory: Memory) -> Array:
    """Run a scale job. The PE moves along a row, and wraps around its scale and bias tables."""
    image = _image(job)._replace(row_pitch=job["wc_alignment"])
    memory.check_fits(image)
    period = job["channel_alignment"]
    if period == 0:
        raise Fault("a scale job has an empty table", "invalid-job", "empty table")
    entry = np.arange(image.width * image.channels).reshape(image.width, -1) % period
    factors, bias = (memory.fetch(job[name], np.float16, period) for name in ("scale", "bias"))
    out = image._replace(address=job["result"])
    return pes.scale(memory, image, out, factors=factors[entry], bias=bias[entry])


def _add(job: Job, memory: Memory) -> Array:
    first = _image(job)
    second, out = (first._replace(address=job[name]) for name in ("addend", "result"))
    coefficients, relu = pes.float16_of(job["const0"], job["const1"]), bool(job["relu"])
    return pes.element_wise(memory, (first, second), out, coefficients=coefficients, relu=relu)
