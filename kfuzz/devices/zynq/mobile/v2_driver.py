"""V2's operators. This driver writes no registers: a job is the structure given to its launcher."""

import math

import numpy as np

from kfuzz.core.case import Case
from kfuzz.core.errors import Refusal
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import up
from kfuzz.devices.zynq.mobile import operands
from kfuzz.devices.zynq.mobile import v2_layout as layout
from kfuzz.devices.zynq.mobile.host import Host, Job, Operator, Tensor, concat, interleaved
from kfuzz.devices.zynq.mobile.operands import Convolution
from kfuzz.devices.zynq.mobile.v2_layout import stored_channels, stored_filters
from kfuzz.devices.zynq.pes import WindowAxis


def conv(host: Host, case: Case) -> dict[str, Tensor]:
    whole = operands.conv(case, host.defects)
    if whole.groups > 1 and "v2-groups-ignored" in host.defects:
        jobs = [_conv_job(host, whole, whole.groups)]
    else:
        # A pack of groups runs as one group, whose filters are zero outside their own channels.
        # Those zeros grow with the square of the pack, so it is kept to one set of lanes.
        widest = max(whole.filters.shape[3], whole.group_filters)
        packs = whole.packs(max(layout.MAX_LANES // widest, 1))
        jobs = [_conv_job(host, pack, groups=1) for pack in packs]
    for job in jobs:
        host.queue(job)
    host.run_queue()
    if len(jobs) == 1:
        return {"y": jobs[0].result}
    out = _output(host, whole.out_shape, len(whole.filters))
    host.concat([job.result for job in jobs], out)
    return {"y": out}


def fc(host: Host, case: Case) -> dict[str, Tensor]:
    job = _conv_job(host, operands.fc(case, host.defects), groups=1)
    if "v2-fc-stale-bias" in host.defects:
        # The vendor's formatting step frees the bias array and allocates a new one, but the job
        # keeps the old address.
        stale = host.device.allocate("bias_scale", 8 * job.fields["filter_num"])
        host.device.free(stale)
        job.addresses["bias_scale"] = stale
        del job.inputs["bias_scale"]
    host.queue(job)
    host.run_queue()
    return {"y": job.result}


def _conv_job(host: Host, conv: Convolution, groups: int) -> Job:
    """Build a conv job. `groups` is the group count sent to the PE: `conv.groups`, or 1."""
    image, count = host.place("image", conv.pixels), len(conv.filters)
    room = stored_filters(count, image.channels // groups)
    out = _output(host, conv.out_shape, room)

    bias_scale = np.zeros((stored_filters(room, room), 2), np.float32)
    bias_scale[:count, 0], bias_scale[:count, 1] = conv.bias, conv.scale

    scratch, swapped = stored_filters(count, image.channels), stored_filters(image.channels, count)
    if swapped != scratch and "v2-scratch-swapped" in host.defects:
        scratch = swapped

    fields = {
        "relu_enabled": int(conv.relu),
        "filter_num": count,
        "group_num": groups,
        **_window_fields(conv.rows, conv.columns),
        **_shape_fields("image", image),
        "output_bytes": host.device.size(out.image.address),
        "free_space_bytes": 4 * scratch,
    }
    floats = {
        "filter": _place_filters(host, conv, room, groups),
        "bias_scale": host.constant("bias_scale", bias_scale),
    }
    addresses = {"image": image.address, **floats, "result": out.image.address}
    inputs = {"image": image.dtype} | dict.fromkeys(floats, np.float32)
    pairs = {"image_scale": conv.image_pair, "filter_scale": conv.filter_pair}
    return Job("conv", fields, addresses, inputs, out, pairs)


def _place_filters(host: Host, conv: Convolution, room: int, groups: int) -> int:
    """Lay out the weights in float32, which the PE quantises, and return their address."""
    count, kernel_h, kernel_w, channels = conv.filters.shape
    shape = (count, kernel_h, kernel_w, stored_channels(conv.pixels.shape[2] // groups))
    host.reserve(4 * math.prod(shape))
    buffer = np.zeros(shape, np.float32)
    if groups == conv.groups:
        buffer[..., :channels] = conv.filters
    else:
        filters = np.arange(count)[:, None]
        own_lanes = filters // conv.group_filters * channels + np.arange(channels)
        buffer[filters, :, :, own_lanes] = conv.filters.transpose(0, 3, 1, 2)
    return host.padded_constant("filter", buffer, room * buffer[0].nbytes)


def pool(host: Host, case: Case) -> dict[str, Tensor]:
    pooling = operands.pool(case, host.defects)
    fields = {
        "mode": int(pooling.average),
        "kernel_reciprocal": pooling.reciprocal,
        **_window_fields(pooling.rows, pooling.columns),
    }
    images = {"image": host.place("image", pooling.pixels)}
    return _run(host, "pool", fields, images, pooling.out_shape)


def ew_add(host: Host, case: Case) -> dict[str, Tensor]:
    images = {
        "image0": host.place("image0", interleaved(case.inputs["x0"])),
        "image1": host.place("image1", interleaved(case.inputs["x1"])),
    }
    relu = case.params["relu"]
    if relu and "v2-ew-relu-dropped" in host.defects:
        relu = False
    const0, const1 = operands.coefficients(case)
    fields = {"relu_enabled": int(relu), "const0": const0, "const1": const1}
    return _run(host, "ew", fields, images, interleaved(case.inputs["x0"]).shape)


def bypass(host: Host, case: Case) -> dict[str, Tensor]:
    pixels = interleaved(case.inputs["x"])
    if (pixels.dtype.name, case.params["out_dtype"]) != ("float32", "float16"):
        raise Refusal("V2's bypass is modelled only from float32 to float16")
    fields = {
        "input_data_type": layout.FLOAT32,
        "output_data_type": layout.FLOAT16,
        "input_layout_type": layout.CHW,  # as the vendor sends it, though the host has interleaved
        "output_layout_type": layout.HWC,
    }
    return _run(host, "bypass", fields, {"image": host.place("image", pixels)}, pixels.shape)


def _output(host: Host, shape: tuple[int, ...], channel_room: int) -> Tensor:
    """Allocate an output with room for an even height and for `channel_room` channels.

    The pixel pitch depends only on `shape`, so the buffer can be larger than the image.
    """
    height, width, _ = shape
    return host.output(shape, size=2 * up(height, 2) * width * stored_channels(channel_room))


def _shape_fields(name: str, image: Image) -> dict[str, int]:
    return {
        f"{name}_channels": image.channels,
        f"{name}_height": image.height,
        f"{name}_width": image.width,
    }


def _window_fields(rows: WindowAxis, columns: WindowAxis) -> dict[str, int]:
    return {
        "kernel_height": rows.kernel,
        "kernel_width": columns.kernel,
        "kernel_stride_h": rows.stride,
        "kernel_stride_w": columns.stride,
        "image_pad_height": rows.pad,
        "image_pad_width": columns.pad,
    }


def _run(
    host: Host, pe: str, fields: dict[str, int], images: dict[str, Image], shape: tuple[int, ...]
) -> dict[str, Tensor]:
    out = _output(host, shape, shape[2])
    addresses, inputs = {"result": out.image.address}, {}
    for name, image in images.items():
        fields |= _shape_fields(name, image)
        addresses[name], inputs[name] = image.address, image.dtype
    fields["output_bytes"] = host.device.size(out.image.address)
    host.queue(Job(pe, fields, addresses, inputs, out))
    host.run_queue()
    return {"y": out}


OPERATORS: dict[str, Operator] = {
    "zynq.conv": conv,
    "zynq.fc": fc,
    "zynq.pool": pool,
    "zynq.ew_add": ew_add,
    "zynq.bypass": bypass,
    "zynq.concat": concat,
}
