"""The KD host driver, which chooses a lowering for a case and queues its jobs."""

import numpy as np

from kfuzz.core.case import Case
from kfuzz.devices.zynq.kd import channel_split, conv, dwconv, formats
from kfuzz.devices.zynq.kd.jobs import ScaleFields
from kfuzz.devices.zynq.kd.layer import Layer
from kfuzz.devices.zynq.kd.program import Job, Program, Tensor


def lower(program: Program, case: Case) -> Tensor:
    x = program.load(case.inputs["x"])
    if case.kernel == "zynq.scale":
        return _lower_scale(program, case, x)
    layer = Layer.of(case, program.defects)
    out = program.result(layer.out_h, layer.out_w, layer.filters)
    if case.kernel == "zynq.dwconv":
        dwconv.lower(program, layer, x, out, split=case.params["split"])
    elif case.kernel == "zynq.conv" and channel_split.applies(x.image):
        channel_split.lower(program, conv.with_one_dilation(layer, program.defects), x, out)
    else:
        conv.lower(program, conv.with_one_dilation(layer, program.defects), x, out)
    return out


def _lower_scale(program: Program, case: Case, x: Tensor) -> Tensor:
    image, scale = x.image, case.inputs["scale"]
    bias = case.inputs.get("bias", np.zeros_like(scale))
    factors = formats.tile(scale)
    fields = ScaleFields(image.row_pitch, len(factors), image.channels, image.height, image.width)
    buffers = {
        "image": image.address,
        "image_scale": x.pair,
        "scale": program.constant("scale", factors),
        "bias": program.constant("bias", formats.tile(bias)),
    }
    out = program.result(image.height, image.width, image.channels)
    program.submit(Job(fields, buffers, out))
    return out
