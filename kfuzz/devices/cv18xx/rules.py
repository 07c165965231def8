"""The rules that a command must keep, and how the vendor's code treats one that breaks each."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from kfuzz.core.errors import Fault
from kfuzz.devices.cv18xx import chips
from kfuzz.devices.cv18xx.chips import ALIGNMENT, MAX_COUNT, MAX_EXTENT, Chip
from kfuzz.devices.cv18xx.commands import (
    Arithmetic,
    Command,
    Computation,
    Compute,
    Load,
    Matmul,
    Store,
    Unit,
)
from kfuzz.devices.cv18xx.layouts import RECORD, RECORD_WITH_BIAS
from kfuzz.devices.cv18xx.tensors import BF16, INT8, UINT8, Format, Local, local_strides

_POOLS = (Unit.AVERAGE, Unit.MAX, Unit.MIN)
_CHOICES = (Unit.MAXIMUM, Unit.MINIMUM)
_MAX_COPY = 2**16 - 1  # along any axis, and in the bytes of a row


class BrokenRule(Fault):
    """The fault of a command that breaks a hardware rule. Its site is the rule's name."""

    command: Command | None = None
    as_shipped: Fault | None = None  # what the vendor's own code raises for that command

    @classmethod
    def named(cls, rule: str, detail: str) -> "BrokenRule":
        return cls(f"breaks the rule {rule}: {detail}", "broken-rule", rule)


class Caught(Enum):
    """Where the vendor's code notices that a rule is broken."""

    BY_LIBRARY = auto()  # which aborts, or on some chips drops the command
    ON_DEVICE = auto()  # which aborts
    NEVER = auto()  # the value is truncated to fit its register


class Violation(NamedTuple):
    """A rule that a command breaks."""

    what: str  # contains no numbers, because it becomes part of a fault's site
    detail: str
    caught: Caught = Caught.BY_LIBRARY

    @property
    def rule(self) -> str:
        return self.what.replace(" ", "-")

    def __str__(self) -> str:
        return f"{self.what} {self.detail}"


Violations = Iterator[Violation]


def violations(command: Command, chip: Chip) -> Violations:
    match command:
        case Load() | Store():
            return _of_copy(command)
        case Compute():
            return _of_window(command, chip)
        case Matmul():
            return _of_matmul(command, chip)
        case Arithmetic():
            return _of_arithmetic(command, chip)


def _of_copy(command: Load | Store) -> Violations:
    local, other = command.local, command.source if type(command) is Load else command[1]
    shape = (1, 1, local.shape[0], local.columns) if local.columns else local.shape
    if other.format is not local.format:
        yield Violation("copy format", f"is {other.dtype} in global memory, but {local.dtype} here")
    elif shape != other.shape and (
        local.columns or shape[0] != other.shape[0] or math.prod(shape) != math.prod(other.shape)
    ):
        yield Violation("copy size", f"is {other.shape} in global memory, but {shape} here")
    elif min(shape) < 1 or max(*shape, *other.shape, shape[3] * local.format.size) > _MAX_COPY:
        yield Violation("copy shape", f"{shape} must have from 1 to {_MAX_COPY} along each axis")


def shapes(**tensors: Local | None) -> Violations:
    for name, tensor in tensors.items():
        if tensor is not None:
            n, c, h, w = tensor.shape
            if min(tensor.shape) < 1 or max(n, c) > MAX_COUNT or max(h, w) > MAX_EXTENT:
                bounds = f"n and c from 1 to {MAX_COUNT}, h and w from 1 to {MAX_EXTENT}"
                yield Violation(f"{name} shape", f"{tensor.shape} must have {bounds}")


def _layout(name: str, tensor: Local, chip: Chip, *, align: bool = True) -> Violations:
    """Check a tensor whose strides the device works out for itself."""
    usual = local_strides(tensor.shape, tensor.format, chip.lanes, align=align)
    if tensor.stride[1:] != usual[1:] or (tensor.shape[0] > 1 and tensor.stride[0] != usual[0]):
        yield Violation(f"{name} stride", f"is {tensor.stride}, but must be {usual}")


def _operand(name: str, tensor: Local | None, wanted: tuple[int, ...]) -> Violations:
    if tensor is None or tensor.shape != wanted:
        found = tensor.shape if tensor else "missing"
        yield Violation("operand shape", f"of {name} is {found}, but must be {wanted}")


def _addresses(**tensors: Local | None) -> Violations:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.offset % ALIGNMENT:
            yield Violation("address", f"{tensor.offset} of {name} is no multiple of {ALIGNMENT}")


