"""Writes a suite as `$readmemh` images, with a Verilog header of constants that index them."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from kfuzz.core.case import Array, Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.jobs import Job
from kfuzz.export.formats import TEMPLATES, Files, comment
from kfuzz.export.suite import Entry, Suite, label
from kfuzz.space.knobs import Role

VALUE = 2**64 - 1  # parameters and registers have 64 bits
END = 0xFFFF  # the offset that ends a list of register writes


def files(suite: Suite, jobs_of: Callable[[Case], Sequence[Job]]) -> Files:
    size, table = suite.manifest.width // 8, _Table(suite)
    offsets: dict[str, int] = {}
    maxima = {"JOB_WRITES": 1, "JOB_WORDS": 1}
    for name, entry in suite:
        for tensor, role, array in entry.tensors():
            packed = f"{array.dtype}, packed as " if dtype_of(array).is_packed else ""
            array = suite.arranged(tensor, role, array)
            about = f"// {name} {label(tensor, role)}: {packed}{array.dtype} {list(array.shape)}"
            yield f"{name}/{label(tensor, role)}.hex", _text([about, *_words(array, size)])
        jobs = jobs_of(entry.case)
        yield f"{name}/params.hex", _text([f"// {comment(entry.why)}", *table.rows(entry, jobs)])
        for index, job in enumerate(jobs):
            yield f"{name}/job{index}.memory.hex", _text(_memory(job, size))
            yield f"{name}/job{index}.registers.hex", _text(_registers(job, offsets))
            ends = (-(-(at + array.nbytes) // size) for at, array in job.buffers.values())
            maxima["JOB_WORDS"] = max(maxima["JOB_WORDS"], *ends)
            maxima["JOB_WRITES"] = max(maxima["JOB_WRITES"], len(job.writes) + 1)
    for tensor in table.tensors:
        maxima[f"WORDS_{tensor}"] = max(1, *(table.words(entry, tensor) for entry in suite.entries))
    taken: set[str] = set()

    def constants(prefix: str, values: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
        return [(_identifier(prefix + name, taken), value) for name, value in values]

    header = TEMPLATES.get_template("suite.vh").render(
        manifest=suite.manifest,
        params=constants("P_", ((name, index) for index, name in enumerate(table.names))),
        choices=constants("V_", table.choices()),
        maxima=constants("MAX_", maxima.items()),
        registers=constants("R_", offsets.items()),
    )
    yield "suite.vh", header.encode()


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _words(array: Array, size: int) -> list[str]:
    """Split an array into little-endian hex words of `size` bytes, padding the last with zeros."""
    data = array.tobytes()
    return (data + bytes(-len(data) % size))[::-1].hex(" ", size).split()[::-1]


def _memory(job: Job, size: int) -> Iterator[str]:
    for name, (address, array) in job.buffers.items():
        yield f"@{address // size:x} // {name}: {array.dtype} {list(array.shape)}"
        yield from _words(array, size)


def _registers(job: Job, offsets: dict[str, int]) -> Iterator[str]:
    """Yield a job's register writes as lines of hex, followed by an end marker.

    A register whose offset the vendor has not published gets the next free offset.
    """
    for name, value, offset in job.writes:
        offset = offsets.setdefault(name, 8 * len(offsets) if offset is None else offset)
        yield f"{offset:04x}_{int(value) & VALUE:016x} // {name}"
    yield f"{END:04x}_{0:016x} // the end"


def _identifier(text: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Z0-9]", "_", text.upper())
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class _Table:
    """The layout of params.hex, which has the same rows for every case of a suite."""

    def __init__(self, suite: Suite) -> None:
        signature, sample = suite.signature, suite.entries[0].case.facts
        self.suite, self.size = suite, suite.manifest.width // 8
        self.knobs = {n: k for n, k in signature.knobs.items() if k.role is not Role.RECIPE}
        self.facts = [*self.knobs, *(n for n in signature.facts if type(sample[n]) is not str)]
        self.outputs = list(dict.fromkeys(n for entry in suite.entries for n in entry.expected))
        # An output may share its name with an unrelated input, as the `y` of f(x, y) does.
        unrelated = signature.inputs.keys() - set(signature.mutated)
        self.labels = {n: f"{n}_expected" if n in unrelated else n for n in self.outputs}
        self.tensors = list(dict.fromkeys([*signature.inputs, *self.labels.values()]))
        self.names = [name for name, _ in self._values(suite.entries[0], 0)]

    def arrays(self, entry: Entry) -> dict[str, Array]:
        return entry.case.inputs | {
            self.labels[n]: want.value for n, want in entry.expected.items()
        }

    def words(self, entry: Entry, name: str) -> int:
        array = self.arrays(entry).get(name)
        if array is None:
            return 0
        role = "input" if name in entry.case.inputs else "expected"
        return -(-self.suite.arranged(name, role, array).nbytes // self.size)

    def choices(self) -> Iterator[tuple[str, int]]:
        for name, knob in self.knobs.items():
            if isinstance(knob.default, str):
                yield from ((f"{name}_{word}", index) for index, word in enumerate(knob.values))

    def rows(self, entry: Entry, jobs: Sequence[Job]) -> Iterator[str]:
        for name, value in self._values(entry, len(jobs)):
            if isinstance(value, str):
                code = self.knobs[name].values.index(value)
            elif isinstance(value, float):
                code = int.from_bytes(struct.pack(">d", value))
            else:
                code = int(value) & VALUE
            yield f"{code:016x} // {comment(f'{name} = {value}')}"

    def _values(self, entry: Entry, jobs: int) -> Iterator[tuple[str, Any]]:
        yield from ((name, entry.case.facts[name]) for name in self.facts)
        arrays = self.arrays(entry)
        for name in self.tensors:
            count, bits = (
                (arrays[name].size, self._bits(arrays[name])) if name in arrays else (0, 0)
            )
            yield f"words_{name}", self.words(entry, name)
            yield from ((f"elements_{name}", count), (f"bits_{name}", bits))
        for name in self.outputs:
            yield f"bounded_{name}", name in entry.expected and entry.expected[name].low is not None
        yield "jobs", jobs

    def _bits(self, array: Array) -> int:
        is_packed = self.suite.buffers.packing.order != "none"
        return dtype_of(array).bits if is_packed else 8 * array.itemsize
