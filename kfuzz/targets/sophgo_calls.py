"""Converts our CV18xx commands to calls of Sophgo's kernel library."""

from ctypes import Structure, pointer
from typing import Any, TypeAlias

from kfuzz.devices.cv18xx.commands import Arithmetic, Command, Compute, Load, Matmul, Store, Unit
from kfuzz.devices.cv18xx.layouts import RECORD_WITH_BIAS
from kfuzz.devices.cv18xx.tensors import BF16, INT8, UINT8, Global, Local
from kfuzz.targets import sophgo_abi as abi
from kfuzz.targets.sophgo_abi import Operation

Call: TypeAlias = tuple[Operation, Structure]
_FORMAT_CODES = {INT8: 4, UINT8: 10, BF16: 11}


def to_c_call(command: Command, base: int) -> Call:
    """Return the function to call and its parameter, with global memory starting at `base`."""
    match command:
        case Load(source, local) if local.columns:
            parameter = abi.LoadMatrixParam(_global_matrix(source, base), _matrix(local))
            return Operation.LOAD_MATRIX, parameter
        case Load(source, local):
            return Operation.LOAD, abi.LoadParam(_global(source, base), _local(local))
        case Store(local, destination) if local.columns:
            matrices = _matrix(local), _global_matrix(destination, base)
            return Operation.STORE_MATRIX, abi.StoreMatrixParam(*matrices)
        case Store(local, destination):
            return Operation.STORE, abi.StoreParam(_local(local), _global(destination, base))
        case Compute():
            return _window(command)
        case Matmul():
            return _matmul(command)
        case Arithmetic():
            return _arithmetic(command)


def _window(command: Compute) -> Call:
    h, w = command.rows, command.columns
    fields: dict[str, Any] = {
        "y": _local(command.y),
        "x": _local(command.x),
        "window": (h.pad_before, h.pad_after, w.pad_before, w.pad_after, h.stride, w.stride),
    }
    kernel = (h.kernel, w.kernel)
    if command.unit is Unit.MIN:
        return Operation.MIN_POOL, abi.MinPoolParam(kernel=kernel, ins_fp=command.fill, **fields)
    fields["ins_fp" if command.x.format is BF16 else "ins_val"] = command.fill
    if command.unit is Unit.MAX:
        return Operation.MAX_POOL, abi.MaxPoolParam(kernel=kernel, **fields)
    fields["insertions"] = (h.ins, h.ins_last, w.ins, w.ins_last)
    if command.unit is Unit.AVERAGE:
        fields |= {"kernel": kernel, "constant": command.constant, "rshift": command.rshift}
        return Operation.AVERAGE_POOL, abi.AveragePoolParam(**fields)
    return _filter(command, fields | {"dilation": (h.dilation, w.dilation), "relu": command.relu})


def _filter(command: Compute, fields: dict[str, Any]) -> Call:
    """Return the call of a convolution, which may be depthwise."""
    kernel, channels = (command.rows.kernel, command.columns.kernel), command.x.shape[1]
    if records := command.records:
        # The library wants each record described as one byte. The device knows the real size.
        rounds = records.stride[0] // records.stride[1]
        described = records._replace(shape=(*records.shape[:3], 1), stride=(rounds, 1, 1, 1))
        fields |= {"bias": _local(described), "has_bias": records.shape[3] == RECORD_WITH_BIAS}
    else:
        fields |= {"bias": _local(command.bias), "rshift": command.rshift}
    if command.unit is Unit.CONVOLUTION:
        assert command.weight is not None
        # It is loaded as (1, filters, taps, channels), but the library takes it by another shape.
        shape = (channels, command.weight.shape[1], *kernel)
        fields["weight"] = _local(command.weight._replace(shape=shape))
        if records:
            return Operation.CONVOLUTION_PER_CHANNEL, abi.ConvolutionPerChannelParam(**fields)
        return Operation.CONVOLUTION, abi.ConvolutionParam(**fields)
    # The kernel's size is read from the weight's descriptor, so a constant needs one too.
    weight = command.weight or Local(0, command.x.format, (1, channels, *kernel), (0, 0, 0, 0))
    fields |= {
        "weight": _local(weight),
        "weight_is_constant": command.weight is None,
        "constant": command.constant,
        "constant_signed": command.constant_signed,
    }
    if records:
        return Operation.DEPTHWISE_PER_CHANNEL, abi.DepthwisePerChannelParam(**fields)
    return Operation.DEPTHWISE, abi.DepthwiseParam(**fields)