def _formats(*tensors: Local | None) -> Violations:
    if len({tensor.format is BF16 for tensor in tensors if tensor}) > 1:
        yield Violation("mixed formats", "are not allowed: bf16 goes only with bf16")


def _unused(command: Computation, *fields: str) -> Violations:
    for field in fields:
        if getattr(command, field):
            detail = f"{field} is set, but this command has none"
            yield Violation("unused field", detail, Caught.ON_DEVICE)


def _scale(rshift: int, multiplier: int, chip: Chip) -> Violations:
    if not 0 <= multiplier < 2**31:
        yield Violation("multiplier", f"{multiplier} must be from 0 to 2**31 - 1", Caught.NEVER)
    if rshift > chips.MAX_RSHIFT:
        detail = f"{rshift} is over the limit of {chips.MAX_RSHIFT}"
        yield Violation("rshift", detail, Caught.NEVER)
    elif rshift < (-chips.MAX_RSHIFT if multiplier and chip.is_newer else 0):
        detail = f"by {-rshift} needs a multiplier, at most 31 bits, and a chip other than cv183x"
        yield Violation("left shift", detail, Caught.NEVER)


def _signs_of_sum(y: Local, is_signed: bool, relu: bool) -> Violations:
    """Check the output of a convolution or a matmul. `is_signed` is whether any operand is."""
    if is_signed and y.format is UINT8 and not relu:
        yield Violation("unsigned output", "needs relu", Caught.ON_DEVICE)
    if not is_signed and y.format is not BF16 and (y.format is INT8 or relu):
        detail = "needs a signed weight or a bias, or else an unsigned output without relu"
        yield Violation("unsigned input", detail, Caught.ON_DEVICE)


def _of_window(command: Compute, chip: Chip) -> Violations:
    x, y, weight, unit = command.x, command.y, command.weight, command.unit
    yield from shapes(input=x, weight=None if unit is Unit.CONVOLUTION else weight, output=y)
    if unit is not Unit.DEPTHWISE or x.format is not BF16 or x.stride[1] % ALIGNMENT:
        yield from _layout("input", x, chip)
    yield from _formats(x, y, weight, command.bias)
    channels = y.shape[1] if unit is Unit.CONVOLUTION else x.shape[1]
    yield from _operand("y", y, (x.shape[0], channels, *y.shape[2:]))
    yield from _window_limits(command, chip)
    yield from _scale(command.rshift, 0, chip)
    yield from _of_pool(command, chip) if unit in _POOLS else _of_filter(command, chip)


def _window_limits(command: Compute, chip: Chip) -> Violations:
    unit = command.unit
    is_checked = unit is Unit.CONVOLUTION or (chip.is_newer and unit is not Unit.MIN)
    checked = Caught.BY_LIBRARY if is_checked else Caught.NEVER
    for axis in (command.rows, command.columns):
        pads, insertions = (axis.pad_before, axis.pad_after), (axis.ins, axis.ins_last)
        for what, values, lowest, limit, caught in (
            ("stride", (axis.stride,), 1, chip.max_stride, checked),
            ("pad", pads, 0, chips.MAX_PAD, Caught.NEVER if unit is Unit.MAX else checked),
            ("insertion", insertions, 0, chip.max_ins, checked),
            ("dilation", (axis.dilation,), 1, chip.max_dilation, Caught.NEVER),
            ("kernel size", (axis.kernel,), 1, MAX_EXTENT, Caught.NEVER),
        ):
            if max(values) > limit:
                yield Violation(what, f"{max(values)} is over the limit of {limit}", caught)
            elif min(values) < lowest:
                yield Violation(what, f"{min(values)} is less than {lowest}", caught)


def _of_pool(command: Compute, chip: Chip) -> Violations:
    yield from _layout("output", command.y, chip)
    yield from _unused(command, "weight", "bias", "records", "relu")
    if command.y.format is not command.x.format:
        yield Violation("output sign", "of a pool must be its input's", Caught.ON_DEVICE)
    for axis in (command.rows, command.columns):
        if axis.dilation > 1 or (command.unit is not Unit.AVERAGE and (axis.ins or axis.ins_last)):
            detail = "dilation or insertion is set, but this command has none"
            yield Violation("unused field", detail, Caught.ON_DEVICE)
    if command.unit is Unit.MIN and not chip.is_newer:
        yield Violation("min pool", f"is not on {chip.name}")
    if command.unit is Unit.MIN and command.rows.kernel * command.columns.kernel == 1:
        yield Violation("min pool window", "must have more than one element")


