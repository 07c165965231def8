"""Puts each of a unit's new failures down to a finding, and makes the findings that are lacking."""

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.files import write_json
from kfuzz.core.finding import Finding, Origin, replay_command
from kfuzz.core.results import Unit
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import diagnosis, same_fault
from kfuzz.engine.diagnose.joining import joined
from kfuzz.engine.diagnose.replay import earlier_calls
from kfuzz.engine.diagnose.symptoms import alike
from kfuzz.space.conditions import parse
from kfuzz.space.space import Space

# Past this many new findings in a unit, the target is broken in more ways than a reader can use.
MOST_FINDINGS = 12
# In each unit, so many failures are shrunk to check that an accepted finding is really their fault.
# Fewer will do for a new finding, which fails the run anyway.
MOST_CONFIRMED = 10
# So many failures of each finding are moved out of its trigger, to see whether they still fail.
MOST_MOVED_OUT, MOST_MOVED_OUT_WITH_JIT = 12, 1
MOST_TAME = 3  # failures on small values, inside a trigger that needs others, that are diagnosed


class FailedCase(NamedTuple):
    case: CaseWithFacts
    verdict: Verdict
    space: Space  # that it was drawn from
    origin: Origin
    history: Sequence[Case]  # the calls before it
    needs_no_data: bool = False  # it lies within the trigger of a fault that does need some