def _matmul(command: Matmul) -> Call:
    parameter = abi.MatmulParam(
        *map(_matrix, (command.y, command.a, command.b, command.bias)),
        rshift=command.rshift,
        narrows=command.y.shape[0] == command.a.shape[0],
        relu=command.relu,
        partial_mode=command.reads_partial + 2 * command.writes_partial,
        multiplier=command.multiplier,
    )
    return Operation.MATMUL_WITH_MULTIPLIER if command.multiplier else Operation.MATMUL, parameter


def _arithmetic(command: Arithmetic) -> Call:
    unit, a = command.unit, _local(command.a)
    if unit is Unit.LOOKUP:
        return Operation.LOOKUP, abi.LookupParam(_local(command.y), a, _local(command.b))
    y = _planes(command.y_high, command.y)
    constant, is_constant = abi.Constant(command.constant, command.constant_signed), not command.b
    if unit in (Unit.ADD, Unit.SUB):
        wide_a, wide_b = _planes(command.a_high, command.a), _planes(command.b_high, command.b)
        if unit is Unit.SUB:
            return Operation.SUB, abi.SubParam(y, wide_a, wide_b, command.rshift)
        wide = abi.WideOperand(constant=constant) if is_constant else abi.WideOperand(wide_b)
        fields = (is_constant, wide, command.rshift, command.relu)
        return Operation.ADD, abi.AddParam(y, wide_a, *fields)
    b = abi.Operand(constant=constant) if is_constant else abi.Operand(_local(command.b))
    if unit is Unit.MAC:
        options = (command.narrows, command.relu, command.lshift, command.rshift)
        return Operation.MAC, abi.MacParam(y, a, is_constant, b, *options)
    if unit is Unit.MUL:
        scaling = (command.rshift, command.relu, command.multiplier)
        operation = Operation.MUL_WITH_MULTIPLIER if command.multiplier else Operation.MUL
        return operation, abi.MulParam(y, a, is_constant, b, *scaling)
    operation = Operation.MAXIMUM if unit is Unit.MAXIMUM else Operation.MINIMUM
    return operation, abi.ChoiceParam(_local(command.y), a, is_constant, b)


def _planes(high: Local | None, low: Local | None) -> abi.Planes:
    return abi.Planes(_local(high), _local(low))


def _local(tensor: Local | None) -> object:
    if tensor is None:
        return None
    code = _FORMAT_CODES[tensor.format]
    return pointer(abi.LocalTensor(tensor.address, code, code, tensor.shape, tensor.stride))


def _matrix(tensor: Local | None) -> object:
    if tensor is None:
        return None
    (rows, pieces, _, width), code = tensor.shape, _FORMAT_CODES[tensor.format]
    shape = (rows, pieces, width, tensor.columns)
    return pointer(abi.LocalMatrix(tensor.address, code, shape, tensor.stride[:3]))


def _global(tensor: Global, base: int) -> object:
    code, stride = _FORMAT_CODES[tensor.format], (*tensor.stride, tensor.format.size)
    return pointer(abi.GlobalTensor(0, base + tensor.address, code, tensor.shape, stride))


def _global_matrix(tensor: Global, base: int) -> object:
    code, address = _FORMAT_CODES[tensor.format], base + tensor.address
    return pointer(abi.GlobalMatrix(0, address, code, tensor.shape[2:], tensor.stride[2]))