def _of_filter(command: Compute, chip: Chip) -> Violations:
    """Check a convolution, which may be depthwise."""
    x, y, weight, records = command.x, command.y, command.weight, command.records
    kernel = command.rows.kernel, command.columns.kernel
    if y.stride[0] % ALIGNMENT:
        yield Violation("output stride", f"{y.stride[0]} is not a multiple of {ALIGNMENT}")
    if command.unit is Unit.CONVOLUTION:
        yield from _operand("weight", weight, (1, y.shape[1], math.prod(kernel), x.shape[1]))
        yield from _addresses(x=x, y=y)
        if x.shape[2] == 1 and command.rows.ins:
            yield Violation("one row insertion", "is not allowed: set rows.ins to 0")
        padded = command.rows.extent(x.shape[2]), command.columns.extent(x.shape[3])
        if (size := max(*padded, x.shape[1], y.shape[1])) > MAX_EXTENT:
            detail = f"is {size}, but channels and the padded image may be at most {MAX_EXTENT}"
            yield Violation("convolution size", detail, Caught.ON_DEVICE)
    elif weight is not None:
        yield from _operand("weight", weight, (1, x.shape[1], *kernel))
    if weight is not None:
        yield from _layout("weight", weight, chip, align=command.unit is Unit.DEPTHWISE)
    if command.bias is not None:
        yield from _operand("bias", command.bias, (2, y.shape[1], 1, 1))
        yield from _layout("bias", command.bias, chip, align=False)
    if records is not None:
        size = RECORD if records.shape[3] == RECORD else RECORD_WITH_BIAS
        yield from _operand("records", records, (1, y.shape[1], 1, size))
        yield from _layout("records", records, chip, align=False)
        yield from _addresses(records=records)
        yield from _formats(x, records._replace(format=INT8))
        yield from _unused(command, "bias", "rshift")
    yield from _signs_of_filter(command)


def _signs_of_filter(command: Compute) -> Violations:
    x, weight, records = command.x, command.weight, command.records
    if x.format is BF16:
        return
    is_depthwise = command.unit is Unit.DEPTHWISE
    has_signed_weight = (
        (is_depthwise or weight.format is INT8) if weight else command.constant_signed
    )
    has_bias = records.shape[3] == RECORD_WITH_BIAS if records else command.bias is not None
    is_signed = x.format is INT8 or has_signed_weight or has_bias
    if is_signed or records:  # only the per-channel commands can shift without a sign
        yield from _signs_of_sum(command.y, is_signed, command.relu)
    else:
        yield from _signs_of_sum(command.y, True, command.relu)
        yield Violation("unsigned input", "needs a signed weight or a bias", Caught.ON_DEVICE)


def as_encoded(command: Command, chip: Chip) -> Violations:
    """Yield what the device asserts about a command whose values have been put in registers."""
    if not isinstance(command, Compute):
        return
    dilation = max(command.rows.dilation, command.columns.dilation)
    if command.weight and dilation > chip.max_dilation:  # with a constant, 16 works
        yield Violation("dilation", f"is over the limit of {chip.max_dilation}", Caught.ON_DEVICE)
    if command.unit is not Unit.CONVOLUTION:
        return
    size = command.rows.outputs(command.x.shape[2]), command.columns.outputs(command.x.shape[3])
    if command.y.shape[2:] != size:
        detail = f"is {command.y.shape[2:]}, but the window gives {size}"
        yield Violation("output size", detail, Caught.ON_DEVICE)


def _of_matmul(command: Matmul, chip: Chip) -> Violations:
    # No chip's library drops this command, so all of these abort.
    for violation in _matmul_operands(command, chip):
        yield violation._replace(caught=Caught.ON_DEVICE)
    yield from _scale(command.rshift, command.multiplier, chip)