class NewFindings:
    def __init__(
        self,
        comparison: Comparison,
        unit: Unit,
        deadline: float,
        within: list[str],
        remembered: list[Finding],
        drafts: Path | None,
    ) -> None:
        """`within` are the run's conditions. `remembered` are earlier runs' that still fail."""
        self.comparison, self.unit, self.deadline = comparison, unit, deadline
        self.within, self.remembered, self.drafts = within, remembered, drafts
        self.earlier: list[Finding] | None = None  # those of the run's first units, once needed
        self.found: dict[str, Finding] = {}  # each with this unit's hits
        self._spaces: dict[str, Space] = {}  # of those made here, oldest first
        self._confirmed = 0  # failures that shrinking has put down to a broad trigger
        self._tame_found = 0
        self._moved_out: Counter[str] = Counter()

    def explainers(self) -> list[Finding]:
        # One that an earlier run left unfinished explains nothing, so that this run may finish it.
        finished = (each for each in self.remembered if each.known or not each.provisional)
        every = (*finished, *(self.earlier or ()), *self.found.values())
        return list({finding.id: finding for finding in every}.values())

    def record(self, failed: FailedCase) -> None:
        case, verdict, space, _, history, _ = failed
        others = self.explainers()
        finding = same_fault.explaining(self.comparison, space, case, verdict, others, history)
        if finding is None:
            finding = self._diagnosed(failed, others)
            if finding and not self.unit.fail_fast and same_fault.slipped(finding, case, verdict):
                self._diagnosed(failed, self.explainers())
        elif inside := self._another_inside(finding, failed):
            others = [each for each in others if each is not finding and not each.needs_rare_data]
            finding = self._diagnosed(inside, others)
        elif outside := self._another_outside(finding, failed):
            self._diagnosed(outside, others)
        if finding:
            self.found.setdefault(finding.id, replace(finding, hits=0)).hits += 1

    def revise(self) -> None:
        """Diagnoses a finding again if a later one, then unknown, may have spoilt its trigger."""
        made = list(self._spaces)
        for place, name in enumerate(made):
            old = self.found[name]
            others = [e for e in self.explainers() if e.id != name and not joined(old, e)]
            later = (each for each in others if each.id in made[place + 1 :])
            is_spoilt = any(alike(each.symptom, old.symptom) for each in later)
            if not (is_spoilt and old.trigger) or time.time() > self.deadline:
                continue
            case, _ = diagnosis.restored(self.comparison, old)
            space, before = self._spaces[name], earlier_calls(self.comparison, old)
            new = self._diagnose_new(space, case, old, others, before)
            if new.trigger and not new.provisional and all(new is not each for each in others):
                self._discard(self.found.pop(name))
                new.other_symptoms = new.other_symptoms or old.other_symptoms
                self._keep(new, space).hits += old.hits

    def _diagnosed(self, failed: FailedCase, others: Sequence[Finding]) -> Finding | None:
        if sum(not finding.known for finding in self.found.values()) >= MOST_FINDINGS:
            return None
        case, verdict, space, origin, history, needs_no_data = failed
        breaks = space.breaks.name if space.breaks else None
        first = diagnosis.draft(self.comparison, case, verdict, breaks, origin)
        self._save(first)
        finding = self._diagnose_new(space, case, first, others, history, needs_no_data)
        if any(finding is each for each in others):
            self._discard(first)
            return finding
        # An earlier finding in the same words did not cover this case, so it is another fault.
        if any(each.id == finding.id for each in self.remembered):
            finding.id = first.id
        kept = self._keep(finding, space)
        if finding.id != first.id:
            self._discard(first)
        return kept

    def _diagnose_new(
        self,
        space: Space,
        case: CaseWithFacts,
        first: Finding,
        others: Sequence[Finding],
        history: Sequence[Case],
        needs_no_data: bool = False,
    ) -> Finding:
        seconds = self._seconds()
        return diagnosis.diagnose_new(
            self.comparison,
            space,
            case,
            first,
            others,
            seconds,
            history,
            needs_no_data=needs_no_data,
            sequence_seconds=min(seconds, diagnosis.BACKSTOP_SECONDS),
        )

    def _keep(self, finding: Finding, space: Space) -> Finding:
        if finding.trigger:
            finding.trigger.within = self.within
        self._save(finding)
        self._spaces.setdefault(finding.id, space)
        return self.found.setdefault(finding.id, replace(finding, hits=0))

    def _another_inside(self, finding: Finding, failed: FailedCase) -> FailedCase | None:
        """A trigger that leaves the data open is broad, and would hide other faults within it."""
        case, verdict, space, *_ = failed
        trigger = finding.trigger
        if trigger is None or finding.after:
            return None
        # Where an accepted trigger says which data it needs, any other fault shows outside it too.
        if finding.known and not all(space.can_evaluate(parse(text)) for text in trigger.needs):
            return None
        if not (trigger.any_data or trigger.is_exact) and self._tame_found < MOST_TAME:
            tame = same_fault.failing_on_tame_data(self.comparison, space, case, finding)
            rest = [each for each in self.explainers() if each.id != finding.id]
            if tame and not same_fault.explaining(self.comparison, space, *tame[:2], rest):
                self._tame_found += 1
                return FailedCase(*tame, failed.origin, (), needs_no_data=True)
        apart = None
        if finding.needs_rare_data:
            apart = same_fault.failing_on_any_data(self.comparison, space, case)
        most = 0
        if same_fault.is_accepted_on_some_data(finding):
            most = MOST_CONFIRMED
        elif trigger.is_broad:
            most = MOST_CONFIRMED // 3
        if self._confirmed < most and not apart:
            seconds = self._seconds()
            apart = same_fault.beyond_trigger(
                self.comparison, space, case, verdict, finding, seconds
            )
            if not apart:
                self._confirmed += 1
        return failed._replace(case=apart[0], verdict=apart[1]) if apart else None

    def _another_outside(self, finding: Finding, failed: FailedCase) -> FailedCase | None:
        most = MOST_MOVED_OUT_WITH_JIT if self.comparison.jit else MOST_MOVED_OUT
        if self._moved_out[finding.id] >= most:
            return None
        self._moved_out[finding.id] += 1
        others, space = self.explainers(), failed.space
        apart = same_fault.outside_of(self.comparison, space, failed.case, finding, others)
        if apart is None or same_fault.explaining(self.comparison, space, *apart, others):
            return None
        return FailedCase(*apart, space, failed.origin, self.comparison.target.earlier_calls())

    def _seconds(self) -> float:
        most = diagnosis.JIT_BACKSTOP_SECONDS if self.comparison.jit else diagnosis.BACKSTOP_SECONDS
        return min(max(self.deadline - time.time(), self.unit.grace), most)

    def _save(self, finding: Finding) -> None:
        if self.drafts:
            file = self.drafts / f"{finding.id}.json"
            finding.replay = shlex.join(replay_command(finding, file))
            write_json(file, finding)

    def _discard(self, draft: Finding) -> None:
        if self.drafts:
            (self.drafts / f"{draft.id}.json").unlink(missing_ok=True)
