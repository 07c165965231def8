"""The V1 device: a register file, and four PEs that read only the registers and memory."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.arguments import JobForm
from kfuzz.devices.zynq.device import Device
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import Memory, up
from kfuzz.devices.zynq.mobile import v1_layout as layout
from kfuzz.devices.zynq.mobile import v1_registers as registers
from kfuzz.devices.zynq.mobile.v1_link import Link
from kfuzz.devices.zynq.mobile.v1_registers import PES, bits_pair, halves, pair_bits
from kfuzz.devices.zynq.pes import WindowAxis, window_axis

# One PE's register values when its command is written: fields by name, and addresses by buffer.
Latched: TypeAlias = dict[str, int]

_STARTED_BY = {pe.fields[pe.command]: name for name, pe in PES.items()}
_FORMS = {name: JobForm(tuple(pe.fields), tuple(pe.addresses)) for name, pe in PES.items()}


class V1Device(Device):
    """V1's accelerator, with the PEs conv, pool, ew and bypass. A job's fields are registers."""

    _forms, _field_bits = _FORMS, 64

    def __init__(self, *, checks: bool = True) -> None:
        super().__init__(checks=checks)
        self._registers = Registers(self._memory)
        self._link = Link(self._registers)

    def lose_interrupt(self) -> None:
        """Make the next job finish without its interrupt, so that the host times out."""
        self._registers.loses_interrupt = True

    def result_pair(self) -> Array:
        """Return the scale pair of the latest result, which is there even after a timeout."""
        return self._link.result_pair()

    def _compute(self, pe: str, job: Mapping[str, Any]) -> Array:
        if not self._link.call(pe, job, job):
            raise Fault(f"the {pe} PE did not signal the end of a job", "timeout", pe)
        return self.result_pair()


class Registers:
    """The register file. Writing a PE's command register runs its job."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.loses_interrupt = False
        self._registers: dict[int, int] = {}

    def read(self, offset: int) -> int:
        value = self._registers.get(offset, 0)
        if offset == registers.INTERRUPT:
            # Assumed: the host never writes this register, so reading it must be what clears it.
            self._registers[offset] = 0
        return value

    def write(self, offset: int, value: int) -> None:
        self._registers[offset] = value
        if offset in _STARTED_BY:
            self._run(_STARTED_BY[offset])

    def _run(self, name: str) -> None:
        pe, file = PES[name], self._registers
        latched = {key: file.get(offset, 0) for key, offset in (pe.fields | pe.addresses).items()}
        pair = _DECODERS[name](self._memory, latched)
        file[registers.SCALE_PARAMETER] = pair_bits(pair[::-1])
        if not self.loses_interrupt:
            file[registers.INTERRUPT] = file.get(registers.INTERRUPT, 0) | pe.interrupt
        self.loses_interrupt = False


def _image(address: int, plane: int, channels: int, row_pitch: int) -> Image:
    height, width = halves(plane)
    return Image(address, height, width, channels, row_pitch, channels)


def _window_axes(kernel: int, stride: int, pad: int) -> tuple[WindowAxis, WindowAxis]:
    rows, columns = map(window_axis, halves(kernel), halves(stride), halves(pad))
    return rows, columns


def _check_conv_limits(job: Latched) -> None:
    words = job["conv_image_block_len"] * halves(job["conv_filter_pixel"])[0]
    if words > layout.BUFFER_WORDS:
        reason = f"a block needs {words} words, but the line buffer has {layout.BUFFER_WORDS}"
        raise Fault(reason, "invalid-job", "line buffer")
    count, limit = job["conv_filter_number"], layout.capacity(job["conv_filter_amount_all"])
    if count > limit:
        reason = f"a job has {count} filters, but the filter capacity is {limit}"
        raise Fault(reason, "invalid-job", "filter capacity")
    # The first advance is the usual one minus the pad, so it is larger only if it has wrapped.
    usual_advance = job["conv_image_amount_per_row_mul_win"]
    _check_not_wrapped(job, "conv_image_amount_per_row_mul_win_f", usual_advance)
    _check_not_wrapped(job, "conv_prog_full_cnt", layout.BUFFER_WORDS)


def _check_not_wrapped(job: Latched, name: str, limit: int) -> None:
    if job[name] > limit:
        raise Fault(f"{name} has wrapped to {job[name]:#x}", "invalid-job", name)


