"""The host driver, which turns a case into commands and bytes for the model or the simulator."""

import numpy as np

from kfuzz.core.case import Array, Case, Params
from kfuzz.core.errors import Fault, Refusal, unknown
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.cv18xx.chips import MAX_EXTENT
from kfuzz.devices.cv18xx.commands import (
    BF16,
    FORMATS,
    INT8,
    POISON,
    UINT8,
    Axis,
    Backend,
    Compute,
    Format,
    Global,
    Load,
    Local,
    Rejected,
    Unit,
    trace_fields,
)
from kfuzz.devices.cv18xx.packing import Image, Packing, Plan
from kfuzz.devices.cv18xx.program import LocalMemoryFull, Program

_UNITS = {
    "cv18xx.depthwise": Unit.DEPTHWISE,
    "cv18xx.avg_pool": Unit.AVERAGE,
    "cv18xx.max_pool": Unit.MAX,
}
_PACKINGS = {"cv18xx.depthwise_same": Packing.same, "cv18xx.depthwise_same_pad": Packing.same_pad}
KERNELS = (*_UNITS, *_PACKINGS)


def run(case: Case, backend: Backend, lanes: int, defects: Defects, trace: Trace | None) -> Array:
    if case.kernel not in KERNELS:
        raise unknown("CV18xx kernel", case.kernel, KERNELS)
    call = _Call(case, backend, lanes, defects, trace)
    if case.kernel in _UNITS:
        return call.run_unpacked()
    return call.run_packed()


