"""The KD device, which decodes a job for its PE. It sees only the job's fields and the memory."""

import math

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.kd.jobs import AddFields, Board, ConvFields, DwconvFields, Job, ScaleFields
from kfuzz.devices.zynq.memory import Image, Memory, up
from kfuzz.devices.zynq.pes import WindowAxis

# A dwconv job with swapped fields can read an area that is the square of its image's length,
# nearly all of it padding. Past this many elements the model raises a fault, so that it does not
# allocate gigabytes of zeros.
_MAX_STRAY_ELEMENTS = 2**22


def run(job: Job, memory: Memory, board: Board) -> None:
    match job.fields:
        case ConvFields():
            pair = _conv(job, job.fields, memory, board)
        case DwconvFields():
            pair = _dwconv(job, job.fields, memory)
        case ScaleFields():
            pair = _scale(job, job.fields, memory)
        case AddFields():
            pair = _add(job, job.fields, memory)
    memory.write(job.out_scale, pair)


def input_image(job: Job) -> Image:
    fields = job.fields
    shape = (fields.image_h, fields.image_w, fields.image_channels)
    return Image.with_padded_rows(job.buffers["image"], *shape)


def _conv(job: Job, fields: ConvFields, memory: Memory, board: Board) -> Array:
    image, count = input_image(job), fields.filter_num
    rows = WindowAxis(fields.kernel_h, fields.stride_h, fields.pad_h, fields.dilation)
    columns = WindowAxis(fields.kernel_w, fields.stride_w, fields.pad_w, fields.dilation)
    out_h, out_w = rows.outputs(image.height), columns.outputs(image.width)
    filters = _conv_filters(job.buffers["filter"], fields, memory, board)
    # No field gives this buffer's format, so it is always float16 with the biases first.
    scales_at = math.lcm(count, 16)
    scale_bias = memory.view(job.buffers["scale_bias"], np.float16, scales_at + count)
    return pes.conv(
        memory,
        image,
        Image.with_padded_rows(job.out, out_h, out_w, count),
        rows,
        columns,
        filters=filters,
        groups=fields.group_num,
        image_pair=memory.view(job.buffers["image_scale"], np.float32, 2),
        filter_pair=memory.view(job.buffers["filter_scale"], np.float32, 2),
        scale=scale_bias[scales_at:],
        bias=scale_bias[:count],
        relu=bool(fields.relu),
    )


def _conv_filters(address: int, fields: ConvFields, memory: Memory, board: Board) -> Array:
    """Unpack a filter buffer to the shape [filters, kernel_h, kernel_w, channels per group]."""
    groups, per_group = fields.group_num, fields.filter_num // fields.group_num
    shape = (fields.kernel_h, fields.kernel_w, fields.image_channels // groups)
    depth = math.prod(shape)
    slots, length = groups * up(per_group, board.block), up(depth, 16)
    if slots > (capacity := board.capacity(depth)):
        reason = f"a conv job needs {slots} filter slots, but the filter capacity is {capacity}"
        raise Fault(reason, "hardware-limit", "filter capacity")
    stored = memory.view(address, np.int8, slots * length)
    by_slot = stored.reshape(-1, length // 16, 2, 16).swapaxes(1, 2)
    in_order = by_slot.reshape(-1, 2, board.block // 8, 4 * length).swapaxes(1, 2)
    return in_order.reshape(groups, -1, length)[:, :per_group, :depth].reshape(-1, *shape)


def _dwconv(job: Job, fields: DwconvFields, memory: Memory) -> Array:
    image, channels = input_image(job), fields.image_channels
    out = Image.with_padded_rows(job.out, fields.out_h, fields.out_w, channels)
    rows = WindowAxis(fields.kernel_h, fields.stride_h, fields.pad_h)
    columns = WindowAxis(fields.kernel_w, fields.stride_w, fields.pad_w)
    if (out.height, out.width) != (rows.outputs(image.height), columns.outputs(image.width)):
        swept = _reach(rows, image.height, out.height) * _reach(columns, image.width, out.width)
        if swept * channels > _MAX_STRAY_ELEMENTS:
            reason = "a large dwconv job has an output size that its other fields contradict"
            raise Fault(reason, "invalid-job", "output size")
    shape = (fields.kernel_h, fields.kernel_w, up(channels, 16))
    taps = memory.view(job.buffers["filter"], np.float16, math.prod(shape)).reshape(shape)
    bias = memory.view(job.buffers["bias"], np.float16, channels)
    filters, relu = taps[:, :, :channels], bool(fields.relu)
    return pes.dwconv(memory, image, out, rows, columns, filters=filters, bias=bias, relu=relu)


def _reach(axis: WindowAxis, size: int, outputs: int) -> int:
    return max(axis.pad + size, (outputs - 1) * axis.stride + axis.kernel)


def _scale(job: Job, fields: ScaleFields, memory: Memory) -> Array:
    """Run a scale job. The PE moves along a row, and wraps around its scale and bias tables."""
    image = input_image(job)._replace(row_pitch=fields.wc_alignment)
    period = fields.channel_alignment
    entry = np.arange(image.width * image.channels).reshape(image.width, -1) % period
    factors, bias = (memory.view(job.buffers[n], np.float16, period) for n in ("scale", "bias"))
    out = image._replace(address=job.out)
    return pes.scale(memory, image, out, factors=factors[entry], bias=bias[entry])


def _add(job: Job, fields: AddFields, memory: Memory) -> Array:
    first = input_image(job)
    second, out = (first._replace(address=at) for at in (job.buffers["addend"], job.out))
    ones, relu = np.ones(2, np.float16), bool(fields.relu)
    return pes.element_wise(memory, (first, second), out, coefficients=ones, relu=relu)
