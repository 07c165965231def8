"""Models how the vendor's kernel library checks a command and packs it into registers."""

from typing import Any, NamedTuple, NoReturn, cast

from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16, rules
from kfuzz.devices.cv18xx.chips import Chip
from kfuzz.devices.cv18xx.commands import (
    Arithmetic,
    Axis,
    Command,
    Compute,
    Load,
    Store,
    Unit,
    name_of,
)
from kfuzz.devices.cv18xx.rules import BrokenRule, Caught, Violation
from kfuzz.devices.cv18xx.tensors import BF16, INT8, UINT8, Local, local_strides


class Library(NamedTuple):
    """How one chip's kernel library differs from the others."""

    drops: bool  # whether a command that fails a check is dropped; if not, the library aborts
    stride_bits: int
    rshift_bits: int
    has_bf16_min_pool: bool = True


LIBRARIES = {
    "cv183x": Library(drops=False, stride_bits=4, rshift_bits=5),
    "cv182x": Library(drops=False, stride_bits=5, rshift_bits=6, has_bf16_min_pool=False),
    "cv181x": Library(drops=True, stride_bits=5, rshift_bits=6),
    "cv180x": Library(drops=True, stride_bits=5, rshift_bits=6),
}
_WINDOW_FIELD_BITS = 4  # the width of the fields for pads, insertions and dilation - 1
_SIZE_BITS = 12  # of a kernel size, and of each axis of a shape


def encode(command: Command, chip: Chip, defects: Defects) -> Command:
    """Check a command, and return it as the device will see it.

    An illegal command raises `Fault` or is truncated, as in the vendor's library. If the defect
    responsible is fixed, it raises `BrokenRule` instead.
    """
    library = LIBRARIES[chip.name]
    first: dict[Caught, Violation] = {}
    for violation in rules.violations(command, chip):
        first.setdefault(violation.caught, violation)
    if failed := first.get(Caught.BY_LIBRARY):
        if library.drops and isinstance(command, Arithmetic) and command.multiplier:
            return _sent_anyway(command, failed, defects)
        _reject(command, failed, defects, drop=library.drops)
    encoded = _truncated(command, library) if Caught.NEVER in first else command
    if asserted := next(rules.as_encoded(encoded, chip), first.get(Caught.ON_DEVICE)):
        _reject(command, asserted, defects, drop=False)
    if Caught.NEVER in first and "silent-truncation" not in defects:
        raise _broken(command, first[Caught.NEVER])
    if isinstance(command, Compute) and isinstance(encoded, Compute):
        return _with_defects(_with_derived_fields(encoded, command), chip, defects)
    return encoded


def _broken(command: Command, violation: Violation, as_shipped: Fault | None = None) -> BrokenRule:
    broken = BrokenRule.named(violation.rule, str(violation))
    broken.command, broken.as_shipped = command, as_shipped
    return broken


def _reject(command: Command, violation: Violation, defects: Defects, *, drop: bool) -> NoReturn:
    name = name_of(command)
    if drop:
        fault = Fault(f"the {name} command was dropped: {violation}", "dropped", name)
        defect = "illegal-dropped"
    else:
        site = f"{name}: {violation.what}"
        fault = Fault(f"the {name} command aborted: {violation}", "crash", site)
        defect = "illegal-aborts"
    raise fault if defect in defects else _broken(command, violation, fault)


def _sent_anyway(command: Arithmetic, violation: Violation, defects: Defects) -> Arithmetic:
    """Return an illegal mul with a multiplier, which the library reports but does not drop."""
    if "mul-check-ignored" not in defects:
        raise _broken(command, violation)
    n, c, h, w = (size % 2**_SIZE_BITS for size in command.a.shape)
    if violation.what != "input shape" or 0 in (n, c, h, w):
        raise Fault(f"the mul command aborted: {violation}", "crash", f"mul: {violation.what}")
    fields = command._asdict().items()
    tensors = {name: t._replace(shape=(n, c, h, w)) for name, t in fields if isinstance(t, Local)}
    return command._replace(**cast(Any, tensors))


def _with_derived_fields(command: Compute, given: Compute) -> Compute:
    """Add what the library works out from the command that it was `given`."""
    unit, format = command.unit, command.x.format
    if unit is Unit.MAX and format is INT8 and command.fill == 0:
        return command._replace(fill=-128)  # the library treats 0 as "not set"
    if unit is Unit.MIN and format is not BF16:
        return command._replace(fill=127 if format is INT8 else 255)
    if unit is Unit.AVERAGE and format is BF16:
        # The device has no divider, so the library divides the constant beforehand.
        taps = (given.rows.kernel % 2**16) * (given.columns.kernel % 2**16)
        return command._replace(constant=bf16.divide(command.constant % 2**16, taps))
    return command


def _with_defects(command: Compute, chip: Chip, defects: Defects) -> Compute:
    """Change a legal command into the one that the vendor's code runs in its place."""
    if command.unit is Unit.MIN and command.x.format is BF16:
        if not LIBRARIES[chip.name].has_bf16_min_pool and "min-pool-bf16-as-bytes" in defects:
            x, y = _as_bytes(command.x, chip), _as_bytes(command.y, chip)
            return command._replace(x=x, y=y, fill=255)
    elif command.unit is Unit.DEPTHWISE and command.records and chip.is_newer:
        rows, columns = command.rows, command.columns
        is_dilated = rows.span > rows.kernel or columns.span > columns.kernel
        if is_dilated and "per-channel-dilation-ignored" in defects:
            rows, columns = rows._replace(dilation=1), columns._replace(dilation=1)
            command = command._replace(rows=rows, columns=columns)
        is_high = not (command.weight or command.constant_signed) and command.constant & 0x80
        if is_high and "per-channel-constant-signed" in defects:
            command = command._replace(constant_signed=True)
    return command


def _as_bytes(tensor: Local, chip: Chip) -> Local:
    return tensor._replace(format=UINT8, stride=local_strides(tensor.shape, UINT8, chip.lanes))


def _truncated(command: Command, library: Library) -> Command:
    def low_bits(axis: Axis) -> Axis:
        return Axis(
            kernel=axis.kernel % 2**_SIZE_BITS,
            stride=axis.stride % 2**library.stride_bits,
            pad_before=axis.pad_before % 2**_WINDOW_FIELD_BITS,
            pad_after=axis.pad_after % 2**_WINDOW_FIELD_BITS,
            dilation=(axis.dilation - 1) % 2**_WINDOW_FIELD_BITS + 1,
            ins=axis.ins % 2**_WINDOW_FIELD_BITS,
            ins_last=axis.ins_last % 2**_WINDOW_FIELD_BITS,
        )

    if isinstance(command, Load | Store):
        return command
    if isinstance(command, Compute):
        command = command._replace(rows=low_bits(command.rows), columns=low_bits(command.columns))
    return command._replace(rshift=command.rshift % 2**library.rshift_bits)
