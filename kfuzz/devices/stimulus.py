"""Records what a driver sends to its device for a case, so that a testbench can replay it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kfuzz.core.case import Case
from kfuzz.core.jobs import Job, Write
from kfuzz.core.target import Model, Trace
from kfuzz.devices.cv18xx import Cv18xx, driver
from kfuzz.devices.cv18xx.commands import Command, Unit
from kfuzz.devices.cv18xx.registers import encode
from kfuzz.devices.cv18xx.tensors import FORMATS, Format, Global, Local
from kfuzz.devices.zynq.memory import up
from kfuzz.devices.zynq.mobile import ZynqV1
from kfuzz.devices.zynq.mobile.v1_link import Link
from kfuzz.devices.zynq.mobile.v1_registers import PES, SCALE_PARAMETER


def jobs(model: Model, case: Case, align: int) -> list[Job]:
    """Return the buffers and register writes of each job that the driver submits for `case`.

    Each job has its own address space. In a Zynq job, buffers start at multiples of `align` bytes.
    A CV18xx job has one buffer, which is all of global memory.
    """
    if isinstance(model, Cv18xx):
        recorder = _CommandRecorder(model)
        driver.run(case, model.chip, recorder, model.defects, None)
        return recorder.jobs
    trace: Trace = {}
    model.run(case, trace)
    return [_zynq_job(job, align, isinstance(model, ZynqV1)) for job in trace["jobs"]]


class _CommandRecorder:
    """A CV18xx backend that records each submission as a job, and runs nothing."""

    def __init__(self, model: Cv18xx) -> None:
        self.model = model
        self.jobs: list[Job] = []

    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        writes = []
        for command in commands:
            command = encode(command, self.model.chip, self.model.defects)
            name = type(command).__name__.lower()
            writes += [*_fields(name, command), Write(f"{name}_start", 1)]
        self.jobs.append(Job({"global": (0, np.frombuffer(bytes(memory), np.uint8))}, writes))


def _fields(name: str, value: Any) -> Iterator[Write]:
    """Flattens a descriptor into one integer write for each of its fields."""
    if isinstance(value, Format):
        yield Write(name, list(FORMATS.values()).index(value))
    elif isinstance(value, Unit):
        yield Write(name, list(Unit).index(value))
    elif value is None or isinstance(value, Local | Global):
        yield Write(f"{name}_present", value is not None)
    if isinstance(value, tuple):
        # A named tuple has field names. A plain tuple is a shape or strides, in NCHW order.
        field_names = getattr(value, "_fields", ("n", "c", "h", "w"))
        for field, item in zip(field_names, value, strict=False):
            yield from _fields(f"{name}_{field}", item)
    elif isinstance(value, int):
        yield Write(name, value)


class _RegisterRecorder:
    """Records V1's register writes, and answers every read with "the job is done"."""

    def __init__(self, pe: str) -> None:
        self.pe = PES[pe]
        self.names = {offset: name for name, offset in self.pe.fields.items()}
        self.names |= {at: f"{pe}_{name}_address" for name, at in self.pe.addresses.items()}
        self.names[SCALE_PARAMETER] = "scale_parameter"
        self.writes: list[Write] = []

    def read(self, offset: int) -> int:
        return self.pe.interrupt

    def write(self, offset: int, value: int) -> None:
        self.writes.append(Write(self.names[offset], value, offset))


def _zynq_job(traced: dict[str, Any], align: int, has_register_map: bool) -> Job:
    """Assign addresses to the buffers of a traced job, and turn its fields into writes."""
    pe = traced["pe"]
    buffers = {}
    end = 0
    for name, array in traced["buffers"].items():
        buffers[name] = (end, array)
        end = up(end + array.nbytes, align)
    addresses = {name: address for name, (address, _) in buffers.items()} | {"result": end}
    if has_register_map:
        recorder = _RegisterRecorder(pe)
        Link(recorder).call(pe, traced["fields"], addresses)
        return Job(buffers, recorder.writes)
    fields = {f"{name}_address": address for name, address in addresses.items()} | traced["fields"]
    fields["start"] = 1
    return Job(buffers, [Write(f"{pe}_{name}", value) for name, value in fields.items()])
