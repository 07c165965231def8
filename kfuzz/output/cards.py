"""A finding's card in the HTML report, as data for its template."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.known_issue import KnownIssue
from kfuzz.devices.defects import VENDOR_DEFECTS
from kfuzz.operators.registry import KERNELS
from kfuzz.output import overview
from kfuzz.output.formats import Formats, formats_by_finding
from kfuzz.output.overview import Pairing, Status
from kfuzz.output.text import subject_name
from kfuzz.output.trigger_text import shown_trigger
from kfuzz.space.conditions import parse

FIELDS_SHOWN = 60  # for each job or plan
FIELD_SHOWN = 120  # characters
JOBS_SHOWN = 3
COMMANDS_SHOWN = 8


class Place(NamedTuple):
    """A kernel and target on which a finding occurred."""

    kernel: str
    target: str
    hits: int | None  # None where the run did not record it
    cases: int  # the number of cases checked there


@dataclass(frozen=True)
class Card:
    finding: Finding
    status: Status
    places: list[Place]  # several only for a vendor defect
    formats: Formats

    @property
    def dtypes(self) -> list[str]:
        """The formats that the report's filter lists it under. Falls back on its inputs' dtypes."""
        inputs = (tensor.dtype for tensor in self.finding.case.inputs.values())
        return [*self.formats.certain, *self.formats.possible] or sorted(set(inputs))

    @property
    def events(self) -> dict[str, str]:
        """The descriptions of the events in the finding's trigger, by event name."""
        kernel, trigger = KERNELS.get(self.finding.case.kernel), shown_trigger(self.finding)
        if not (kernel and trigger):
            return {}
        names: set[str] = set()
        for text in chain(trigger.needs, *trigger.also):
            with suppress(UsageError):  # one corrupt finding must not break the whole report
                names |= parse(text).names
        return {name: text for name, text in kernel.bins.descriptions.items() if name in names}

    @property
    def kernels(self) -> list[str]:
        return sorted({place.kernel for place in self.places})

    @property
    def targets(self) -> list[str]:
        return sorted({place.target for place in self.places})

    @property
    def hits_elsewhere(self) -> int:
        """The number of hits with no recorded kernel and target, as in runs of release 0.1."""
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

    gone = (Status.FIXED, Status.REFUSED)
    failing = [
        finding for status, group in groups.items() if status not in gone for finding in group
    ]
    formats = formats_by_finding([pairing.tally for pairing in pairings], failing)

    def card(finding: Finding, status: Status) -> Card:
        # Fixed findings belong to no pairing, so look the subject up directly.
        subject = overview.subject_of(finding, [pairing.tally.subject for pairing in pairings])
        own = Place(subject.kernel, subject_name(subject), None, 0)
        return Card(
            finding, status, places.get(finding.id, [own]), formats.get(finding.id, Formats([], []))
        )

    return {
        status: [card(finding, status) for finding in group] for status, group in groups.items()
    }


def trace_parts(trace: dict[str, Any]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield a title and fields for a device trace's plan, first jobs and last commands."""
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
