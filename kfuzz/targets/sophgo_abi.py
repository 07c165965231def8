"""The C structures of Sophgo's kernel library, and how our commands are converted to them."""

from ctypes import (
    POINTER,
    Structure,
    c_int8,
    c_int16,
    c_int32,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    pointer,
)
from enum import IntEnum

from kfuzz.devices.cv18xx.commands import (
    BF16,
    INT8,
    UINT8,
    Command,
    Compute,
    Global,
    Load,
    Local,
    Store,
    Unit,
)

_FORMAT_CODES = {INT8: 4, UINT8: 10, BF16: 11}


class Operation(IntEnum):
    """Indices into a context's table of functions."""

    DISCARD_QUEUE = 1
    QUEUE_LENGTH = 2
    STORE = 28  # the vendor names both copies for bf16, but they take all three formats
    LOAD = 40
    MAX_POOL = 77
    AVERAGE_POOL = 78
    DEPTHWISE = 79


class Context(Structure):
    _fields_ = (
        ("unused", c_uint8 * 12),
        ("lanes", c_uint32),
        ("unused_too", c_uint8 * 64),
        ("operations", POINTER(c_void_p)),
    )


class LocalTensor(Structure):
    _fields_ = (
        ("address", c_uint32),
        ("format", c_uint32),
        ("compressed_format", c_uint32),
        ("shape", c_uint32 * 4),
        ("stride", c_uint32 * 4),
        ("unused", c_uint8 * 4),
    )


class GlobalTensor(Structure):
    _fields_ = (
        ("base_register", c_uint8),
        ("address", c_uint64),
        ("format", c_uint32),
        ("shape", c_uint32 * 4),
        ("stride", c_uint32 * 4),
        ("unused", c_uint8 * 4),
    )


_LOCAL, _GLOBAL = POINTER(LocalTensor), POINTER(GlobalTensor)
_PADS_AND_STRIDES = c_uint8 * 6  # top, bottom, left, right, then h and w
_INSERTIONS = c_uint8 * 4  # h, last h, w, last w


class LoadParam(Structure):
    _fields_ = (("source", _GLOBAL), ("destination", _LOCAL), ("unused", c_uint8 * 8))


class StoreParam(Structure):
    _fields_ = (("source", _LOCAL), ("destination", _GLOBAL), ("unused", c_uint8 * 8))


class MaxPoolParam(Structure):
    _fields_ = (
        ("y", _LOCAL),
        ("x", _LOCAL),
        ("kernel", c_uint16 * 2),
        ("window", _PADS_AND_STRIDES),
        ("ins_val", c_int8),
        ("ins_fp", c_uint16),
    )


class AveragePoolParam(Structure):
    _fields_ = (
        ("y", _LOCAL),
        ("x", _LOCAL),
        ("kernel", c_uint16 * 2),
        ("insertions", _INSERTIONS),
        ("window", _PADS_AND_STRIDES),
        ("constant", c_uint16),
        ("rshift", c_uint8),
        ("unused", c_uint16),
        ("ins_val", c_int8),
        ("ins_fp", c_uint16),
    )


class DepthwiseParam(Structure):
    _fields_ = (
        ("y", _LOCAL),
        ("x", _LOCAL),
        ("weight", _LOCAL),
        ("bias", _LOCAL),
        ("weight_is_constant", c_int32),
        ("constant", c_int16),
        ("constant_signed", c_int32),
        ("insertions", _INSERTIONS),
        ("dilation", c_uint8 * 2),
        ("window", _PADS_AND_STRIDES),
        ("rshift", c_uint8),
        ("relu", c_int32),
        ("unused", c_uint8 * 5),
        ("ins_val", c_int8),
        ("ins_fp", c_uint16),
    )


def to_c_call(command: Command, base: int) -> tuple[Operation, Structure]:
    """Return the function to call and its parameter, with global memory starting at `base`."""
    if isinstance(command, Load):
        return Operation.LOAD, LoadParam(_global(command.source, base), _local(command.local))
    if isinstance(command, Store):
        destination = _global(command.destination, base)
        return Operation.STORE, StoreParam(_local(command.local), destination)
    return _compute(command)


def _compute(command: Compute) -> tuple[Operation, Structure]:
    h, w = command.rows, command.columns
    fill_field = "ins_fp" if command.x.format is BF16 else "ins_val"
    fields = {
        "y": _local(command.y),
        "x": _local(command.x),
        "window": (h.pad_before, h.pad_after, w.pad_before, w.pad_after, h.stride, w.stride),
        fill_field: command.fill,
    }
    kernel = (h.kernel, w.kernel)
    if command.unit is Unit.MAX:
        return Operation.MAX_POOL, MaxPoolParam(kernel=kernel, **fields)
    fields |= {
        "insertions": (h.ins, h.ins_last, w.ins, w.ins_last),
        "constant": command.constant,
        "rshift": command.rshift,
    }
    if command.unit is Unit.AVERAGE:
        return Operation.AVERAGE_POOL, AveragePoolParam(kernel=kernel, **fields)
    # The kernel's size is read from the weight's descriptor, so a constant needs one too.
    shape = (1, command.x.shape[1], *kernel)
    weight = command.weight or Local(0, command.x.format, shape, (0, 0, 0, 0))
    return Operation.DEPTHWISE, DepthwiseParam(
        weight=_local(weight),
        bias=_local(command.bias) if command.bias else None,
        weight_is_constant=command.weight is None,
        constant_signed=command.constant_signed,
        dilation=(h.dilation, w.dilation),
        relu=command.relu,
        **fields,
    )


def _local(tensor: Local) -> object:
    code = _FORMAT_CODES[tensor.format]
    return pointer(LocalTensor(tensor.address, code, code, tensor.shape, tensor.stride))


def _global(tensor: Global, base: int) -> object:
    code, stride = _FORMAT_CODES[tensor.format], (*tensor.stride, tensor.format.size)
    return pointer(GlobalTensor(0, base + tensor.address, code, tensor.shape, stride))
