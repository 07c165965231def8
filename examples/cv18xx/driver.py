"""An int8 transposed convolution for the CV181x, with a mistake in it for kfuzz to find.

The chip has no such command. So the driver has it insert zeros between the input's elements, pad
the result, and run an ordinary convolution with the kernel flipped.
"""

import numpy as np

from kfuzz.cv18xx import Axis, Compute, Tpu, Unit, convolution_weight, planes


def conv_transpose(x, weight, right_shift, bias=None, **params):
    batch, _, height, width = x.shape
    _, filters, kernel_h, kernel_w = weight.shape
    # With these pads, the first window just reaches the input. The layer's own pads crop that.
    full_pad_h = (kernel_h - 1) * params["dilation_h"]
    full_pad_w = (kernel_w - 1) * params["dilation_w"]
    rows = Axis(
        kernel=kernel_h,
        dilation=params["dilation_h"],
        ins=params["stride_h"] - 1,
        ins_last=params["output_pad_h"],
        pad_before=full_pad_h - params["pad_top"],
        pad_after=full_pad_h - params["pad_bottom"],
    )
    columns = Axis(
        kernel=kernel_w,
        dilation=params["dilation_w"],
        ins=params["stride_w"] - 1,
        ins_last=params["output_pad_w"],
        pad_before=full_pad_w - params["pad_right"],
        pad_after=full_pad_w - params["pad_left"],
    )
    shape = (batch, filters, rows.outputs(height), columns.outputs(width))
    flipped = weight.swapaxes(0, 1)[:, :, ::-1, ::-1]
    if bias is not None:  # the chip takes its low bytes and its high bytes as two planes
        bias = planes(bias.astype(np.int16).reshape(filters, 1, 1))

    tpu = Tpu("cv181x")
    command = Compute(
        Unit.CONVOLUTION,
        y=tpu.allocate(shape, np.int8),
        x=load(tpu, "x", x),
        rows=rows,
        columns=columns,
        weight=load(tpu, "weight", convolution_weight(flipped), align=False),
        bias=None if bias is None else load(tpu, "bias", bias, align=False),
        rshift=int(right_shift[0]),
        relu=params["act_min"] == 0,
    )
    y = tpu.output("y", shape, np.int8)
    tpu.queue(command)
    tpu.store(command.y, y)
    tpu.submit()
    return tpu.read(y)


def load(tpu, name, array, align=True):
    """Queue a copy of an array to local memory, and return the tensor there."""
    local = tpu.allocate(array.shape, array.dtype, align=align)
    tpu.load(tpu.input(name, array), local)
    return local
