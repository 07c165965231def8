"""The host's side of a chip: its memories, and the queue through which a driver sends commands."""

import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from types import CodeType

import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError, unknown
from kfuzz.core.limits import FITS_IN_MEMORY
from kfuzz.devices.cv18xx.arguments import as_integer, as_shape, checked_command
from kfuzz.devices.cv18xx.buffers import GlobalMemory
from kfuzz.devices.cv18xx.chips import CHIPS, LANE_BYTES
from kfuzz.devices.cv18xx.commands import (
    Arithmetic,
    Backend,
    Command,
    Computation,
    Compute,
    Load,
    Store,
    accesses,
    name_of,
)
from kfuzz.devices.cv18xx.defects import defects_named
from kfuzz.devices.cv18xx.device import Device
from kfuzz.devices.cv18xx.memory import overlap
from kfuzz.devices.cv18xx.rules import BrokenRule
from kfuzz.devices.cv18xx.tensors import (
    Global,
    Local,
    aligned,
    format_of,
    local_strides,
    matrix_shape,
)


class Tpu:
    """A CV18xx chip for one call of a driver. A mistake in its use raises `kfuzz.Fault`.

    The model has none of the vendor's defects, except those that `defects` names. A `backend` runs
    the commands in place of the model.
    """

    def __init__(
        self, chip: str, *, defects: Iterable[str] = (), backend: Backend | None = None
    ) -> None:
        if str(chip).lower() not in CHIPS:
            raise unknown("chip", str(chip), CHIPS)
        self.chip = CHIPS[chip.lower()]
        self.lanes = self.chip.lanes
        self.free_bytes = LANE_BYTES  # in each lane
        self.commands: list[Command] = []  # those that have been queued, and not yet submitted
        names = [defects] if isinstance(defects, str) else defects
        self._backend = backend or Device(self.chip, defects_named(names))
        self._global = GlobalMemory()
        self._callers: list[tuple[CodeType, int]] = []  # where each command was queued
        self._parallel: list[Command] | None = None  # the queued commands of an open parallel block

    def input(self, name: str, array: Array) -> Global:
        """Copy an array of up to four axes into a new buffer, which no store may change."""
        array = np.asarray(array)
        return self._global.add(
            name, as_shape(array.shape), format_of(array.dtype), array.tobytes()
        )

    def output(self, name: str, shape: Sequence[int], dtype: npt.DTypeLike) -> Global:
        """Return a new buffer, which stores can write."""
        return self._global.add(name, as_shape(shape), format_of(dtype), None)

    def local_bytes(self, shape: Sequence[int], dtype: npt.DTypeLike, *, align: bool = True) -> int:
        """Return how many bytes of each lane `allocate` takes for such a tensor."""
        quad = as_shape(shape)
        return aligned(quad[0] * local_strides(quad, format_of(dtype), self.lanes, align=align)[0])

    def allocate(
        self,
        shape: Sequence[int],
        dtype: npt.DTypeLike,
        *,
        align: bool = True,
        at: int | None = None,
    ) -> Local:
        """Return a tensor in local memory. It takes the same bytes of every lane.

        With `align`, each channel starts at a multiple of 16 bytes. With `at`, the tensor starts at
        that offset, and nothing is reserved for it.
        """
        quad, format = as_shape(shape), format_of(dtype)
        stride = local_strides(quad, format, self.lanes, align=align)
        if at is not None:
            return Local(as_integer("at", at), format, quad, stride)
        offset, size = LANE_BYTES - self.free_bytes, aligned(quad[0] * stride[0])
        if size > self.free_bytes:
            detail = f"a lane has {LANE_BYTES} bytes, and at least {offset + size} are needed"
            raise _at(BrokenRule.named(FITS_IN_MEMORY, detail), _caller())
        self.free_bytes -= size
        return Local(offset, format, quad, stride)

    def allocate_matrix(
        self, rows: int, columns: int, dtype: npt.DTypeLike, *, at: int | None = None
    ) -> Local:
        """Return a matrix in local memory, whose columns are spread over the lanes."""
        _, _, rows, columns = as_shape((rows, columns))
        shape = matrix_shape(rows, columns, format_of(dtype), self.lanes)
        return self.allocate(shape, dtype, at=at)._replace(columns=columns)

    def free_local(self) -> None:
        """Release every tensor in local memory. Their bytes stay as they are."""
        self.free_bytes = LANE_BYTES

    def load(self, source: Global, destination: Local) -> None:
        """Queue a copy from global memory to local memory."""
        if not (isinstance(source, Global) and isinstance(destination, Local)):
            raise UsageError("load takes a tensor in global memory, and then one in local memory")
        self._add(Load(source, destination))

    def store(self, source: Local, destination: Global) -> None:
        """Queue a copy from local memory to global memory."""
        if not (isinstance(source, Local) and isinstance(destination, Global)):
            raise UsageError("store takes a tensor in local memory, and then one in global memory")
        self._add(Store(source, destination))

    def queue(self, command: Computation) -> None:
        """Queue a command that computes on local memory."""
        self._add(checked_command(command))

    def _add(self, command: Command) -> None:
        caller = _caller(depth=3)
        try:
            if type(command) is Load:
                self._global.check_load(command.source)
            elif type(command) is Store:
                self._global.check_store(command.destination)
            self._check_local(command)
            if self._parallel is not None:
                self._check_parallel(command, self._parallel)
                self._parallel.append(command)
        except Fault as fault:
            raise _at(fault, caller) from None
        self.commands.append(command)
        self._callers.append(caller)

    def _check_local(self, command: Command) -> None:
        tensors = list(accesses(command))
        for tensor, _ in tensors:
            if tensor.offset < 0 or tensor.end(self.lanes) > LANE_BYTES:
                span = f"bytes {tensor.offset} to {tensor.end(self.lanes) - 1}"
                detail = f"a {name_of(command)} uses {span} of a lane, which has {LANE_BYTES}"
                raise BrokenRule.named(FITS_IN_MEMORY, detail)
        if _is_copy(command):
            return
        # An element-wise command reads each element before it writes the same one.
        is_pointwise = isinstance(command, Arithmetic) or (
            isinstance(command, Compute) and command.is_pointwise
        )
        for (output, writes), (operand, is_output) in product(tensors, repeat=2):
            is_in_place = is_pointwise and output._replace(format=operand.format) == operand
            if writes and not (is_output or is_in_place) and overlap(output, operand, self.lanes):
                detail = f"the output of a {name_of(command)} overlaps one of its operands"
                raise BrokenRule.named("output-overlap", detail)

    @contextmanager
    def parallel(self) -> Iterator[None]:
        """Let the copies in this block run at the same time as its computations.

        No copy may then touch what a computation writes, or write what a computation reads.
        """
        outer, self._parallel = self._parallel, self._parallel or []
        try:
            yield
        finally:
            self._parallel = None if outer is None else self._parallel

    def _check_parallel(self, command: Command, earlier: list[Command]) -> None:
        for other in earlier:
            copy, computation = (other, command) if _is_copy(other) else (command, other)
            if _is_copy(other) != _is_copy(command) and self._conflict(copy, computation):
                detail = (
                    f"a {name_of(copy)} overlaps a tensor of the {name_of(computation)} beside it"
                )
                raise BrokenRule.named("parallel-overlap", detail)

    def _conflict(self, one: Command, other: Command) -> bool:
        return any(
            (writes or other_writes) and overlap(tensor, other_tensor, self.lanes)
            for tensor, writes in accesses(one)
            for other_tensor, other_writes in accesses(other)
        )

    def submit(self) -> None:
        """Run the queued commands, and wait for them. Local memory keeps its contents."""
        try:
            if self.commands:
                self._backend.submit(self.commands, self._global.data)
        except BrokenRule as broken:
            queued = zip(self.commands, self._callers, strict=True)
            callers = (caller for command, caller in queued if command is broken.command)
            raise _at(broken, next(callers, _caller())) from None
        self.commands, self._callers = [], []
        if self._parallel:
            self._parallel.clear()

    def read(self, tensor: Global) -> npt.NDArray[np.generic]:
        """Return a copy of a tensor in global memory, with four axes."""
        try:
            if any(isinstance(command, Store) for command in self.commands):
                detail = f"the host reads {tensor.buffer} while a store is still in the queue"
                raise BrokenRule.named("submit-before-read", detail)
            return self._global.read(tensor)
        except Fault as fault:
            raise _at(fault, _caller()) from None


def _is_copy(command: Command) -> bool:
    return isinstance(command, Load | Store)


def _caller(depth: int = 2) -> tuple[CodeType, int]:
    frame = sys._getframe(depth)
    return frame.f_code, frame.f_lineno


def _at(fault: Fault, caller: tuple[CodeType, int]) -> Fault:
    """Give a fault the line of the driver that caused it."""
    code, line = caller
    frame = traceback.FrameSummary(code.co_filename, line, code.co_name)
    fault.stack = "".join(traceback.format_list([frame])).rstrip()
    fault.args = (fault.reason, fault.kind, fault.site, fault.stack)
    return fault
