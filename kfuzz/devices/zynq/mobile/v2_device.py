"""The V2 device. A job has only logical sizes, so the device works out every pitch itself."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from kfuzz.core.case import Array
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.memory import Image, Memory
from kfuzz.devices.zynq.mobile import v2_layout as layout
from kfuzz.devices.zynq.pes import WindowAxis

# A job's fields by name, and its addresses by buffer.
Arguments: TypeAlias = Mapping[str, int]


class Device:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def run(self, pe: str, fields: Arguments, addresses: Arguments) -> Array:
        """Run one job, and return the scale pair of the result that it wrote."""
        return _DECODERS[pe](self._memory, {**fields, **addresses})


def _image(job: Arguments, name: str) -> Image:
    height, width, channels = (job[f"{name}_{axis}"] for axis in ("height", "width", "channels"))
    return layout.image(job[name], height, width, channels)


def _window(job: Arguments, channels: int) -> tuple[Image, Image, WindowAxis, WindowAxis]:
    """Return a job's input, its output with `channels` channels, and its window's two axes."""
    image = _image(job, "image")
    rows = WindowAxis(job["kernel_height"], job["kernel_stride_h"], job["image_pad_height"])
    columns = WindowAxis(job["kernel_width"], job["kernel_stride_w"], job["image_pad_width"])
    height, width = rows.outputs(image.height), columns.outputs(image.width)
    return image, layout.image(job["result"], height, width, channels), rows, columns


def _float16(*bits: int) -> Array:
    return np.array(bits, np.uint16).view(np.float16)


def _conv(memory: Memory, job: Arguments) -> Array:
    count, groups = job["filter_num"], job["group_num"]
    image, out, rows, columns = _window(job, count)
    channels = image.channels // groups
    room = layout.stored_filters(count, channels)
    shape = (room, rows.kernel, columns.kernel, layout.stored_channels(channels))
    stored = memory.view(job["filter"], np.float32, math.prod(shape)).reshape(shape)
    bias_scale = memory.view(job["bias_scale"], np.float32, 2 * room).reshape(room, 2)
    filter_pair = memory.view(job["filter_scale"], np.float32, 2)
    return pes.conv(
        memory,
        image,
        out,
        rows,
        columns,
        filters=pes.quantise(stored[:count, :, :, :channels], filter_pair[1]),
        groups=groups,
        image_pair=memory.view(job["image_scale"], np.float32, 2),
        filter_pair=filter_pair,
        scale=bias_scale[:count, 1],
        bias=bias_scale[:count, 0],
        relu=bool(job["relu_enabled"]),
    )


def _pool(memory: Memory, job: Arguments) -> Array:
    reciprocal = _float16(job["kernel_reciprocal"]) if job["mode"] else None
    return pes.pool(memory, *_window(job, job["image_channels"]), reciprocal=reciprocal)


def _ew(memory: Memory, job: Arguments) -> Array:
    first, second = _image(job, "image0"), _image(job, "image1")
    return pes.element_wise(
        memory,
        (first, second),
        first._replace(address=job["result"]),
        coefficients=_float16(job["const0"], job["const1"]),
        relu=bool(job["relu_enabled"]),
    )


def _bypass(memory: Memory, job: Arguments) -> Array:
    """Convert the whole buffer in memory order, ignoring the job's layout types."""
    image = _image(job, "image")
    length = image.height * image.row_pitch

    def row(buffer: str, data_type: str) -> Image:
        dtype = np.float32 if job[data_type] == layout.FLOAT32 else np.float16
        return Image(job[buffer], 1, length, 1, length, 1, dtype)

    return pes.bypass(memory, row("image", "input_data_type"), row("result", "output_data_type"))


_DECODERS = {"conv": _conv, "pool": _pool, "ew": _ew, "bypass": _bypass}
