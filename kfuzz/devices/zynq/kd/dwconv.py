"""Lowers a depthwise layer to one dwconv job, or to one for each piece of its channels."""

import math

from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.kd import formats
from kfuzz.devices.zynq.kd.jobs import DwconvFields
from kfuzz.devices.zynq.kd.layer import MAX_ADDED_WORK, Layer
from kfuzz.devices.zynq.kd.program import Job, Program, Tensor, check_job_count, dense, has_row_gaps
from kfuzz.devices.zynq.memory import up

LINE_BUFFER = 131072  # a split aims to keep width * channels * kernel_h within this
_MAX_OUTPUTS = 0xFFFF  # along either axis: out_h and out_w have 16 bits


def lower(program: Program, layer: Layer, x: Tensor, out: Tensor, *, split: bool) -> None:
    defects = program.defects
    if max(layer.out_h, layer.out_w) > _MAX_OUTPUTS and "dw-size-wraps" not in defects:
        raise Refusal(f"the dwconv PE gives at most {_MAX_OUTPUTS} rows and columns")
    if max(layer.rows.dilation, layer.columns.dilation) > 1 and "dw-dilation" not in defects:
        layer = layer.with_dilation(1)
    if layer.filters != x.image.channels and "dw-multiplier" not in defects:
        x = _one_channel_per_filter(program, layer, x)
    if not split:
        _submit(program, layer, x, out)
        return

    count = _channels_per_piece(x.image, layer.rows.kernel, defects)
    if count == x.image.channels:
        _submit(program, layer.part(0, count, count), x, out)
        return
    firsts = range(0, x.image.channels, count)
    check_job_count(len(firsts))
    pieces = []
    for first in firsts:
        image = program.scatter(x, first, count)
        piece = _piece(program, layer, image.image)
        _submit(program, layer.part(first, count, count), image, piece)
        if has_row_gaps(piece.image) and "dw-gather-rows" in defects:
            piece = piece._replace(image=dense(piece.image))
        pieces.append(piece)
    program.join(pieces, out)


def _one_channel_per_filter(program: Program, layer: Layer, x: Tensor) -> Tensor:
    """Repeat each channel once for each of its filters, since the PE pairs them one to one."""
    image = x.image
    area = (image.height + 2 * layer.rows.pad) * (image.width + 2 * layer.columns.pad)
    if (layer.filters - image.channels) * area > MAX_ADDED_WORK:
        raise Refusal("the PE lacks a channel multiplier, and the image is too large to repeat")
    pixels = program.input_pixels(image).repeat(layer.filters // image.channels, axis=2)
    return Tensor(program.copy(pixels), x.pair)


def _channels_per_piece(image: Image, kernel_h: int, defects: Defects) -> int:
    """Return the largest divisor of the channel count that fits the line buffer, or else 1."""
    channels = image.channels
    fewest = math.ceil(image.width * channels * kernel_h / LINE_BUFFER)
    if fewest > channels and "dw-split-endless" in defects:
        reason = "the search for a number of pieces starts above the channel count, and overflows"
        raise Fault(reason, "integer-overflow", "piece count")
    for per_piece in range(channels // fewest, 0, -1):
        if channels % per_piece == 0:
            return per_piece
    return 1


def _piece(program: Program, layer: Layer, image: Image) -> Tensor:
    """Allocate the output for one piece of the input."""
    piece = program.result(layer.out_h, layer.out_w, image.channels, "output piece")
    if piece.image.nbytes > image.nbytes and "dw-split-output-size" in program.defects:
        address = program.device.allocate("output piece", image.nbytes)
        return piece._replace(image=piece.image._replace(address=address))
    return piece


def _submit(program: Program, layer: Layer, x: Tensor, out: Tensor) -> None:
    defects = program.defects
    filters, _, kernel_h, kernel_w = layer.weight.shape
    taps = formats.dwconv_filter(layer.weight, layer.scale)
    size = taps.nbytes
    size_as_image = 2 * filters * kernel_h * up(kernel_w, 16)  # padded along the wrong axis
    if size > size_as_image and "dw-filter-overflow" in defects:
        size = size_as_image
    buffers = {
        "image": x.image.address,
        "image_scale": x.pair,
        "filter": program.constant("depthwise filter", taps, size),
        "bias": program.constant("bias", formats.tile(layer.bias)),
    }

    stride_h, stride_w = layer.strides(defects)
    pad_h, pad_w = layer.rows.pad, layer.columns.pad
    if kernel_h != kernel_w and "dw-kernel-swap" in defects:
        kernel_h, kernel_w = kernel_w, kernel_h
    if pad_h != pad_w and "dw-pad-swap" in defects:
        pad_h, pad_w = pad_w, pad_h
    fields = DwconvFields(
        kernel_h=kernel_h,
        kernel_w=kernel_w,
        stride_h=stride_h,
        stride_w=stride_w,
        image_channels=x.image.channels,
        image_h=x.image.height,
        image_w=x.image.width,
        pad_h=pad_h,
        pad_w=pad_w,
        out_h=layer.out_h & _MAX_OUTPUTS,
        out_w=layer.out_w & _MAX_OUTPUTS,
        sub_conv_num=1,
        relu=int(layer.relu),
    )
    program.submit(Job(fields, buffers, out))
