"""Merges the results of units. The outcome does not depend on the order in which they arrive."""

from collections.abc import Collection, Mapping

import msgspec

from kfuzz.core.finding import Finding, Origin
from kfuzz.core.results import (
    FAILED,
    NOT_ASKED,
    NOT_RUN,
    PASSED,
    UNIT_CASES,
    Identity,
    ModelWork,
    Subject,
    Tally,
    UnitResult,
)
from kfuzz.core.target_names import plain_name
from kfuzz.core.tracing import CodeCoverage
from kfuzz.engine.diagnose.joining import joined, joined_symptoms, mark_related, with_terms_of


class Merge:
    def __init__(self) -> None:
        self.tallies: dict[Subject, Tally] = {}
        self.candidates: dict[str, Finding] = {}  # the best finding for each id
        self.subjects: dict[str, Subject] = {}  # the subject that each candidate came from
        self.fixed: dict[str, Finding] = {}
        self.targets: dict[str, Identity] = {}
        self._layers: dict[str, dict[str, dict[str, str]]] = {}  # by target, file and name
        self.models: dict[str, ModelWork] = {}
        self.code: dict[str, CodeCoverage] = {}

    def add(self, result: UnitResult) -> None:
        subject = result.tally.subject
        self.tallies.setdefault(subject, Tally(subject)).add(result.tally)
        # One finding covers a defect on every kernel and chip, so count its hits per subject too.
        defect_hits = {
            finding.id: finding.hits for finding in result.findings if finding.is_vendors
        }
        self.tallies[subject].add(Tally(subject, defect_hits=defect_hits))
        self.targets |= result.targets
        self.models |= result.models
        self.add_code(result.code)
        self.add_layers(result.layers, [subject])
        self.fixed |= {finding.id: finding for finding in result.fixed}
        for finding in result.findings:
            if self.add_finding(finding):
                self.subjects[finding.id] = subject

    def add_code(self, code: Mapping[str, CodeCoverage]) -> None:
        for target, coverage in code.items():
            self.code.setdefault(target, CodeCoverage()).add(coverage)

    def add_layers(
        self, layers: Mapping[str, Mapping[str, str]], subjects: Collection[Subject]
    ) -> None:
        """Add the results of a network's layers, under the file name that `subjects` give.

        If the layers come from several files, their names already include the file.
        """
        for target, states in layers.items():
            files = {
                subject.given_file
                for subject in subjects
                if plain_name(subject.target) == target and subject.given_file
            }
            by_file = self._layers.setdefault(target, {})
            _add_states(by_file.setdefault(files.pop() if len(files) == 1 else "", {}), states)

    @property
    def layers(self) -> dict[str, dict[str, str]]:
        """The layers' results by target and name. With several files, names get a file prefix."""
        layers: dict[str, dict[str, str]] = {}
        for target, by_file in self._layers.items():
            for file, states in sorted(by_file.items()):
                prefix = f"{file}: " if file and len(by_file) > 1 else ""
                named = {prefix + name: state for name, state in states.items()}
                _add_states(layers.setdefault(target, {}), named)
        return layers

    def add_finding(self, finding: Finding) -> bool:
        """Add a finding, and return whether it is now the best one with its id."""
        held = self.candidates.get(finding.id)
        better = held is None or _preference(finding) < _preference(held)
        best = finding if better or held is None else held
        best = with_terms_of(with_terms_of(best, finding), held or finding)
        hits = finding.hits + (held.hits if held else 0)
        self.candidates[finding.id] = msgspec.structs.replace(
            best,
            hits=hits,
            layer=_layer(finding, held or finding),
            other_symptoms=joined_symptoms(best, finding, held or finding),
            replaces=sorted({*finding.replaces, *(held or finding).replaces}),
        )
        return better

    def put_shrunk(self, finding: Finding) -> None:
        """Replace a known defect with its shrunk version, keeping the hits counted meanwhile."""
        hits = self.candidates[finding.id].hits
        self.candidates[finding.id] = msgspec.structs.replace(finding, hits=hits)

    def findings(self) -> list[Finding]:
        """Return one finding per bug, new ones first. Units may describe one bug differently."""
        kept: list[Finding] = []
        for finding in sorted(self.candidates.values(), key=_size):
            # Joining may widen a trigger, which may then cover a finding that was separate so far.
            while pair := _first_joined(kept, finding):
                place, finding = pair
                del kept[place]
            kept = sorted([*kept, msgspec.structs.replace(finding)], key=_size)
        mark_related(kept)
        return sorted(
            kept, key=lambda f: (bool(f.known), f.known, f.case.kernel, f.target, -f.hits)
        )


def _add_states(held: dict[str, str], states: Mapping[str, str]) -> None:
    for name, state in states.items():
        held[name] = min(held.get(name, state), state, key=_how_little_known)


def _how_little_known(state: str) -> tuple[int, str]:
    """Return a sort key that puts the most informative result of a layer first.

    Each unit knows the results only for its own kernel's layers.
    """
    order = {FAILED: 0, PASSED: 1, NOT_RUN: 3}
    is_elsewhere = state.endswith(NOT_ASKED)
    return order.get(state.partition(":")[0], 4 if is_elsewhere else 2), state


def _layer(*findings: Finding) -> str:
    return min((finding.layer for finding in findings if finding.layer), default="")


def _preference(finding: Finding) -> tuple[object, ...]:
    origin = finding.origin or Origin(0, 0)
    if finding.is_vendors:  # the first in the units' order is the one that gets shrunk
        return (origin.index // UNIT_CASES, finding.case.kernel, finding.target, origin)
    # Runs may accept different findings. One that is new in any run is new in the merge.
    return (bool(finding.known), finding.id not in finding.replaces, *_size(finding), origin)


def _size(finding: Finding) -> tuple[bool, bool, bool, int, int, str]:
    """Return a sort key: finished findings first, then earlier runs', so those keep their ids."""
    needs = len(finding.trigger.needs) if finding.trigger else 0
    unfinished = (finding.provisional, not finding.shrunk)
    return *unfinished, not finding.first_seen, finding.elements, needs, finding.id


def _first_joined(kept: list[Finding], finding: Finding) -> tuple[int, Finding] | None:
    for place, other in enumerate(kept):
        if both := joined(*sorted((other, finding), key=_size)):
            days = (part.first_seen for part in (other, finding) if part.first_seen)
            return place, msgspec.structs.replace(
                both,
                layer=_layer(other, finding),
                first_seen=min(days, default=""),
                regression=other.regression or finding.regression,
            )
    return None
