"""V1's deconvolution: a stride-1 convolution for each row phase, then a merge on the host.

With stride s, an output pixel uses only every sth tap of the kernel. Its row and column modulo s,
called its phases, decide which taps. The s column phases share one job with s times the filters.
"""

from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.mobile import operands, v1_conv
from kfuzz.devices.zynq.mobile.host import Host, Tensor
from kfuzz.devices.zynq.mobile.operands import Convolution
from kfuzz.devices.zynq.pes import WindowAxis


class _Axis(NamedTuple):
    """How a deconvolution's pad, which shortens the output, is applied along one axis."""

    window: WindowAxis  # the window of each phase's convolution
    crop: int  # input pixels at each end that reach no output
    omit: int  # merged pixels to drop at each end

    @classmethod
    def of(cls, kernel: int, stride: int, pad: int) -> "_Axis":
        margin = (kernel - pad - 1) // stride
        return cls(WindowAxis(kernel // stride, 1, max(margin, 0)), max(-margin, 0), pad % stride)


def deconv(host: Host, case: Case) -> dict[str, Tensor]:
    weight, stride = case.inputs["weight"], case.params["stride_h"]
    count, _, kernel, _ = weight.shape
    out = host.output((*_out_plane(case), count))
    rows, columns = (_Axis.of(kernel, stride, pad) for pad in _pads(case, host.defects))

    flipped = weight[:, :, ::-1, ::-1].transpose(0, 2, 3, 1)
    whole = operands.convolution(case, flipped, rows.window, columns.window, host.defects)
    whole = whole._replace(pixels=_trimmed(whole.pixels, rows.crop, columns.crop))
    phases = _row_phases(whole, stride)

    # The host assumes that this size equals the output's, which the two pad defects make untrue.
    shape = phases[0].out_shape
    height, width, _ = shape
    merged = host.device.image(
        out.image.address, stride * height - 2 * rows.omit, stride * width - 2 * columns.omit, count
    )
    if stride == 1:
        results = [Tensor(merged, out.pair)]
    else:
        results = [host.tensor("row phase", shape) for _ in phases]
    parts = [
        v1_conv.queue(host, phase, result, deconv=True)
        for phase, result in zip(phases, results, strict=True)
    ]
    host.device.read_pixels(merged)  # an overrun faults here, before any job runs
    host.run_queue()
    for phase_parts, result in zip(parts, results, strict=True):
        v1_conv.gather(host, phase_parts, result)

    if stride > 1:
        # The kernel is flipped, so the last job has the first row.
        phase_pixels = [host.load(result.image) for result in reversed(results)]
        full = np.stack(phase_pixels, axis=1).reshape(stride * height, stride * width, count)
        host.store(merged, _trimmed(full, rows.omit, columns.omit))
        out.pair[:] = _merged_pair(results, host.defects)
    return {"y": out}


def _out_plane(case: Case) -> tuple[int, int]:
    _, _, height, width = case.inputs["x"].shape
    _, _, kernel, kernel_w = case.inputs["weight"].shape
    stride = case.params["stride_h"]
    if stride != case.params["stride_w"]:
        raise Refusal("a deconv needs equal strides")
    if kernel != kernel_w:
        raise Refusal("a deconv needs a square kernel")
    if kernel % stride:
        raise Refusal("a deconv's stride must divide its kernel size")
    out_height = (height - 1) * stride + kernel - 2 * case.params["pad_h"]
    out_width = (width - 1) * stride + kernel - 2 * case.params["pad_w"]
    if min(out_height, out_width) < 1:
        raise Refusal("the pads leave no output")
    return out_height, out_width


def _pads(case: Case, defects: Defects) -> tuple[int, int]:
    """Return the pads that the lowering uses, which the two pad defects can change."""
    pad_h, pad_w = case.params["pad_h"], case.params["pad_w"]
    kernel, stride = case.inputs["weight"].shape[2], case.params["stride_h"]
    if pad_h != pad_w and "deconv-pad-h-ignored" in defects:
        pad_h = pad_w
    if pad_w >= kernel and "deconv-pad-too-large" in defects:
        # This is the pad at which nothing is padded, cropped or omitted.
        pad_w = kernel - stride
        if pad_h >= kernel:
            pad_h = kernel - stride
    return pad_h, pad_w


def _row_phases(whole: Convolution, stride: int) -> list[Convolution]:
    count, kernel, _, channels = whole.filters.shape
    taps = kernel // stride
    by_phase = whole.filters.reshape(count, taps, stride, taps, stride, channels)
    # [row phase, column phase from the last, filter, row, column, channel]
    by_phase = by_phase.transpose(2, 4, 0, 1, 3, 5)[:, ::-1]
    bias, scale = np.tile(whole.bias, stride), np.tile(whole.scale, stride)
    return [
        whole._replace(filters=phase.reshape(-1, taps, taps, channels), bias=bias, scale=scale)
        for phase in by_phase
    ]


def _trimmed(pixels: Array, rows: int, columns: int) -> Array:
    height, width, _ = pixels.shape
    return pixels[rows : height - rows, columns : width - columns]


def _merged_pair(results: list[Tensor], defects: Defects) -> Array:
    largest = results[np.argmax([result.pair[0] for result in results])].pair
    last = results[-1].pair
    if last[0] != largest[0] and "deconv-scale-last-wins" in defects:
        return last
    return largest
