"""Drives the convolutions and pools, in tiles where a case does not fit in local memory."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from kfuzz.core.case import Array, Case, Params, Tensors
from kfuzz.core.errors import Refusal
from kfuzz.devices.cv18xx import rules
from kfuzz.devices.cv18xx.chips import LANE_BYTES
from kfuzz.devices.cv18xx.commands import Axis, Compute, Unit
from kfuzz.devices.cv18xx.layouts import channel_records, convolution_weight, planes
from kfuzz.devices.cv18xx.tensors import BF16, Global, Local, Quad
from kfuzz.devices.cv18xx.tiling import Piece, pieces, runs, tile_sizes
from kfuzz.devices.cv18xx.tpu import Tpu

UNITS = {
    "cv18xx.depthwise": Unit.DEPTHWISE,
    "cv18xx.depthwise_per_channel": Unit.DEPTHWISE,
    "cv18xx.conv": Unit.CONVOLUTION,
    "cv18xx.conv_per_channel": Unit.CONVOLUTION,
    "cv18xx.avg_pool": Unit.AVERAGE,
    "cv18xx.max_pool": Unit.MAX,
    "cv18xx.min_pool": Unit.MIN,
}


def run(case: Case, tpu: Tpu) -> Array:
    job = _Job(case, tpu)
    (batch, channels, _, _), (_, _, height, width) = job.out_shape, job.x.shape
    tile: Sequence[int] = job.out_shape
    if job.lane_bytes(*tile) > LANE_BYTES:
        job.check_whole()
        tile = tile_sizes(tile, (1, tpu.lanes, 1, 1), job.lane_bytes)
    y = tpu.output("y", job.out_shape, job.out_dtype)
    places = product(
        runs(batch, tile[0]),
        pieces(job.rows, height, tile[2]),
        pieces(job.columns, width, tile[3]),
    )
    for own_channels, (images, rows, columns) in product(runs(channels, tile[1]), places):
        job.queue_tile(y, images, own_channels, rows, columns)
    tpu.submit()
    return tpu.read(y)


class _Job:
    """A case whose inputs are in global memory."""

    def __init__(self, case: Case, tpu: Tpu) -> None:
        self.tpu, self.params, self.unit = tpu, case.params, UNITS[case.kernel]
        self.is_dense = self.unit is Unit.CONVOLUTION  # each output reads every input channel
        self.rows, self.columns = window_of(case)
        n, c, h, w = case.inputs["x"].shape
        out_h, out_w = self.rows.outputs(h), self.columns.outputs(w)
        if out_h < 1 or out_w < 1:
            raise Refusal("the kernel is larger than the padded image")
        self.x = tpu.input("x", case.inputs["x"])
        self.operands = place_operands(tpu, self.unit, case.inputs)
        self.out_shape = (n, len(case.inputs["weight"]) if self.is_dense else c, out_h, out_w)
        self.out_dtype = output_dtype(case)

    def lane_bytes(self, batch: int, channels: int, out_h: int, out_w: int) -> int:
        """Return the local memory that the largest tile takes, if tiles have this many outputs."""
        _, in_channels, height, width = self.x.shape
        rows, columns = pieces(self.rows, height, out_h), pieces(self.columns, width, out_w)
        inputs = (max(len(piece.inputs) for piece in each) for each in (rows, columns))
        outputs = (max(piece.computed for piece in each) for each in (rows, columns))
        size = self.tpu.local_bytes
        total = size((batch, in_channels if self.is_dense else channels, *inputs), self.x.dtype)
        total += size((batch, channels, *outputs), self.out_dtype)
        for name, operand in self.operands.items():
            shape = (operand.shape[0], channels, *operand.shape[2:])
            total += size(shape, operand.dtype, align=_is_aligned(name, self.unit))
        return total

    def check_whole(self) -> None:
        """Refuse a case that would be illegal as one command, since its tiles might not be."""

        def described(name: str, tensor: Global) -> Local:
            align = _is_aligned(name, self.unit)
            return self.tpu.allocate(tensor.shape, tensor.dtype, align=align, at=0)

        operands = {name: described(name, tensor) for name, tensor in self.operands.items()}
        y, x = self.tpu.allocate(self.out_shape, self.out_dtype, at=0), described("x", self.x)
        whole = command_of(self.unit, self.params, y, x, self.rows, self.columns, operands)
        for violation in rules.violations(whole, self.tpu.chip):
            raise Refusal(f"{self.unit.value}: {violation}")

    def queue_tile(
        self, output: Global, images: range, channels: range, rows: Piece, columns: Piece
    ) -> None:
        tpu, in_channels = self.tpu, None if self.is_dense else channels
        source = self.x.part(n=images, c=in_channels, h=rows.inputs, w=columns.inputs)
        shape: Quad = (len(images), len(channels), rows.computed, columns.computed)
        tpu.free_local()
        x, y = tpu.allocate(source.shape, source.dtype), tpu.allocate(shape, output.dtype)
        tpu.load(source, x)
        own = {name: operand.part(c=channels) for name, operand in self.operands.items()}
        operands = load_operands(tpu, self.unit, own)
        tpu.queue(command_of(self.unit, self.params, y, x, rows.axis, columns.axis, operands))
        destination = output.part(n=images, c=channels, h=rows.outputs, w=columns.outputs)
        tpu.store(y.part(h=rows.kept, w=columns.kept), destination)


def window_of(case: Case) -> tuple[Axis, Axis]:
    params, weight = case.params, case.inputs.get("weight")
    kh, kw = (params["kernel_h"], params["kernel_w"]) if weight is None else weight.shape[2:]
    return (
        _axis(params, kh, "h", "pad_top", "pad_bottom"),
        _axis(params, kw, "w", "pad_left", "pad_right"),
    )


def _axis(params: Params, kernel: int, letter: str, before: str, after: str) -> Axis:
    return Axis(
        kernel=kernel,
        stride=params[f"stride_{letter}"],
        pad_before=params.get(before, 0),
        pad_after=params.get(after, 0),
        dilation=params.get(f"dilation_{letter}", 1),
        ins=params.get(f"ins_{letter}", 0),
        ins_last=params.get(f"ins_last_{letter}", 0),
    )


def output_dtype(case: Case) -> np.dtype[np.generic]:
    dtype = case.inputs["x"].dtype
    return dtype if dtype == BF16.dtype else np.dtype(case.params.get("out_dtype", dtype))


def place_operands(tpu: Tpu, unit: Unit, inputs: Tensors) -> dict[str, Global]:
    """Put each input but x in global memory, laid out with the output channels along c."""
    weight, bias, arrays = inputs.get("weight"), inputs.get("bias"), {}
    if weight is not None:
        arrays["weight"] = convolution_weight(weight) if unit is Unit.CONVOLUTION else weight
    if "multiplier" in inputs:
        arrays["records"] = channel_records(inputs["multiplier"], inputs["rshift"], bias)
    elif bias is not None:
        arrays["bias"] = planes(bias)[..., None, None]
    return {name: tpu.input(name, array) for name, array in arrays.items()}


def load_operands(tpu: Tpu, unit: Unit, operands: Mapping[str, Global]) -> dict[str, Local]:
    loaded = {}
    for name, source in operands.items():
        loaded[name] = tpu.allocate(source.shape, source.dtype, align=_is_aligned(name, unit))
        tpu.load(source, loaded[name])
    return loaded


def _is_aligned(name: str, unit: Unit) -> bool:
    return name == "x" or (name == "weight" and unit is Unit.DEPTHWISE)


def command_of(
    unit: Unit,
    params: Params,
    y: Local,
    x: Local,
    rows: Axis,
    columns: Axis,
    operands: Mapping[str, Local],
) -> Compute:
    constant = "avg_const" if unit is Unit.AVERAGE else "weight_const"
    is_bf16 = x.format is BF16
    return Compute(
        unit,
        y,
        x,
        rows,
        columns,
        fill=params.get("ins_fp" if is_bf16 else "ins_val", 0),
        weight=operands.get("weight"),
        constant=params.get(f"{constant}_fp" if is_bf16 else constant, 0),
        constant_signed=params.get("weight_const_signed", False),
        bias=operands.get("bias"),
        rshift=0 if is_bf16 else params.get("rshift", 0),
        relu=params.get("relu", False),
        records=operands.get("records"),
    )
