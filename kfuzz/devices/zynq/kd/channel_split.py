"""Lowers a one-column convolution with many channels to a sum over runs of channels."""

import math
from itertools import pairwise

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.kd import conv, formats
from kfuzz.devices.zynq.kd.jobs import AddFields
from kfuzz.devices.zynq.kd.layer import Layer
from kfuzz.devices.zynq.kd.program import Job, Program, Tensor, check_job_count
from kfuzz.devices.zynq.memory import up

MAX_CHANNELS = 2047
_SPARE_FLOATS = 4  # the driver leaves 16 zero bytes after each tensor


def applies(image: Image) -> bool:
    return image.channels > MAX_CHANNELS and image.width == 1


def lower(program: Program, layer: Layer, x: Tensor, out: Tensor) -> None:
    defects = program.defects
    if layer.groups > 1:
        raise Refusal("the channel split takes only one group")
    if (layer.scale != 1).any() and "cs-scale" in defects:
        layer = layer._replace(scale=np.ones_like(layer.scale))
    relu_in_jobs, relu_at_end = False, layer.relu
    if layer.relu and "cs-relu" in defects:
        relu_in_jobs, relu_at_end = True, False

    runs = _runs(x.image.channels, defects)
    partials = []
    for run in runs:
        run_layer = layer._replace(weight=_weights(layer, run, defects), relu=relu_in_jobs)
        partials.append(_lower_run(program, run_layer, _image(program, x, run), run, len(runs)))
    if len(partials) > 2 and "cs-add-two" in defects:
        del partials[2:]

    total = partials[0]
    for partial in partials[1:-1]:
        total = _add(program, total, partial, _partial(program, layer), relu=False)
    _add(program, total, partials[-1], out, relu=relu_at_end)


def _runs(channels: int, defects: Defects) -> list[range]:
    count = math.ceil(channels / MAX_CHANNELS)
    if channels % count and "cs-remainder" in defects:
        channels -= channels % count
    boundaries = [i * channels // count for i in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def _weights(layer: Layer, run: range, defects: Defects) -> Array:
    weight = layer.weight
    filters, channels, kernel_h, kernel_w = weight.shape
    if kernel_h * kernel_w > 1 and "cs-kernel" in defects:
        weight = weight.ravel()[: filters * channels].reshape(filters, channels, 1, 1)
    return weight[:, run.start : run.stop]


def _image(program: Program, x: Tensor, run: range) -> Tensor:
    """Return one run of the input's channels as an image.

    An image of one row is read in place. A taller one is copied, since a job cannot skip channels.
    """
    whole = x.image
    if whole.height == 1 or "cs-rows" in program.defects:
        address = whole.address + 2 * run.start
        return Tensor(program.device.image(address, whole.height, 1, len(run)), x.pair)
    return Tensor(program.copy(program.input_pixels(whole)[:, :, run.start : run.stop]), x.pair)


def _lower_run(program: Program, layer: Layer, x: Tensor, run: range, runs: int) -> Tensor:
    """Queue the jobs of one run of channels, and return its partial sum.

    `layer` has that run's weights, and the whole bias.
    """
    defects, board = program.defects, program.board
    if layer.filters != len(run) and "cs-index" in defects:
        layer = _with_scales_copied_per_channel(layer, len(run))

    capacity = board.capacity(layer.depth)
    if up(layer.filters, board.block) > capacity and "cs-capacity" in defects:
        capacity = layer.filters
    if capacity == 0:
        raise Refusal(conv.FILTER_TOO_LONG)
    parts = conv.split_filters(layer, capacity)
    check_job_count(runs * len(parts))

    partial = _partial(program, layer)
    results = conv.results_for(program, parts, partial)
    for part, result in zip(parts, results, strict=True):
        quantised = formats.quantise(part.weight, defects)
        scale = part.scale * quantised.ratios
        # The first run takes all of the bias: equal shares would each lose bits in float16.
        bias = part.bias if run.start == 0 else np.zeros_like(scale)
        table = formats.scale_bias(scale, bias)
        if "cs-format" in defects:
            table = formats.float32_scale_bias(scale, part.bias / np.float32(runs))
        conv.submit(program, part, quantised, table, x, result)
    if len(results) > 1:
        program.join(results, partial)
    return partial


def _with_scales_copied_per_channel(layer: Layer, channels: int) -> Layer:
    """Model `cs-index`: one scale and bias is copied per channel, but one is read per filter."""
    if not channels <= layer.filters <= channels + _SPARE_FLOATS:
        reason = f"{channels} scales are copied for {layer.filters} filters"
        raise Fault(reason, "out-of-bounds", "scales of a channel split")
    scale, bias = layer.scale.copy(), layer.bias.copy()
    scale[channels:] = bias[channels:] = 0
    return layer._replace(scale=scale, bias=bias)


def _partial(program: Program, layer: Layer) -> Tensor:
    return program.result(layer.out_h, layer.out_w, layer.filters, "partial sum")


def _add(program: Program, first: Tensor, second: Tensor, out: Tensor, *, relu: bool) -> Tensor:
    fields = AddFields(out.image.channels, out.image.height, out.image.width, int(relu))
    buffers = {"image": first.image.address, "addend": second.image.address}
    program.submit(Job(fields, buffers, out))
    return out
