"""The CV18xx device model, which sees only commands and global memory, and never the case."""

from collections.abc import Sequence

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import registers, units
from kfuzz.devices.cv18xx.chips import LANE_BYTES, Chip
from kfuzz.devices.cv18xx.commands import Command, Compute, Global, Load, Store, local_reach
from kfuzz.devices.cv18xx.memory import LocalMemory


class Device:
    def __init__(self, chip: Chip, defects: Defects) -> None:
        self.chip, self.defects = chip, defects

    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        # The vendor's library checks every command before the device runs the first one.
        queue = [
            registers.encode(command, self.chip, self.defects)
            if type(command) is Compute
            else command
            for command in commands
        ]
        lanes, size = local_reach(queue, self.chip.lanes)
        if size > LANE_BYTES:
            raise Fault("an access runs past the end of a lane", "crash", "local memory")
        local = LocalMemory(lanes, size)
        for command in queue:
            if isinstance(command, Load):
                local.write(command.local, _view(command.source, memory))
            elif isinstance(command, Store):
                _view(command.destination, memory)[...] = local.read(command.local)
            else:
                units.execute(command, local, self.defects)


def _view(tensor: Global, memory: bytearray) -> Array:
    strides = (*tensor.stride, tensor.format.size)
    try:
        return np.ndarray(tensor.shape, tensor.format.stored, memory, tensor.address, strides)
    except ValueError:  # NumPy checks the strides against the buffer
        raise Fault("a copy runs past the end of global memory", "crash", "global memory") from None
