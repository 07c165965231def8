"""Runs units of work for one subject. A unit's result depends on its seed and index alone."""

import math
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.files import located, write_json
from kfuzz.core.finding import ACCEPTED, Finding, Origin, replay_command
from kfuzz.core.results import UNIT_CASES, Subject, Tally, Unit, UnitResult
from kfuzz.core.target import plain_name
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import diagnosis
from kfuzz.engine.diagnose.replay import Replayed, replay
from kfuzz.engine.diagnose.same_fault import explaining, failing_on_any_data
from kfuzz.engine.search.cases import SearchSpace, search
from kfuzz.space.space import Space
from kfuzz.space.where import Region

ROUND = 34  # cases between two looks at the coverage
# A fault that is easy to hit would be shrunk anew in every unit. So each unit also knows the
# findings of the first few. Any worker can work those out for itself, and does so only once it
# meets a failure, which keeps results the same however the units are shared out.
SCOUTS = 3
# Past this many new findings in a unit, the target is broken in more ways than a reader can use.
MOST_FINDINGS = 12
GRACE_SECONDS = 10  # for shrinking, and again for triage, once a timed run is over


class UnitRunner:
    def __init__(self, subject: Subject, comparison: Comparison, search_space: SearchSpace) -> None:
        self.subject, self.comparison, self.search_space = subject, comparison, search_space
        self._scouted: dict[tuple[int, int], list[Finding]] = {}
        self._replayed: dict[str, Replayed] = {}  # remembered findings, by id

    def run(self, unit: Unit, drafts: Path | None = None) -> UnitResult:
        """New findings are also written into `drafts` at once, in case the unit never ends."""
        try:
            standing, fixed = self._recall(unit.remembered)
            shift = _RunningUnit(self, unit, drafts, standing)
            shift.work()
        finally:
            self.comparison.rest()
        tally = shift.tally
        coverage = self.search_space.coverage
        # In a timed run, a bin that there is no time to rule out is counted, and so is a hole.
        until = time.time() + (unit.seconds or math.inf)
        counted = (
            each
            for each in coverage.bins
            if shift.hits[each.name]
            or (unit.is_first and (time.time() > until or coverage.witness(each)))
        )
        tally.bins = {each.name: each.group for each in counted}
        if unit.index < SCOUTS and tally.cases + tally.refused == UNIT_CASES:
            self._scouted[unit.seed, unit.index] = list(shift.new.values())
        found = {finding.id: finding for finding in standing if unit.is_first} | shift.new
        return UnitResult(tally, [*found.values(), *shift.known.values()], fixed * unit.is_first)

    def _recall(self, remembered: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
        """Those that still fail, and those that have been fixed since they were last replayed."""
        standing, fixed = [], []
        for stored in remembered:
            if stored.id not in self._replayed:
                with located(f"the earlier finding {stored.id}"):
                    self._replayed[stored.id] = replay(self.comparison, stored)
            result, now = self._replayed[stored.id], self._replayed[stored.id].failure
            finding = replace(stored, hits=0, fixed=False, target=self.subject.target)
            if now and now.known == [ACCEPTED]:  # by the configuration, and so no news
                continue
            if now is None or now.known:
                how = "" if result.refused is None else f"now refused: {result.refused}"
                fixed += (
                    []
                    if stored.fixed
                    else [replace(finding, fixed=True, message=how or stored.message)]
                )
            elif (now.kind, now.site) != (stored.kind, stored.site):
                # It fails in another way, which nobody has accepted.
                standing.append(replace(now, id=f"{stored.id}-{now.kind}", trigger=stored.trigger))
            elif stored.known or not any(
                each.known and each.covers(now.kind, now.site, now.breaks, now.facts)
                for each in standing
            ):
                standing.append(finding)
        return standing, fixed

    def scouted(self, unit: Unit) -> Iterator[Finding]:
        for index in range(min(unit.index, SCOUTS)):
            if (unit.seed, index) not in self._scouted:
                self.run(Unit(unit.subject, unit.seed, index, remembered=unit.remembered))
            yield from self._scouted[unit.seed, index]


class _RunningUnit:
    """One unit, as it runs."""

    def __init__(
        self, runner: UnitRunner, unit: Unit, drafts: Path | None, standing: list[Finding]
    ) -> None:
        self.standing = standing
        self.runner, self.comparison = runner, runner.comparison
        self.unit, self.drafts = unit, drafts
        self.tally = Tally(unit.subject)
        self.hits: Counter[str] = Counter()
        self.new: dict[str, Finding] = {}
        self.known: dict[str, Finding] = {}
        self.earlier: list[Finding] | None = None
        limits = (unit.deadline, unit.seconds and time.time() + unit.seconds)
        self.deadline = min(filter(None, limits), default=float("inf"))

    def work(self) -> None:
        unit, search_space = self.unit, self.runner.search_space
        key = f"{unit.seed} {unit.subject.kernel} {plain_name(unit.subject.target)}"
        judged: list[Facts] = []
        cases = islice(search(search_space, key, unit.index, self.hits), unit.cases)
        for index, (specimen, region) in enumerate(cases):
            breaks = region.space.breaks.name if region.space.breaks else None
            verdict = self._judge(specimen, breaks)
            if verdict.refused is not None:
                self.tally.refused += 1
                self.tally.refusal = self.tally.refusal or verdict.refused
            else:
                self.tally.cases += 1
                self.tally.negative += bool(breaks)
                judged += [] if breaks else [specimen.facts | verdict.events]
            if verdict.failure:
                self.tally.failed += 1
                origin = Origin(unit.seed, unit.index * UNIT_CASES + index)
                self._record(specimen, region, breaks, verdict, origin)
            if (
                unit.fail_fast and not all(finding.known for finding in self.new.values())
            ) or time.time() > self.deadline:
                break
            if len(judged) == ROUND:
                self.hits.update(search_space.coverage.hits(judged))
                judged.clear()
        self.hits.update(search_space.coverage.hits(judged))
        self.tally.hits = dict(self.hits)

    def _record(
        self,
        specimen: CaseWithFacts,
        region: Region,
        breaks: str | None,
        verdict: Verdict,
        origin: Origin,
    ) -> None:
        history = self.comparison.target.earlier_calls()  # before any trial adds to it
        known = self.comparison.known(specimen.case, breaks, verdict)
        for name in known:
            self._count_known(name, specimen, breaks, verdict, origin)
        if known:
            return
        if self.earlier is None:
            self.earlier = [] if self.unit.fail_fast else list(self.runner.scouted(self.unit))
            self.comparison.rest()  # whether or not the scouts had to run just now
        if finding := self._finding_for(specimen, region.space, verdict, origin, history):
            self.new.setdefault(finding.id, replace(finding, hits=0)).hits += 1

    def _count_known(
        self,
        name: str,
        specimen: CaseWithFacts,
        breaks: str | None,
        verdict: Verdict,
        origin: Origin,
    ) -> None:
        """The run shrinks one case of a vendor's defect. Of an accepted one, it keeps the least."""
        if name in self.known:
            self.known[name].hits += 1
            return
        draft = diagnosis.draft(self.comparison, specimen, verdict, breaks, origin, [name])
        held = self.known.get(draft.id, replace(draft, hits=0))
        least = min(held, draft, key=lambda finding: finding.elements)
        self.known[draft.id] = replace(least, hits=held.hits + 1)

    def _finding_for(
        self,
        specimen: CaseWithFacts,
        space: Space,
        verdict: Verdict,
        origin: Origin,
        history: Sequence[Case],
    ) -> Finding | None:
        breaks, others = space.breaks.name if space.breaks else None, self._others()
        if earlier := explaining(self.comparison, space, specimen, verdict, others):
            # A trigger that leaves the data open is broad, and would hide a plain fault within it.
            plain = earlier.needs_rare_data and failing_on_any_data(
                self.comparison, space, specimen
            )
            if not plain:
                return earlier
            specimen, verdict = plain
            others = [each for each in others if not each.needs_rare_data]
        if sum(not finding.known for finding in self.new.values()) >= MOST_FINDINGS:
            return None
        first = diagnosis.draft(self.comparison, specimen, verdict, breaks, origin)
        self._save(first)
        seconds = min(max(self.deadline - time.time(), GRACE_SECONDS), diagnosis.BACKSTOP_SECONDS)
        finding = diagnosis.diagnose_new(
            self.comparison, space, specimen, first, others, seconds, history
        )
        if any(finding is each for each in others):
            self._discard(first)
            return finding
        if finding.trigger:
            finding.trigger.within = list(self.runner.search_space.conditions)
        if any(each.id == finding.id for each in self.standing):  # in other words, yet not covered
            finding.id = first.id
        self._save(finding)
        if finding.id != first.id:
            self._discard(first)
        return finding

    def _others(self) -> list[Finding]:
        return [*self.standing, *(self.earlier or ()), *self.new.values()]

    def _judge(self, specimen: CaseWithFacts, breaks: str | None) -> Verdict:
        for finding in self._others():
            # Running it would only cost a timeout, unless triage ended before it learnt anything.
            learnt = finding.trigger and (finding.trigger.needs or finding.trigger.independent)
            if learnt and finding.covers("hang", "", breaks, specimen.facts):
                return Verdict(refused=f"not run, as it would hang like {finding.id}")
        if excuse := self.comparison.excuse(specimen.case, "hang"):
            return Verdict(refused=f"not run, as it is known to hang where {excuse.where}")
        return self.comparison.judge(specimen.case, breaks)

    def _save(self, finding: Finding) -> None:
        if self.drafts:
            file = self.drafts / f"{finding.id}.json"
            finding.replay = shlex.join(replay_command(finding, file))
            write_json(file, finding)

    def _discard(self, draft: Finding) -> None:
        if self.drafts:
            (self.drafts / f"{draft.id}.json").unlink(missing_ok=True)