class _Call:
    def __init__(
        self, case: Case, backend: Backend, lanes: int, defects: Defects, trace: Trace | None
    ) -> None:
        self.kernel, self.params = case.kernel, case.params
        self.backend, self.defects, self.trace = backend, defects, trace
        self.program = Program(lanes)
        self.x = case.inputs["x"]
        self.weight, self.bias = case.inputs.get("weight"), case.inputs.get("bias")
        self.format = FORMATS[self.x.dtype]
        if self.weight is None:
            kh, kw = self.params["kernel_h"], self.params["kernel_w"]
        else:
            kh, kw = self.weight.shape[2:]
        self.rows = _axis(self.params, kh, "h", "pad_top", "pad_bottom")
        self.columns = _axis(self.params, kw, "w", "pad_left", "pad_right")

    def run_unpacked(self) -> Array:
        """Run the kernel as one command, with each tensor loaded into local memory unchanged."""
        program = self.program
        n, c, h, w = self.x.shape
        out_h, out_w = self.rows.outputs(h), self.columns.outputs(w)
        if out_h < 1 or out_w < 1:
            raise Refusal("the kernel is larger than the padded image")
        x = program.allocate((n, c, h, w), self.format)
        y = program.allocate((n, c, out_h, out_w), self._output_format())
        program.load(self.x, x)
        self._compute(_UNITS[self.kernel], x, y, copies=1)
        result = program.store(y)
        self._submit()
        return program.read(result)

    def run_packed(self) -> Array:
        """Run a depthwise convolution on bands of rows, with one band in each lane."""
        _, c, h, w = self.x.shape
        has_bias, eu_align = self.bias is not None, bool(self.params["eu_align"])
        image = Image(self.format, c, h, w, self.rows, self.columns, has_bias, eu_align)
        packing = Packing(image, self.program.lanes, self.defects)
        plan = _PACKINGS[self.kernel](packing)
        if self.trace is not None:
            self.trace["plan"] = {name: list(value) for name, value in plan._asdict().items()}
        # Once the packing has reported success, its caller can no longer refuse the case. So an
        # invalid plan is a fault even on a fixed device. This lets a run find each defect of the
        # packing while the device's defects are switched off.
        try:
            return self._run_plan(plan)
        except LocalMemoryFull as full:
            raise Fault(f"the packing's plan cannot run: {full}", "crash", "allocator") from None
        except Rejected as rejected:
            if packing.plan_is_invalid and rejected.fault:
                raise rejected.fault from None
            raise

    def _run_plan(self, plan: Plan) -> Array:
        program = self.program
        _, channels, height, _ = self.x.shape
        bands = plan.load_shape[1] // channels
        x = program.allocate(plan.load_shape, self.format)._replace(stride=plan.load_stride)
        y = program.allocate(plan.output_shape, self._output_format())
        self._load_bands(plan, x)
        self._compute(Unit.DEPTHWISE, x, y, copies=bands)
        packed = program.store(y)

        # A channel's bands are now contiguous, and its garbage rows come last.
        shape = (1, channels, max(self.rows.outputs(height), 0), plan.output_shape[3])
        channel_step = bands * packed.stride[1]
        result = packed._replace(shape=shape, stride=(channel_step, channel_step, packed.stride[2]))
        if self.params["unpack"] == "reload" and 0 not in shape:
            result = self._reload(result)

        self._submit()
        if self.trace is not None:
            self.trace["packed_y"] = program.read(packed)
        return program.read(result)

    def _submit(self) -> None:
        if self.trace is not None:
            self.trace["commands"] = [trace_fields(command) for command in self.program.commands]
        self.backend.submit(self.program.commands, self.program.memory)

    def _load_bands(self, plan: Plan, x: Local) -> None:
        data = self.x.tobytes()
        overread = (self.rows.kernel - self.rows.stride) * plan.source_stride[2]
        if self.kernel == "cv18xx.depthwise_same" and overread > 0:
            # The last band reads past the image. With the defect, that memory is not reserved and
            # may hold anything, so the model puts poison there.
            byte_after_image = POISON if "packing-overread" in self.defects else 0
            data += bytes([byte_after_image]) * overread
        address = self.program.place(data)
        loads, lanes, rows, width = plan.source_shape
        shape = (1, lanes, rows, width)
        for i in range(loads):
            source = Global(
                address + i * plan.source_stride[0], x.format, shape, plan.source_stride
            )
            self.program.commands.append(Load(source, x._replace(shape=shape, lane=i * lanes)))

    def _reload(self, valid: Global) -> Global:
        """Load only the valid rows back into local memory, as the next layer would need them."""
        program = self.program
        if valid.shape[2] > MAX_EXTENT:
            raise Refusal(f"cannot reload {valid.shape[2]} rows: the limit is {MAX_EXTENT}")
        program.free_local()
        try:
            local = program.allocate(valid.shape, valid.format, align=False)
        except LocalMemoryFull as full:
            # Reloading is our own way to unpack, so this is not a bug in the vendor's plan.
            raise Refusal(f"cannot reload the output: {full}") from None
        program.commands.append(Load(valid, local))
        return program.store(local)

    def _compute(self, unit: Unit, x: Local, y: Local, copies: int) -> None:
        """Load the weight and bias, repeating each channel `copies` times, then queue the unit."""
        program, params = self.program, self.params
        bf16 = self.format is BF16
        channels = x.shape[1]
        format = BF16 if bf16 else INT8
        weight = bias = None
        if self.weight is not None:
            weight = program.allocate((1, channels, self.rows.kernel, self.columns.kernel), format)
            program.load(self.weight.repeat(copies, axis=1), weight)
        if self.bias is not None:
            bias = program.allocate((2, channels, 1, 1), format, align=False)
            program.load(_bias_planes(self.bias.repeat(copies), bf16), bias)
        constant_name = "avg_const" if unit is Unit.AVERAGE else "weight_const"
        if bf16:
            fill = params["ins_fp"]
            constant = params.get(f"{constant_name}_fp", 0)
            rshift = 0
        else:
            fill = params["ins_val"]
            constant = params.get(constant_name, 0)
            rshift = params.get("rshift", 0)
        command = Compute(
            unit,
            y,
            x,
            self.rows,
            self.columns,
            fill=fill,
            weight=weight,
            constant=constant,
            constant_signed=params.get("weight_const_signed", False),
            bias=bias,
            rshift=rshift,
            relu=params.get("relu", False),
        )
        program.commands.append(command)

    def _output_format(self) -> Format:
        if self.format is BF16 or "out_dtype" not in self.params:
            return self.format
        return UINT8 if self.params["out_dtype"] == "uint8" else INT8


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


def _bias_planes(bias: Array, bf16: bool) -> Array:
    """Split each bias into two halves, and return them as two rows.

    The low half comes first for int16, and the high half comes first for float32.
    """
    if bf16:
        low_then_high = bias.view(np.uint16).reshape(-1, 2).T
        return low_then_high[::-1]
    return bias.view(np.uint8).reshape(-1, 2).T