def _matmul_operands(command: Matmul, chip: Chip) -> Violations:
    y, a, b, bias = command[:4]
    yield from shapes(input=a, weight=b, output=y)
    yield from _addresses(y=y, a=a, b=b, bias=bias)
    yield from _formats(y, a, b, bias)
    for name, matrix in (("input", a), ("weight", b), ("bias", bias), ("output", y)):
        if matrix is not None:
            yield from _layout(name, matrix, chip)
            if not matrix.columns:
                yield Violation("operand shape", f"of the {name} must be that of a matrix")
    is_partial = command.reads_partial or command.writes_partial
    may_be_wide = not (y.format is BF16 or command.multiplier or is_partial)
    rows = y.shape[0] if may_be_wide and y.shape[0] == 2 * a.shape[0] else a.shape[0]
    yield from _operand("b", b, (a.columns, *b.shape[1:]))
    yield from _operand("y", y, (rows, *b.shape[1:]))
    if bias is not None:
        yield from _operand("bias", bias, (4 if command.multiplier else 2, *b.shape[1:]))
    if any(matrix and matrix.columns != b.columns for matrix in (y, bias)):
        yield Violation("operand shape", f"of y and the bias must have b's {b.columns} columns")
    if command.writes_partial:
        yield from _unused(command, "bias", "rshift", "relu")
    if y.format is BF16:
        yield from _unused(command, "multiplier")
    is_signed = any(matrix and matrix.format is INT8 for matrix in (a, b, bias))
    yield from _signs_of_sum(y, is_signed, command.relu)


def _of_arithmetic(command: Arithmetic, chip: Chip) -> Violations:
    unit, y, a, b = command[:4]
    yield from shapes(input=a, output=y)
    yield from _formats(y, a, b)
    yield from _operand("y", y, a.shape)
    if unit is Unit.LOOKUP:
        yield from _operand("the table", b, (1, chip.lanes, *table_size(a.format)))
        yield from _addresses(y=y, a=a, table=b)
        for name, tensor in (("input", a), ("output", y), ("table", b or a)):
            yield from _layout(name, tensor, chip)
    elif b is not None or unit is Unit.SUB:
        yield from _operand("b", b, a.shape)
    yield from _unused(command, *(field for field, units in _FIELDS.items() if unit not in units))
    if a.format is BF16:
        yield from _unused(command, "y_high", "a_high", "b_high", "multiplier")
    elif unit is not Unit.LOOKUP:
        yield from _of_integers(command, chip)


def table_size(format: Format) -> tuple[int, int]:
    """Return the height and width of the table in which elements of this format are looked up."""
    return (32, 8) if format is BF16 else (16, 16)


# The units that read each optional field of `Arithmetic`.
_FIELDS = {
    **dict.fromkeys(("y_high", "rshift"), (Unit.ADD, Unit.SUB, Unit.MUL, Unit.MAC)),
    **dict.fromkeys(("a_high", "b_high"), (Unit.ADD, Unit.SUB)),
    **dict.fromkeys(("narrows", "lshift"), (Unit.MAC,)),
    "relu": (Unit.ADD, Unit.MUL, Unit.MAC),
    "multiplier": (Unit.MUL,),
}


def _of_integers(command: Arithmetic, chip: Chip) -> Violations:
    unit, y, a, b = command[:4]
    is_sum = unit in (Unit.ADD, Unit.SUB)
    for name, low, high, is_needed in (
        ("y", y, command.y_high, unit is Unit.MAC),
        ("a", a, command.a_high, is_sum),
        ("b", b, command.b_high, is_sum),
    ):
        is_pair = low and high and low[1:4] == high[1:4] and low.address < high.address
        if low and (high or is_needed) and not is_pair:
            detail = f"of {name} must lie after its low bytes, with the same format and layout"
            yield Violation("high bytes", detail)
    if command.relu and command.y_high and not command.narrows:
        yield Violation("wide relu", "is not allowed: relu needs an 8-bit output")
    if unit is Unit.MAC and not 0 <= command.rshift <= chips.MAX_MAC_RSHIFT:
        yield Violation("rshift", f"of a mac must be from 0 to {chips.MAX_MAC_RSHIFT}")
    if not 0 <= command.lshift <= chips.MAX_RSHIFT:
        yield Violation("left shift", f"of a mac must be from 0 to {chips.MAX_RSHIFT}")
    yield from _scale(command.rshift, command.multiplier, chip)
    yield from _signs_of_integers(command)


def _signs_of_integers(command: Arithmetic) -> Violations:
    unit, y, a, b = command[:4]
    signs = {a.format is INT8, b.format is INT8 if b else command.constant_signed}
    if unit in _CHOICES and len(signs) > 1:
        yield Violation("operand signs", "must be the same")
    if unit is Unit.SUB and y.format is UINT8:
        yield Violation("output sign", "of a sub must be signed")
    if (y.format is INT8) != any(signs):
        is_checked = unit is Unit.MUL and b is not None and not command.multiplier
        caught = Caught.BY_LIBRARY if is_checked else Caught.ON_DEVICE
        yield Violation("output sign", "must be signed exactly if an operand is", caught)
    if command.relu and not any(signs):
        yield Violation("unsigned input", "cannot have relu", Caught.ON_DEVICE)
