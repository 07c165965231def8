"""Reads and writes a suite as JSON Lines. Each line is a case with its expected outputs."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.core.files import converted, encode_json, error_context, read_lines
from kfuzz.core.oracle import Expected
from kfuzz.core.tensors import TensorRecord, decode, spelled_out
from kfuzz.export.suite import Entry, Suite
from kfuzz.space.records import from_record
from kfuzz.space.signature import Signature

FILE = "cases.jsonl"  # in a suite that is a folder


class Bounds(msgspec.Struct):
    low: TensorRecord
    high: TensorRecord


class Line(msgspec.Struct, omit_defaults=True):
    name: str
    kernel: str
    target: str
    params: dict[str, Any]
    inputs: dict[str, TensorRecord]
    expected: dict[str, TensorRecord]
    bounds: dict[str, Bounds] = {}


def lines(suite: Suite) -> Iterator[Line]:
    for name, entry in suite:
        yield Line(
            name,
            suite.manifest.kernel,
            suite.manifest.target,
            suite.signature.stored_params(entry.case.facts),
            {n: spelled_out(array) for n, array in entry.case.inputs.items()},
            {n: spelled_out(want.value) for n, want in entry.expected.items()},
            {
                n: Bounds(spelled_out(want.low), spelled_out(want.high))
                for n, want in entry.expected.items()
                if want.low is not None and want.high is not None
            },
        )


def render(suite: Suite) -> bytes:
    return _encode_lines(lines(suite))


def digest(cases: Iterable[Line]) -> str:
    in_order = (msgspec.to_builtins(line, order="sorted") for line in cases)
    return hashlib.sha256(_encode_lines(in_order)).hexdigest()


def _encode_lines(records: Iterable[object]) -> bytes:
    return b"".join(encode_json(record) + b"\n" for record in records)


def read(path: Path) -> Iterator[Line]:
    for place, value in read_lines(path):
        with error_context(place):
            line = converted(value, Line)
        yield line


def entry_of(signature: Signature, line: Line, why: str) -> Entry:
    record = CaseRecord(kernel=line.kernel, params=line.params, inputs=line.inputs)
    expected = {}
    for name, value in line.expected.items():
        bounds = line.bounds.get(name)
        parts = (value, bounds.low, bounds.high) if bounds else (value,)
        if any(part.shape != value.shape for part in parts):
            raise UsageError(f"bounds.{name}: differs in shape from expected.{name}")
        array, *ends = (decode(part, f"expected.{name}") for part in parts)
        expected[name] = Expected(array, ends[0], ends[1]) if ends else Expected(array)
    return Entry(from_record(signature, record), expected, why)
