"""Sophgo's simulator as a target, behind the same host driver as our model.

The simulator aborts on an illegal command and prints on standard output, and a process can
simulate only one chip. So run this target in a child process: see `guard.Guarded`.
"""

import ctypes
import os
from collections.abc import Iterable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.limits import Limits
from kfuzz.core.target import Trace
from kfuzz.devices.cv18xx import CATALOGUE, HOST_DEFECTS, Cv18xx, driver
from kfuzz.devices.cv18xx.chips import LANE_BYTES, Chip
from kfuzz.devices.cv18xx.commands import Command, Load, local_reach, name_of
from kfuzz.devices.cv18xx.limits import driver_limits, kernels_of
from kfuzz.devices.cv18xx.tensors import INT8, POISON, Global, Local
from kfuzz.targets import sophgo_setup
from kfuzz.targets.sophgo_abi import Context, Operation
from kfuzz.targets.sophgo_calls import to_c_call
from kfuzz.targets.split import SplitTarget

_QUEUE_BYTES, _QUEUE_COMMANDS = 2**16, 256  # a command takes at most 120 bytes


class Simulator(SplitTarget):
    work_budget = Cv18xx.work_budget

    def __init__(self, chip: Chip, defects: Iterable[str] | None = None) -> None:
        """`defects` are those enabled in our port of the packing. The simulator keeps its own."""
        super().__init__()
        self.chip, self.name, self.kernels = chip, f"sophgo-{chip.name}", kernels_of(chip)
        self._folder = sophgo_setup.locate()
        self._defects = Cv18xx(chip, defects).defects
        in_simulator = {defect.name for defect in CATALOGUE} - HOST_DEFECTS
        self.modelled_by = Cv18xx(chip, self._defects.present | in_simulator)

    def limits(self, kernel: str) -> Limits:
        return driver_limits(self.chip, kernel)

    def worker(self) -> "Simulator":
        return Simulator(self.chip, self._defects.present)

    def call(self, case: Case, trace: Trace | None) -> Tensors:
        runtime = _Runtime.of(self.chip, self._folder)
        return {"y": driver.run(case, self.chip, runtime, self._defects, trace)}


class _Runtime:
    """The loaded library, as a backend for the host driver."""

    _loaded: ClassVar["_Runtime | None"] = None

    @classmethod
    def of(cls, chip: Chip, folder: Path) -> "_Runtime":
        if cls._loaded is None:
            cls._loaded = cls(chip, folder)
        if cls._loaded.chip != chip:
            raise UsageError(
                f"this process already simulates {cls._loaded.chip.name}, and Sophgo's simulator "
                f"cannot change chips. Run {chip.name} in a process of its own."
            )
        return cls._loaded

    def __init__(self, chip: Chip, folder: Path) -> None:
        self.chip = chip
        os.environ["SET_CHIP_NAME"] = chip.name
        self._library = _load(folder / sophgo_setup.RUNTIME)
        self._handle = c_void_p()
        if self._library.CVI_RT_Init(byref(self._handle)):
            raise UsageError("Sophgo's simulator did not start. It needs 4 GiB of address space.")
        self._context = self._library.CVI_RT_RegisterKernel(self._handle, _QUEUE_BYTES)
        table = Context.from_address(self._context).operations
        prototype = CFUNCTYPE(None, c_void_p, c_void_p)
        self._operations = {operation: prototype(table[operation]) for operation in Operation}
        self._poison = self._allocate(LANE_BYTES)
        ctypes.memset(self._library.CVI_RT_MemGetVAddr(self._poison), POISON, LANE_BYTES)

    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        library, size = self._library, len(memory)
        block = self._allocate(size)
        try:
            host_memory = (ctypes.c_char * size).from_buffer(memory)
            device_memory = library.CVI_RT_MemGetVAddr(block)
            ctypes.memmove(device_memory, host_memory, size)
            self._queue(self._poison_load(commands), library.CVI_RT_MemGetPAddr(self._poison))
            base = library.CVI_RT_MemGetPAddr(block)
            for first in range(0, len(commands), _QUEUE_COMMANDS):
                for command in commands[first : first + _QUEUE_COMMANDS]:
                    self._queue(command, base)
                if status := library.CVI_RT_Submit(self._context):
                    raise Fault(f"CVI_RT_Submit returned {status}", site="submit")
            ctypes.memmove(host_memory, device_memory, size)
        finally:
            self._operations[Operation.DISCARD_QUEUE](self._context, None)
            library.CVI_RT_MemFree(self._handle, block)

    def _allocate(self, size: int) -> int:
        block: int | None = self._library.CVI_RT_MemAlloc(self._handle, size)
        if not block:
            raise Fault(f"the simulator could not allocate {size} bytes", site="global memory")
        return block

    def _poison_load(self, commands: Sequence[Command]) -> Load:
        """Return a load that poisons local memory, which may hold an earlier case's result."""
        lanes, size = local_reach(commands, self.chip.lanes)
        size = min(size, LANE_BYTES)
        shape = (1, lanes, 1, size)
        return Load(
            Global(0, INT8, shape, (0, 0, size)), Local(0, INT8, shape, (size, size, size, 1))
        )

    def _queue(self, command: Command, base: int) -> None:
        operation, parameter = to_c_call(command, base)
        before = self._queue_length()
        self._operations[operation](self._context, byref(parameter))
        # The library returns no status, so a dropped command shows only in the queue's length.
        if self._queue_length() == before:
            name = name_of(command)
            raise Fault(f"the {name} command was dropped", "dropped", name)

    def _queue_length(self) -> int:
        length = c_uint32()
        self._operations[Operation.QUEUE_LENGTH](self._context, byref(length))
        return length.value


def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise UsageError(
            f"cannot load Sophgo's simulator: {error}. Run `kfuzz setup sophgo` to repair it."
        ) from None
    # Without these, ctypes would cut every pointer to 32 bits.
    prototypes: dict[str, tuple[Any, ...]] = {
        "CVI_RT_Init": (c_int, POINTER(c_void_p)),
        "CVI_RT_RegisterKernel": (c_void_p, c_void_p, c_uint32),
        "CVI_RT_Submit": (c_int, c_void_p),
        "CVI_RT_MemAlloc": (c_void_p, c_void_p, c_uint64),
        "CVI_RT_MemFree": (None, c_void_p, c_void_p),
        "CVI_RT_MemGetPAddr": (c_uint64, c_void_p),
        "CVI_RT_MemGetVAddr": (c_void_p, c_void_p),
    }
    for name, (result, *arguments) in prototypes.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
