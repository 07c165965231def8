"""A finding's card in the HTML report, as data for its template."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kfuzz.core import tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.known_issue import KnownIssue
from kfuzz.devices.defects import VENDOR_DEFECTS
from kfuzz.output import finding_text, overview
from kfuzz.output.overview import Pairing, Status
from kfuzz.output.text import subject_name

FIELDS_SHOWN = 60  # of one job or plan
FIELD_SHOWN = 120  # characters
JOBS_SHOWN = 3
COMMANDS_SHOWN = 8


class Place(NamedTuple):
    """A kernel on a target, where a finding was met."""

    kernel: str
    target: str
    hits: int | None  # None where the run did not record it
    cases: int  # all that were checked there


@dataclass(frozen=True)
class Card:
    finding: Finding
    status: Status
    places: list[Place]  # several only for a vendor defect

    @property
    def kernels(self) -> list[str]:
        return sorted({place.kernel for place in self.places})

    @property
    def targets(self) -> list[str]:
        return sorted({place.target for place in self.places})

    @property
    def hits_elsewhere(self) -> int:
        """Those that no place has a count of, as in a run of release 0.1."""
        return self.finding.hits - sum(place.hits or 0 for place in self.places)

    @property
    def defects(self) -> list[KnownIssue]:
        return [VENDOR_DEFECTS[name] for name in self.finding.known if name in VENDOR_DEFECTS]


def cards(
    groups: dict[Status, list[Finding]], pairings: Sequence[Pairing]
) -> dict[Status, list[Card]]:
    places: dict[str, list[Place]] = {}
    for pairing in pairings:
        for finding, hits in overview.met(pairing, groups[Status.VENDORS]):
            place = Place(pairing.kernel, pairing.target, hits, pairing.tally.cases)
            places.setdefault(finding.id, []).append(place)

    def card(finding: Finding, status: Status) -> Card:
        # A fixed finding is in no pairing.
        subject = overview.subject_of(finding, [pairing.tally.subject for pairing in pairings])
        own = Place(subject.kernel, subject_name(subject), None, 0)
        return Card(finding, status, places.get(finding.id, [own]))

    return {status: [card(each, status) for each in group] for status, group in groups.items()}


def values(record: tensors.TensorRecord) -> str:
    """A small tensor row by row, or the start of a large one, of which no more is decoded."""
    size = math.prod(record.shape)
    whole = size <= finding_text.VALUES_SHOWN
    count = size if whole else 8
    try:
        digits = 2 * count * DTYPES[record.dtype.lower()].numpy.itemsize
        head = record.hex and record.hex[:digits]
        array = tensors.decode(tensors.TensorRecord(record.dtype, [count], head, record.seed), "")
    except (KeyError, UsageError):  # one damaged finding must not cost the whole report
        return "(unreadable)"
    width = record.shape[-1] if whole and record.shape else count
    rows = (" ".join(map(tensors.number, row)) for row in array.reshape(-1, width))
    return (" / " if width > 1 else " ").join(rows) + ("" if whole else " ...")


def trace_parts(trace: dict[str, Any]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """The plan, and each job or command, as a title and fields."""
    if trace.get("plan"):
        yield "Packing plan", _fields(trace["plan"])
    jobs = trace.get("jobs") or []
    for number, job in enumerate(jobs[:JOBS_SHOWN], 1):
        yield f"Job {number} of {trace.get('job_count', len(jobs))}", _fields(job)
    commands, count = trace.get("commands"), trace.get("command_count")
    if isinstance(commands, list) and isinstance(count, int):
        last = commands[-COMMANDS_SHOWN:]
        for number, command in enumerate(last, count - len(last) + 1):
            yield f"Command {number} of {count}", _fields(command)


def _fields(record: Any) -> list[tuple[str, str]]:
    fields: list[tuple[Any, Any]] = []
    for name, value in record.items() if isinstance(record, dict) else [("", record)]:
        fields += value.items() if isinstance(value, dict) else [(name, value)]
    if len(fields) > FIELDS_SHOWN:
        fields[FIELDS_SHOWN:] = [("...", f"{len(fields) - FIELDS_SHOWN} more")]
    return [(str(name), overview.clipped(_field(value), FIELD_SHOWN)) for name, value in fields]


def _field(value: object) -> str:
    # A register this large holds two packed halves or a float's bits, which decimal would hide.
    return f"0x{value:X}" if isinstance(value, int) and value >= 2**32 else str(value)
