"""V1's operators: each lays out its inputs, runs its jobs and returns its outputs by name."""

import numpy as np

from kfuzz.core.case import Case
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import up
from kfuzz.devices.zynq.mobile import operands, v1_conv
from kfuzz.devices.zynq.mobile import v1_registers as registers
from kfuzz.devices.zynq.mobile.host import Host, Job, Operator, Tensor, concat, interleaved
from kfuzz.devices.zynq.mobile.operands import Convolution
from kfuzz.devices.zynq.mobile.v1_deconv import deconv
from kfuzz.devices.zynq.mobile.v1_layout import WORD
from kfuzz.devices.zynq.mobile.v1_registers import from_halves


def conv(host: Host, case: Case) -> dict[str, Tensor]:
    return _convolve(host, operands.conv(case, host.defects))


def fc(host: Host, case: Case) -> dict[str, Tensor]:
    return _convolve(host, operands.fc(case, host.defects))


def _convolve(host: Host, convolution: Convolution) -> dict[str, Tensor]:
    out = host.output(convolution.out_shape)
    parts = v1_conv.queue(host, convolution, out)
    host.run_queue()
    v1_conv.gather(host, parts, out)
    return {"y": out}


def pool(host: Host, case: Case) -> dict[str, Tensor]:
    pooling = operands.pool(case, host.defects)
    rows, columns = pooling.rows, pooling.columns
    image, out = host.place("image", pooling.pixels), host.output(pooling.out_shape)
    channels, pitch = image.channels, image.row_pitch
    mode_reciprocal = pooling.reciprocal
    if pooling.reciprocal & 0x8000:
        # The vendor keeps the float16 bits in a signed type. Sign extension then sets every
        # higher bit of the register, including the mode bit.
        mode_reciprocal = (pooling.reciprocal - 0x10000) & registers.WORD
    if pooling.average:
        mode_reciprocal |= registers.AVERAGE
    fields = {
        "pooling_image_pixel": from_halves(image.height, image.width),
        "pooling_window_size": from_halves(rows.kernel, columns.kernel),
        "pooling_result_pixel": from_halves(out.image.height, out.image.width),
        "pooling_pad_pixel": from_halves(rows.pad, columns.pad),
        "pooling_step_pixel": from_halves(rows.stride, columns.stride),
        "pooling_channel_number": channels,
        "pooling_image_amount_per_row": pitch,
        "pooling_image_one_pad_per_row": pitch + columns.pad * channels,
        "pooling_image_two_pad_per_row": up((image.width + 2 * columns.pad) * channels, WORD),
        "pooling_image_row_mul_window_height": pitch * rows.kernel,
        "pooling_image_row_mul_pad_height": pitch * rows.pad,
        "pooling_image_row_mul_step_height": pitch * rows.stride,
        "pooling_result_amount_align_32": out.image.row_pitch,
        "pooling_result_amount_align_64": out.image.row_pitch,
        "pooling_image_calcu_height": rows.kernel + (out.image.height - 1) * rows.stride,
        "pooling_image_padleft_skipwindow": from_halves(
            channels * columns.pad, channels * columns.stride
        ),
        "pooling_mode_reciprocal": mode_reciprocal,
        "pooling_cmd": 0,
    }
    return _run(host, "pool", fields, {"image": image}, out)


def ew_add(host: Host, case: Case) -> dict[str, Tensor]:
    images = {
        "image0": host.place("image0", interleaved(case.inputs["x0"])),
        "image1": host.place("image1", interleaved(case.inputs["x1"])),
    }
    _, channels, height, width = case.inputs["x0"].shape
    out = host.output((height, width, channels))
    pitch = out.image.row_pitch
    if max(height, width) > 0xFFFF and "ew-pixel-overflow" not in host.defects:
        # The height and width fields have 16 bits, but the channel count has 32. An element-wise
        # sum does not depend on the shape, so the whole buffer is sent as one pixel.
        channels = pitch = height * pitch
        height = width = 1
    const0, const1 = operands.coefficients(case)
    fields = {
        "ew_data_len": channels * height * width,
        "ew_image_pixel": height | width << 16 | channels << 32,
        "ew_image_amount_per_row": pitch,
        "ew_coefficient": from_halves(const1, const0),
        "ew_cmd": registers.RELU if case.params["relu"] else 0,
    }
    return _run(host, "ew", fields, images, out)


def bypass(host: Host, case: Case) -> dict[str, Tensor]:
    pixels, out_dtype = interleaved(case.inputs["x"]), np.dtype(case.params["out_dtype"]).type
    image, out = host.place("image", pixels), host.output(pixels.shape, out_dtype)
    length = image.height * image.row_pitch
    if up(pixels.size, WORD) < length and "bypass-short" in host.defects:
        length = up(pixels.size, WORD)
    command = 0
    if image.dtype is np.float32:
        command |= registers.FROM_FLOAT32
    if out_dtype is np.float32:
        command |= registers.TO_FLOAT32
    fields = {"convert_length": length, "convert_cmd": command}
    return _run(host, "bypass", fields, {"image": image}, out)


def split(host: Host, case: Case) -> dict[str, Tensor]:
    """Split an image by channel. Each output keeps the input's scale pair, which may be loose."""
    x = host.feed("image", case.inputs["x"])
    ends = np.cumsum(case.params["sections"])
    outputs = {}
    for i, section in enumerate(np.split(host.load(x.image), ends[:-1], axis=2)):
        outputs[f"y{i}"] = out = host.output(section.shape)
        host.store(out.image, section)
        out.pair[:] = x.pair
    return outputs


def _run(
    host: Host, pe: str, fields: dict[str, int], images: dict[str, Image], out: Tensor
) -> dict[str, Tensor]:
    addresses = {name: image.address for name, image in images.items()}
    addresses["result"] = out.image.address
    inputs = {name: image.dtype for name, image in images.items()}
    host.queue(Job(pe, {"scale_parameter": 0} | fields, addresses, inputs, out))
    host.run_queue()
    return {"y": out}


OPERATORS: dict[str, Operator] = {
    "zynq.conv": conv,
    "zynq.fc": fc,
    "zynq.deconv": deconv,
    "zynq.pool": pool,
    "zynq.ew_add": ew_add,
    "zynq.bypass": bypass,
    "zynq.concat": concat,
    "zynq.split": split,
}
