"""Drives a depthwise convolution on bands of rows, with one band in each lane."""

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.limits import FITS_IN_MEMORY
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.cv18xx import window_driver
from kfuzz.devices.cv18xx.chips import MAX_EXTENT
from kfuzz.devices.cv18xx.commands import Unit
from kfuzz.devices.cv18xx.packing import Image, Packing, Plan
from kfuzz.devices.cv18xx.rules import BrokenRule
from kfuzz.devices.cv18xx.tensors import POISON, Global, Local, format_of
from kfuzz.devices.cv18xx.tpu import Tpu

PACKINGS = {"cv18xx.depthwise_same": Packing.same, "cv18xx.depthwise_same_pad": Packing.same_pad}


def run(case: Case, tpu: Tpu, defects: Defects, trace: Trace | None) -> Array:
    x, has_bias = case.inputs["x"], "bias" in case.inputs
    _, c, h, w = x.shape
    rows, columns = window_driver.window_of(case)
    eu_align = bool(case.params["eu_align"])
    image = Image(format_of(x.dtype), c, h, w, rows, columns, has_bias, eu_align)
    packing = Packing(image, tpu.lanes, defects)
    plan = PACKINGS[case.kernel](packing)
    if trace is not None:
        trace["plan"] = {name: list(value) for name, value in plan._asdict().items()}
    # Once the packing has reported success, its caller can no longer refuse the case. So an invalid
    # plan is a fault even on a fixed device. This lets a run find each defect of the packing while
    # the device's defects are switched off.
    try:
        packed = _queue_plan(case, tpu, image, plan, defects)
        result = _valid_rows(packed, image)
        if case.params["unpack"] == "reload" and 0 not in result.shape:
            result = _reloaded(tpu, result)
        tpu.submit()
    except BrokenRule as broken:
        if broken.site == FITS_IN_MEMORY:
            reason = f"the packing's plan cannot run: it {broken.reason}"
            raise Fault(reason, "crash", "allocator") from None
        if packing.plan_is_invalid and broken.as_shipped:
            raise broken.as_shipped from None
        raise
    if trace is not None:
        trace["packed_y"] = tpu.read(packed)
    return tpu.read(result)


def _queue_plan(case: Case, tpu: Tpu, image: Image, plan: Plan, defects: Defects) -> Global:
    """Queue the commands of a plan, and return its output, garbage rows included."""
    x = tpu.allocate(plan.load_shape, image.format.dtype)._replace(stride=plan.load_stride)
    y = tpu.allocate(plan.output_shape, window_driver.output_dtype(case))
    _load_bands(tpu, _place_image(case, tpu, image, defects), plan, x)
    # Each band needs its own copy of its channel's weight and bias.
    bands = plan.load_shape[1] // image.channels
    repeated = {"weight": case.inputs["weight"].repeat(bands, axis=1)}
    if image.has_bias:
        repeated["bias"] = case.inputs["bias"].repeat(bands)
    unit = Unit.DEPTHWISE
    operands = window_driver.place_operands(tpu, unit, repeated)
    loaded = window_driver.load_operands(tpu, unit, operands)
    tpu.queue(window_driver.command_of(unit, case.params, y, x, image.rows, image.columns, loaded))
    packed = tpu.output("packed y", y.shape, y.dtype)
    tpu.store(y, packed)
    return packed


def _place_image(case: Case, tpu: Tpu, image: Image, defects: Defects) -> Global:
    data = case.inputs["x"].tobytes()
    overread = (image.rows.kernel - image.rows.stride) * image.width * image.format.size
    if case.kernel == "cv18xx.depthwise_same" and overread > 0:
        # The last band reads past the image. With the defect, that memory is not reserved and may
        # hold anything, so the model puts poison there.
        data += bytes([POISON if "packing-overread" in defects else 0]) * overread
    return tpu.input("x", np.frombuffer(data, image.format.dtype))


def _load_bands(tpu: Tpu, image: Global, plan: Plan, x: Local) -> None:
    loads, lanes, rows, width = plan.source_shape
    shape, stride = (1, lanes, rows, width), plan.source_stride
    for i in range(loads):
        tpu.load(image.view(shape, stride, i * stride[0]), x._replace(shape=shape, lane=i * lanes))


def _valid_rows(packed: Global, image: Image) -> Global:
    """Leave out the garbage rows. A channel's bands are contiguous, and its garbage comes last."""
    shape = (1, image.channels, max(image.rows.outputs(image.height), 0), packed.shape[3])
    channel_step = packed.shape[1] // image.channels * packed.stride[1]
    return packed.view(shape, (channel_step, channel_step, packed.stride[2]))


def _reloaded(tpu: Tpu, valid: Global) -> Global:
    """Load only the valid rows back into local memory, as the next layer would need them."""
    # Reloading is our own way to unpack, so a lack of room is not a bug in the vendor's plan.
    if valid.shape[2] > MAX_EXTENT:
        raise Refusal(f"cannot reload {valid.shape[2]} rows: the limit is {MAX_EXTENT}")
    tpu.free_local()
    if tpu.local_bytes(valid.shape, valid.dtype, align=False) > tpu.free_bytes:
        raise Refusal("cannot reload the output: a channel of it does not fit in a lane")
    local = tpu.allocate(valid.shape, valid.dtype, align=False)
    result = tpu.output("y", valid.shape, valid.dtype)
    tpu.load(valid, local)
    tpu.store(local, result)
    return result
