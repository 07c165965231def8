"""Runs element-wise arithmetic and lookups. It reads only registers and local memory."""

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16, integers
from kfuzz.devices.cv18xx.commands import Arithmetic, Unit
from kfuzz.devices.cv18xx.memory import LocalMemory
from kfuzz.devices.cv18xx.tensors import BF16, Local

_OPERATIONS: dict[Unit, np.ufunc] = {
    Unit.ADD: np.add,
    Unit.SUB: np.subtract,
    Unit.MUL: np.multiply,
    Unit.MAC: np.multiply,
    Unit.MAXIMUM: np.maximum,
    Unit.MINIMUM: np.minimum,
}


def execute(command: Arithmetic, memory: LocalMemory, defects: Defects) -> None:
    if command.unit is Unit.LOOKUP:
        memory.write(command.y, _looked_up(command, memory))
    elif command.a.format is BF16:
        memory.write(command.y, bf16.rounded(_bf16(command, memory), command.relu))
    else:
        total = _integer(command, memory)
        total = integers.scaled(total, command.rshift, command.multiplier, defects)
        high = None if command.narrows else command.y_high
        total = integers.saturated(total, command.y.format, command.relu, 16 if high else 8)
        memory.write(command.y, total)
        if high:
            memory.write(high, total >> 8)


def _looked_up(command: Arithmetic, memory: LocalMemory) -> Array:
    """Index each lane's own table with the low byte of each element in that lane."""
    assert command.b is not None
    tables = memory.read(command.b).reshape(-1, 256)
    lanes = (command.a.lane - command.b.lane + np.arange(command.a.shape[1])) % len(tables)
    entries: Array = tables[lanes[:, None, None], memory.read(command.a).astype(np.uint8)]
    return entries


def _bf16(command: Arithmetic, memory: LocalMemory) -> Array:
    a = bf16.VALUES.take(memory.read(command.a)).astype(np.float64)
    b = bf16.VALUES.take(memory.read(command.b) if command.b else command.constant % 2**16)
    if command.unit in (Unit.ADD, Unit.SUB):
        return bf16.added(b if command.unit is Unit.ADD else -b, a)
    start: Array | float = 0
    if command.unit is Unit.MAC:  # the only operand whose subnormals the device keeps
        addend = (memory.read(command.y).astype(np.uint32) << 16).view(np.float32)
        start = np.where(np.isfinite(addend), addend, np.nan)
    return bf16.added(start, _OPERATIONS[command.unit](a, b))


def _integer(command: Arithmetic, memory: LocalMemory) -> Array:
    def read(low: Local, high: Local | None) -> Array:
        return integers.joined(np.array([memory.read(plane) for plane in (low, high) if plane]))

    bits = 16 if command.a_high else 8
    constant = integers.low_bits(command.constant, bits, signed=command.constant_signed)
    b = read(command.b, command.b_high) if command.b else constant
    total: Array = _OPERATIONS[command.unit](read(command.a, command.a_high), b)
    if command.unit is Unit.MAC:
        total += read(command.y, command.y_high) << command.lshift
    return total
