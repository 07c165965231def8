"""Runs matrix multiplications. It reads only a command's registers, and local memory."""

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16, integers
from kfuzz.devices.cv18xx.commands import Matmul
from kfuzz.devices.cv18xx.memory import LocalMemory
from kfuzz.devices.cv18xx.tensors import BF16, Local

_OVERFLOWED = np.finfo(np.float32).max  # what a partial sum holds after any overflow, Inf or NaN


def execute(command: Matmul, memory: LocalMemory, defects: Defects) -> None:
    planes = _bf16(command, memory) if command.a.format is BF16 else _8bit(command, memory, defects)
    destination = command.partial_sums if command.writes_partial else command.y
    memory.write_matrix(destination, planes.reshape(destination.shape[0], -1))


def _partial_planes(command: Matmul, memory: LocalMemory) -> Array:
    return memory.read_matrix(command.partial_sums).reshape(-1, *_size(command.y))


def _size(matrix: Local) -> tuple[int, int]:
    return matrix.shape[0], matrix.columns


def _8bit(command: Matmul, memory: LocalMemory, defects: Defects) -> Array:
    a, b = (memory.read_matrix(each).astype(np.float64) for each in (command.a, command.b))
    total = (a @ b).astype(np.int64).astype(np.int32)  # it wraps, as the accumulator does
    if command.reads_partial:
        total += integers.joined(_partial_planes(command, memory))
    if command.bias is not None:
        total += integers.joined(memory.read_matrix(command.bias))
    if command.writes_partial:
        return integers.split(total, 4)
    total = integers.scaled(total, command.rshift, command.multiplier, defects)
    count = command.y.shape[0] // len(a)
    return integers.split(
        integers.saturated(total, command.y.format, command.relu, 8 * count), count
    )


def _bf16(command: Matmul, memory: LocalMemory) -> Array:
    """Return the planes of the result. Here, a plane of `bf16.totals` is a column of it."""
    # The device takes the first column of every piece of `a`, then the second, and so on.
    (m, k), n = _size(command.a), command.b.columns
    order = np.argsort(np.arange(k) % command.a.shape[3], kind="stable")
    a = bf16.VALUES.take(memory.read_matrix(command.a)).T[order]
    b = bf16.VALUES.take(memory.read_matrix(command.b))[order]
    start: Array | float = 0
    if command.reads_partial:
        start = _float32(*_partial_planes(command, memory)).T[..., None]
    bias = _float32(*memory.read_matrix(command.bias)) if command.bias else None
    columns = np.broadcast_to(a[None, :, None, :, None], (1, k, n, m, 1))
    total = bf16.totals(columns, b[None], bias, start)[..., 0].T
    if not command.writes_partial:
        return bf16.rounded(total, command.relu)
    bits = np.where(np.isnan(total), _OVERFLOWED, total).astype(np.float32).view(np.uint32)
    return np.array([bits >> 16, bits]).astype(np.uint16)


def _float32(high: Array, low: Array) -> Array:
    values: Array = ((high.astype(np.uint32) << 16) | low).view(np.float32)
    return values
