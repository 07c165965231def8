"""Merges the results of units. The outcome does not depend on the order in which they come."""

import msgspec

from kfuzz.core.finding import Finding, Origin, Trigger
from kfuzz.core.results import UNIT_CASES, Subject, Tally, UnitResult


class Merge:
    def __init__(self) -> None:
        self.tallies: dict[Subject, Tally] = {}
        self.candidates: dict[str, Finding] = {}  # the best of each id
        self.subjects: dict[str, Subject] = {}  # where that one came from
        self.fixed: dict[str, Finding] = {}

    def add(self, result: UnitResult) -> None:
        subject = result.tally.subject
        self.tallies.setdefault(subject, Tally(subject)).add(result.tally)
        self.fixed |= {finding.id: finding for finding in result.fixed}
        for finding in result.findings:
            if self.add_finding(finding):
                self.subjects[finding.id] = subject

    def add_finding(self, finding: Finding) -> bool:
        """Returns whether it is now the one that stands for its id."""
        held = self.candidates.get(finding.id)
        better = held is None or _preference(finding) < _preference(held)
        best = finding if better or held is None else held
        hits = finding.hits + (held.hits if held else 0)
        self.candidates[finding.id] = msgspec.structs.replace(best, hits=hits)
        return better

    def put_shrunk(self, finding: Finding) -> None:
        """A known defect is shrunk apart from the units, which go on counting it."""
        hits = self.candidates[finding.id].hits
        self.candidates[finding.id] = msgspec.structs.replace(finding, hits=hits)

    def findings(self) -> list[Finding]:
        """One for each distinct failure, the new ones first.

        Two units may state one fault's trigger in different words. A finding is the same as a
        smaller one if its shrunk case lies within that one's trigger, if each one's case meets the
        other's firm conditions, or if both need the same features, as 33 and 65 channels do.
        So are exceptions with the same words from the same line.
        """
        kept: list[Finding] = []
        for finding in sorted(self.candidates.values(), key=_size):
            finding = msgspec.structs.replace(finding)
            if same := next((each for each in kept if _includes(each, finding)), None):
                _absorb(same, finding)
                continue
            for narrower in [each for each in kept if _is_special_case(each, finding)]:
                kept.remove(narrower)
                _absorb(finding, narrower)
            kept.append(finding)
        return sorted(
            kept, key=lambda f: (bool(f.known), f.known, f.case.kernel, f.target, -f.hits)
        )


def _preference(finding: Finding) -> tuple[object, ...]:
    origin = finding.origin or Origin(0, 0)
    if finding.is_vendors:  # the first in the units' order is the one that gets shrunk
        return (origin.index // UNIT_CASES, finding.case.kernel, finding.target, origin)
    return (*_size(finding), origin)


def _size(finding: Finding) -> tuple[bool, bool, int, int, str]:
    """One from an earlier run comes first, and so keeps its identity."""
    needs = len(finding.trigger.needs) if finding.trigger else 0
    return not finding.shrunk, not finding.first_seen, finding.elements, needs, finding.id


def _absorb(one: Finding, other: Finding) -> None:
    one.hits += other.hits
    if one.trigger and other.trigger and not _covers(one, other):
        also = [*one.trigger.also, other.trigger.needs, *other.trigger.also]
        one.trigger = msgspec.structs.replace(one.trigger, also=also)


def _is_special_case(one: Finding, other: Finding) -> bool:
    """It needs all that the other does, and more, such as a bias to make a zeroed output show."""
    if one.first_seen or not (one.trigger and other.trigger and other.trigger.any_data):
        return False
    firm = set(other.trigger.firm)
    return _alike(other, one) and len(firm) > 1 and firm < set(one.trigger.firm)


def _alike(one: Finding, other: Finding) -> bool:
    def symptom(f: Finding) -> tuple[object, ...]:
        return f.case.kernel, f.target, f.against, f.known, f.kind, f.site, f.breaks

    return not one.known and symptom(one) == symptom(other)


def _covers(one: Finding, other: Finding, loosely: bool = False) -> bool:
    return one.covers(other.kind, other.site, other.breaks, other.facts, loosely)


def _includes(one: Finding, other: Finding) -> bool:
    def character(trigger: Trigger) -> tuple[object, ...]:
        words = [need for need in trigger.needs if need.isidentifier()]  # flags and events
        return trigger.features, sorted(words), trigger.rare_data

    if not _alike(one, other) or one.trigger is None:
        return False
    if other.trigger is None:  # a run was cut short before it was shrunk
        return other.repeats and _covers(one, other)
    if one.kind == "exception" and (one.message, one.stack) == (other.message, other.stack):
        return True
    if one.trigger.rare_data and other.trigger.any_data:
        return False
    return (
        _covers(one, other)
        or _is_special_case(other, one)
        or (_covers(one, other, loosely=True) and _covers(other, one, loosely=True))
        or (bool(one.trigger.features) and character(one.trigger) == character(other.trigger))
    )
