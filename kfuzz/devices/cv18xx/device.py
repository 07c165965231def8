"""The CV18xx device model, which sees only commands and global memory, and never the case."""

from collections.abc import Sequence

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import elementwise_unit, matrix_unit, registers, window_unit
from kfuzz.devices.cv18xx.chips import LANE_BYTES, Chip
from kfuzz.devices.cv18xx.commands import (
    Arithmetic,
    Command,
    Compute,
    Load,
    Matmul,
    Store,
    local_reach,
)
from kfuzz.devices.cv18xx.memory import LocalMemory
from kfuzz.devices.cv18xx.tensors import Global


class Device:
    """Its local memory starts poisoned, and keeps its contents from one submission to the next."""

    def __init__(self, chip: Chip, defects: Defects) -> None:
        self.chip, self.defects = chip, defects
        self._local: LocalMemory | None = None

    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        # The vendor's library checks every command before the device runs the first one.
        queue = [registers.encode(command, self.chip, self.defects) for command in commands]
        lanes, size = local_reach(queue, self.chip.lanes)
        if size > LANE_BYTES:
            raise Fault("an access runs past the end of a lane", "crash", "local memory")
        local = self._local.grown(lanes, size) if self._local else LocalMemory(lanes, size)
        self._local = local
        for command in queue:
            match command:
                case Load(source, matrix) if matrix.columns:
                    local.write_matrix(matrix, _view(source, memory)[0, 0])
                case Load(source, tensor):
                    local.write(tensor, _view(source, memory).reshape(tensor.shape))
                case Store(tensor, destination):
                    values = local.read_matrix(tensor) if tensor.columns else local.read(tensor)
                    _view(destination, memory)[...] = values.reshape(destination.shape)
                case Compute():
                    window_unit.execute(command, local, self.chip, self.defects)
                case Matmul():
                    matrix_unit.execute(command, local, self.defects)
                case Arithmetic():
                    elementwise_unit.execute(command, local, self.defects)


def _view(tensor: Global, memory: bytearray) -> Array:
    try:
        return tensor.array_in(memory)
    except ValueError:  # NumPy checks the strides against the buffer
        raise Fault("a copy runs past the end of global memory", "crash", "global memory") from None