def _check_conv_sizes(job: Latched) -> None:
    """Check the registers that repeat what others say. The PE would hang if they disagreed."""
    groups, channels = job["conv_group_number"], job["conv_channel_number"]
    pes.check_groups(groups, channels, job["conv_filter_number"])
    group_filters = job["conv_filter_number"] // groups
    kernel_h, kernel_w = halves(job["conv_filter_pixel"])
    length = max(kernel_h * kernel_w * channels // groups, 1)
    derived = {
        "conv_filter_per_group": group_filters,
        "conv_channel_per_group": channels // groups,
        "conv_filter_amount_all": up(length, layout.WORD),
        "conv_fpga_bias_scale_len": up(group_filters, layout.BIAS_BLOCK) * groups // 4,
    }
    for name, value in derived.items():
        if job[name] != value:
            reason = f"{name} is {job[name]}, but the job's other registers make it {value}"
            raise Fault(reason, "invalid-job", name)


def _conv(memory: Memory, job: Latched) -> Array:
    _check_conv_sizes(job)
    _check_conv_limits(job)
    rows, columns = _window_axes(
        job["conv_filter_pixel"], job["conv_step_pixel"], job["conv_pad_pixel"]
    )
    count, groups = job["conv_filter_number"], job["conv_group_number"]
    group_filters, length = job["conv_filter_per_group"], job["conv_filter_amount_all"]

    room = groups * up(group_filters, layout.FILTER_BLOCK)
    buffer = memory.fetch(job["filter"], np.int8, room * length)
    slots = layout.filter_slots(groups, group_filters)
    weights = buffer.reshape(room // 2, -1, 2, layout.WORD)[slots // 2, :, slots % 2]
    used = rows.kernel * columns.kernel * job["conv_channel_per_group"]
    filters = weights.reshape(count, length)[:, :used]

    # The length counts runs of four biases with their four scales.
    bias_scale = memory.fetch(job["bias_scale"], np.float32, 8 * job["conv_fpga_bias_scale_len"])
    places = layout.bias_places(groups, group_filters)
    use_bias = job["conv_cmd"] & registers.USE_BIAS

    channels, pitch = job["conv_channel_number"], job["conv_image_amount_per_row"]
    return pes.conv(
        memory,
        _image(job["image"], job["conv_image_pixel"], channels, pitch),
        _image(job["result"], job["conv_result_pixel"], count, job["conv_result_amount_per_row"]),
        rows,
        columns,
        filters=filters.reshape(count, rows.kernel, columns.kernel, -1),
        groups=groups,
        image_pair=bits_pair(job["conv_image_scale"]),
        filter_pair=bits_pair(job["conv_filter_scale"]),
        scale=bias_scale[places + 4],
        bias=bias_scale[places] if use_bias else np.zeros(count),
        relu=bool(job["conv_cmd"] & registers.RELU),
    )


def _pool(memory: Memory, job: Latched) -> Array:
    channels, mode = job["pooling_channel_number"], job["pooling_mode_reciprocal"]
    pitch, out_pitch = job["pooling_image_amount_per_row"], job["pooling_result_amount_align_32"]
    reciprocal = pes.float16_of(mode)
    return pes.pool(
        memory,
        _image(job["image"], job["pooling_image_pixel"], channels, pitch),
        _image(job["result"], job["pooling_result_pixel"], channels, out_pitch),
        *_window_axes(
            job["pooling_window_size"], job["pooling_step_pixel"], job["pooling_pad_pixel"]
        ),
        reciprocal=reciprocal if mode & registers.AVERAGE else None,
    )


def _ew(memory: Memory, job: Latched) -> Array:
    plane, channels = halves(job["ew_image_pixel"])
    height, width, pitch = plane & 0xFFFF, plane >> 16, job["ew_image_amount_per_row"]
    first, second, out = (
        Image(job[buffer], height, width, channels, pitch, channels)
        for buffer in ("image0", "image1", "result")
    )
    c1, c0 = halves(job["ew_coefficient"])
    coefficients = pes.float16_of(c0, c1)
    relu = bool(job["ew_cmd"] & registers.RELU)
    return pes.element_wise(memory, (first, second), out, coefficients=coefficients, relu=relu)


def _bypass(memory: Memory, job: Latched) -> Array:
    def row(buffer: str, float32_flag: int) -> Image:
        length = job["convert_length"]
        dtype = np.float32 if job["convert_cmd"] & float32_flag else np.float16
        return Image(job[buffer], 1, length, 1, length, 1, dtype)

    source, out = row("image", registers.FROM_FLOAT32), row("result", registers.TO_FLOAT32)
    return pes.bypass(memory, source, out)


_DECODERS: dict[str, Callable[[Memory, Latched], Array]] = {
    "conv": _conv,
    "pool": _pool,
    "ew": _ew,
    "bypass": _bypass,
}
