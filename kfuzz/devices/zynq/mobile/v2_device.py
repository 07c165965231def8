"""The V2 device. A job has only logical sizes, so the device works out every pitch itself."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.arguments import JobForm
from kfuzz.devices.zynq.device import Device
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import Memory
from kfuzz.devices.zynq.mobile import v2_layout as layout
from kfuzz.devices.zynq.pes import WindowAxis, window_axis

# A job's fields, addresses and scale pairs, by name.
Arguments: TypeAlias = Mapping[str, Any]


def _shape(image: str) -> tuple[str, ...]:
    return f"{image}_channels", f"{image}_height", f"{image}_width"


_WINDOW = (
    *("kernel_height", "kernel_width", "kernel_stride_h", "kernel_stride_w"),
    *("image_pad_height", "image_pad_width", *_shape("image")),
)
_TYPES = ("input_data_type", "output_data_type", "input_layout_type", "output_layout_type")
_FORMS = {
    "conv": JobForm(
        ("relu_enabled", "filter_num", "group_num", *_WINDOW),
        ("image", "filter", "bias_scale", "result"),
        ("image_scale", "filter_scale"),
    ),
    "pool": JobForm(("mode", "kernel_reciprocal", *_WINDOW), ("image", "result")),
    "ew": JobForm(
        ("relu_enabled", "const0", "const1", *_shape("image0"), *_shape("image1")),
        ("image0", "image1", "result"),
    ),
    "bypass": JobForm((*_TYPES, *_shape("image")), ("image", "result")),
}


class V2Device(Device):
    """V2's accelerator, with the PEs conv, pool, ew and bypass. It pads pixels, and not rows."""

    _forms = _FORMS
    _layout = staticmethod(layout.image)

    def _compute(self, pe: str, job: Arguments) -> Array:
        return _DECODERS[pe](self._memory, job)


def _image(job: Arguments, name: str) -> Image:
    height, width, channels = (job[f"{name}_{axis}"] for axis in ("height", "width", "channels"))
    return layout.image(job[name], height, width, channels)


def _window(job: Arguments, channels: int) -> tuple[Image, Image, WindowAxis, WindowAxis]:
    """Return a job's input, its output with `channels` channels, and its window's two axes."""
    image = _image(job, "image")
    rows = window_axis(job["kernel_height"], job["kernel_stride_h"], job["image_pad_height"])
    columns = window_axis(job["kernel_width"], job["kernel_stride_w"], job["image_pad_width"])
    height, width = rows.outputs(image.height), columns.outputs(image.width)
    return image, layout.image(job["result"], height, width, channels), rows, columns


def _conv(memory: Memory, job: Arguments) -> Array:
    count, groups = job["filter_num"], job["group_num"]
    pes.check_groups(groups, job["image_channels"], count)
    image, out, rows, columns = _window(job, count)
    channels = image.channels // groups
    room = layout.stored_filters(count, channels)
    shape = (room, rows.kernel, columns.kernel, layout.stored_channels(channels))
    stored = memory.fetch(job["filter"], np.float32, math.prod(shape)).reshape(shape)
    bias_scale = memory.fetch(job["bias_scale"], np.float32, 2 * room).reshape(room, 2)
    filter_pair = job["filter_scale"]
    return pes.conv(
        memory,
        image,
        out,
        rows,
        columns,
        filters=pes.quantise(stored[:count, :, :, :channels], filter_pair[1]),
        groups=groups,
        image_pair=job["image_scale"],
        filter_pair=filter_pair,
        scale=bias_scale[:count, 1],
        bias=bias_scale[:count, 0],
        relu=bool(job["relu_enabled"]),
    )


def _pool(memory: Memory, job: Arguments) -> Array:
    reciprocal = pes.float16_of(job["kernel_reciprocal"]) if job["mode"] else None
    return pes.pool(memory, *_window(job, job["image_channels"]), reciprocal=reciprocal)


def _ew(memory: Memory, job: Arguments) -> Array:
    first, second = _image(job, "image0"), _image(job, "image1")
    if second._replace(address=first.address) != first:
        raise Fault("the two images of an ew job lack equal shapes", "invalid-job", "equal shapes")
    return pes.element_wise(
        memory,
        (first, second),
        first._replace(address=job["result"]),
        coefficients=pes.float16_of(job["const0"], job["const1"]),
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
