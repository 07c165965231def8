"""Merges the results of units. The outcome does not depend on the order in which they come."""

import msgspec

from kfuzz.core.finding import Finding, Origin, Trigger
from kfuzz.core.results import UNIT_CASES, Subject, Tally, UnitResult


class Merge:
    def __init__(self) -> None:
        self.tallies: dict[Subject, Tally] = {}
        self.candidates: dict[str, Finding] = {}  # the best of each id
        self.subjects: dict[str, Subject] = {}  # where that one came from

    def add(self, result: UnitResult) -> None:
        subject = result.tally.subject
        self.tallies.setdefault(subject, Tally(subject)).add(result.tally)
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
        """
        kept: list[Finding] = []
        for finding in sorted(self.candidates.values(), key=_size):
            same = next((each for each in kept if _includes(each, finding)), None)
            if same:
                same.hits += finding.hits
                if same.trigger and finding.trigger and not _covers(same, finding):
                    also = [*same.trigger.also, finding.trigger.needs]
                    same.trigger = msgspec.structs.replace(same.trigger, also=also)
            else:
                kept.append(msgspec.structs.replace(finding))
        return sorted(
            kept, key=lambda f: (bool(f.known), f.known, f.case.kernel, f.target, -f.hits)
        )


def _preference(finding: Finding) -> tuple[object, ...]:
    origin = finding.origin or Origin(0, 0)
    if finding.known:  # the first in the units' order is the one that gets shrunk
        return (origin.index // UNIT_CASES, finding.case.kernel, finding.target)
    return (*_size(finding), origin)


def _size(finding: Finding) -> tuple[bool, int, int, str]:
    needs = len(finding.trigger.needs) if finding.trigger else 0
    return not finding.shrunk, finding.elements, needs, finding.id


def _covers(one: Finding, other: Finding, loosely: bool = False) -> bool:
    return one.covers(other.kind, other.site, other.breaks, other.facts, loosely)


def _includes(one: Finding, other: Finding) -> bool:
    def symptom(f: Finding) -> tuple[object, ...]:
        return f.case.kernel, f.target, f.against, f.known, f.kind, f.site, f.breaks

    def character(trigger: Trigger) -> tuple[object, ...]:
        words = [need for need in trigger.needs if need.isidentifier()]  # flags and events
        return trigger.features, sorted(words), trigger.rare_data

    if symptom(one) != symptom(other) or one.trigger is None or other.trigger is None:
        return False
    if one.trigger.rare_data and other.trigger.any_data:
        return False
    return (
        _covers(one, other)
        or (_covers(one, other, loosely=True) and _covers(other, one, loosely=True))
        or (bool(one.trigger.features) and character(one.trigger) == character(other.trigger))
    )
