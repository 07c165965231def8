"""The `kfuzz eval` command."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from kfuzz.cli import common
from kfuzz.core.case import Tensors
from kfuzz.core.casefile import CaseRecord, parse_record
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import encode_json, error_context, read_document, read_lines
from kfuzz.core.finding import Finding
from kfuzz.core.target import Target, Trace
from kfuzz.core.tensors import spelled_out
from kfuzz.engine.finding_files import parse_finding
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.catalogue import named_by_file
from kfuzz.space.records import from_record


def read_cases(path: Path) -> Iterator[tuple[str, CaseRecord, Finding | None]]:
    """Yield each case in a file, with its location and the finding that holds it, if any.

    A .json file holds one case or one finding. Any other file is read as JSON Lines.
    """
    whole = path.suffix.lower() == ".json"
    place = None
    for place, value in [(str(path), read_document(path))] if whole else read_lines(path):
        with error_context(place):
            finding = parse_finding(value) if isinstance(value, dict) and "case" in value else None
            record = finding.case if finding else parse_record(value)
        yield place, record, finding
    if place is None:
        raise UsageError(f"{path}: holds no case")


def _group_tensors(tensors: Tensors) -> dict[str, Any]:
    """Arrange a target's tensors for printing: `y` under "outputs", and `y.scale` under "scale"."""
    line: dict[str, Any] = {"outputs": {}}
    for name, array in tensors.items():
        output, _, field = name.partition(".")
        line.setdefault(field or "outputs", {})[output] = array
    return line


def _print(line: bytes) -> None:
    try:
        sys.stdout.buffer.writelines((line, b"\n"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"cannot write the results: {error.strerror or error}") from None


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="CASES.jsonl[.gz]")],
    target: common.Target = None,
    fix: common.Fix = None,
    only_defect: common.OnlyDefect = None,
    trace: Annotated[bool, typer.Option("--trace", help="Add the device's plan or jobs.")] = False,
) -> None:
    """Run each case on its own target, or on --target, and print a line of JSON for it."""
    chosen = target and catalogue.target_name(target)
    left = catalogue.defects_left(
        [chosen] if chosen else catalogue.BUILT_IN, fix or (), only_defect
    )
    opened: dict[tuple[str, str], Target] = {}
    try:
        for place, record, finding in read_cases(path):
            with error_context(place):
                kernel = kernel_named(record.kernel)
                name = chosen or named_by_file(
                    finding.target if finding else record.target, "--target"
                )
                case = from_record(kernel.signature, record, finding.breaks if finding else None)
                if (name, kernel.name) not in opened:
                    opened[name, kernel.name] = catalogue.open_target(name, kernel, left([name]))
                device = opened[name, kernel.name]
                common.echo(device)
                traced: Trace = {}
                line: dict[str, Any]
                try:
                    line = _group_tensors(device.run(case, traced if trace else None))
                except Refusal as refusal:
                    line = {"refused": str(refusal) or "no reason given"}
                except Fault as fault:
                    line = {"fault": str(fault)}
            _print(encode_json(line | traced, enc_hook=spelled_out))
    finally:
        for device in opened.values():
            device.reset()
