"""Models how the vendor's kernel library checks a command and packs it into registers."""

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16
from kfuzz.devices.cv18xx.chips import ALIGNMENT, MAX_COUNT, MAX_EXTENT, MAX_PAD, MAX_RSHIFT, Chip
from kfuzz.devices.cv18xx.commands import BF16, INT8, UINT8, Axis, Compute, Rejected, Unit


class Library(NamedTuple):
    """How one chip's kernel library differs from the others."""

    checks_window: bool  # whether it checks strides, insertions and pads (but not a max pool's)
    drops: bool  # whether a command that fails a check is dropped; if not, the library aborts
    stride_bits: int
    rshift_bits: int


LIBRARIES = {
    "cv183x": Library(checks_window=False, drops=False, stride_bits=4, rshift_bits=5),
    "cv182x": Library(checks_window=True, drops=False, stride_bits=5, rshift_bits=6),
    "cv181x": Library(checks_window=True, drops=True, stride_bits=5, rshift_bits=6),
    "cv180x": Library(checks_window=True, drops=True, stride_bits=5, rshift_bits=6),
}
_WINDOW_FIELD_BITS = 4  # the width of the fields for pads, insertions and dilation - 1
_KERNEL_BITS = 12


class Violation(NamedTuple):
    """A rule that a command breaks."""

    what: str  # contains no numbers, because it becomes part of a fault's site
    detail: str

    def __str__(self) -> str:
        return f"{self.what} {self.detail}"


def encode(command: Compute, chip: Chip, defects: Defects) -> Compute:
    """Check a command, and return it as the device will see it.

    An illegal command raises `Fault` or is truncated, as in the vendor's library. If the defect
    responsible is fixed, it raises `Refusal` instead.
    """
    library = LIBRARIES[chip.name]
    over_limits = list(_over_limits(command, chip))
    bad_tensors = list(_bad_tensors(command))
    if bad_tensors:
        _reject(command, bad_tensors[0], defects, drop=library.drops)
    for violation in over_limits:
        if library.checks_window and _is_checked(violation, command.unit):
            _reject(command, violation, defects, drop=library.drops)

    encoded = _with_derived_fields(command)
    if over_limits:
        encoded = _truncated(encoded, library)
    # No library checks for these, so they fail an assertion only when the command runs.
    unsupported = list(_unsupported(encoded, chip))
    if unsupported:
        _reject(command, unsupported[0], defects, drop=False)
    if over_limits and "silent-truncation" not in defects:
        raise Refusal(f"{command.unit.value}: {over_limits[0]}")
    return encoded


def _reject(command: Compute, violation: Violation, defects: Defects, *, drop: bool) -> NoReturn:
    unit = command.unit.value
    if drop:
        fault = Fault(f"the {unit} command was dropped: {violation}", "dropped", unit)
        defect = "illegal-dropped"
    else:
        fault = Fault(
            f"the {unit} command aborted: {violation}", "crash", f"{unit}: {violation.what}"
        )
        defect = "illegal-aborts"
    if defect in defects:
        raise fault
    raise Rejected(f"{unit}: {violation}", fault)


def _bad_tensors(command: Compute) -> Iterator[Violation]:
    for name, tensor in (("input", command.x), ("weight", command.weight), ("output", command.y)):
        if tensor is not None:
            n, c, h, w = tensor.shape
            if 0 in tensor.shape or max(n, c) > MAX_COUNT or max(h, w) > MAX_EXTENT:
                bounds = f"n and c from 1 to {MAX_COUNT}, h and w from 1 to {MAX_EXTENT}"
                yield Violation(f"{name} shape", f"{tensor.shape} must have {bounds}")
    if command.x.stride[1] % ALIGNMENT:
        yield Violation("input stride", f"{command.x.stride[1]} is not a multiple of {ALIGNMENT}")


def _over_limits(command: Compute, chip: Chip) -> Iterator[Violation]:
    for axis in (command.rows, command.columns):
        for what, value, limit in (
            ("stride", axis.stride, chip.max_stride),
            ("pad", max(axis.pad_before, axis.pad_after), MAX_PAD),
            ("insertion", max(axis.ins, axis.ins_last), chip.max_ins),
            ("dilation", axis.dilation, chip.max_dilation),
            ("kernel size", axis.kernel, MAX_EXTENT),
        ):
            if value > limit:
                yield Violation(what, f"{value} is over the limit of {limit}")
    if command.rshift > MAX_RSHIFT:
        yield Violation("rshift", f"{command.rshift} is over the limit of {MAX_RSHIFT}")


def _is_checked(violation: Violation, unit: Unit) -> bool:
    if violation.what == "pad":
        return unit is not Unit.MAX
    return violation.what in ("stride", "insertion")


def _unsupported(command: Compute, chip: Chip) -> Iterator[Violation]:
    dilation = max(command.rows.dilation, command.columns.dilation)
    if command.weight and dilation > chip.max_dilation:  # with a constant, 16 works
        yield Violation("dilation", f"is over the limit of {chip.max_dilation}")
    if command.unit is not Unit.DEPTHWISE or command.x.format is BF16:
        return
    if command.y.format is UINT8 and not command.relu:
        yield Violation("unsigned output", "needs relu")
    has_signed_operand = command.weight or command.constant_signed or command.bias
    if command.x.format is UINT8 and not has_signed_operand:
        yield Violation("unsigned input", "needs a signed weight or a bias")


def _with_derived_fields(command: Compute) -> Compute:
    if command.unit is Unit.MAX and command.x.format is INT8 and command.fill == 0:
        return command._replace(fill=-128)  # the library treats 0 as "not set"
    if command.unit is Unit.AVERAGE and command.x.format is BF16:
        # The device has no divider, so the library divides the constant beforehand.
        taps = (command.rows.kernel % 2**16) * (command.columns.kernel % 2**16)
        return command._replace(constant=bf16.divide(command.constant, taps))
    return command


def _truncated(command: Compute, library: Library) -> Compute:
    def low_bits(axis: Axis) -> Axis:
        return Axis(
            kernel=axis.kernel % 2**_KERNEL_BITS,
            stride=axis.stride % 2**library.stride_bits,
            pad_before=axis.pad_before % 2**_WINDOW_FIELD_BITS,
            pad_after=axis.pad_after % 2**_WINDOW_FIELD_BITS,
            dilation=(axis.dilation - 1) % 2**_WINDOW_FIELD_BITS + 1,
            ins=axis.ins % 2**_WINDOW_FIELD_BITS,
            ins_last=axis.ins_last % 2**_WINDOW_FIELD_BITS,
        )

    return command._replace(
        rows=low_bits(command.rows),
        columns=low_bits(command.columns),
        rshift=command.rshift % 2**library.rshift_bits,
    )
