"""Runs units of work for one subject. A unit's result depends on its seed and index alone."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.files import located
from kfuzz.core.finding import ACCEPTED, Finding, Origin
from kfuzz.core.known_issue import KnownIssue, Source, acceptance_of
from kfuzz.core.oracle import blind_share, worst_ulps
from kfuzz.core.results import UNIT_CASES, Counts, Identity, Subject, Tally, Unit, UnitResult
from kfuzz.core.target_names import plain_name
from kfuzz.core.tracing import Tracer
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import diagnosis
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.diagnose.replay import Replayed, replay
from kfuzz.engine.diagnose.same_fault import (
    accepts,
    has_symptom_of,
    known_to_hang,
)
from kfuzz.engine.run.compiling import CompileWatch
from kfuzz.engine.run.given_cases import given_case, reduced, state_of
from kfuzz.engine.run.new_findings import FailedCase, NewFindings
from kfuzz.engine.run.progress import saving_progress
from kfuzz.engine.search.cases import ChosenCase, SearchSpace, search
from kfuzz.engine.search.census import Census
from kfuzz.engine.search.explorer import CASES_A_UNIT, Explorer
from kfuzz.engine.search.given import Given
from kfuzz.space.space import Space

ROUND = 34  # cases between two looks at the coverage
# A fault that is easy to hit would be shrunk anew in every unit. So each unit also knows the
# findings of the first few. Any worker can work those out for itself, and does so only once it
# meets a failure, which keeps results the same however the units are shared out.
EARLY_UNITS = 3


class UnitRunner:
    def __init__(
        self,
        subject: Subject,
        comparison: Comparison,
        search_space: SearchSpace,
        targets: Mapping[str, Identity] | None = None,
        supports: Sequence[str] = (),
        layers: Mapping[str, str] | None = None,
    ) -> None:
        """`targets`, `supports` and the states of `layers` are only passed on to the results."""
        self.targets, self.layers = dict(targets or {}), dict(layers or {})
        self.narrowed_by = [*(each.text for each in search_space.conditions), *supports]
        self.subject, self.comparison, self.search_space = subject, comparison, search_space
        self.census = Census(search_space, comparison.space)
        self._early_findings: dict[tuple[int, int], list[Finding]] = {}
        self._explorer: Explorer | None = None
        self._replayed: dict[str, Replayed] = {}  # remembered findings, by id

    def run(self, unit: Unit, drafts: Path | None = None) -> UnitResult:
        """New findings are also written into `drafts` at once, in case the unit never ends."""
        target, code = self.comparison.target, {}
        tracer, compiled_before = target.tracer(), self.comparison.compilations
        try:
            still_failing, fixed = self._replay_remembered(unit.remembered)
            running = _RunningUnit(self, unit, drafts, still_failing)
            with saving_progress(running.tally, drafts) as save_progress:
                running.run(save_progress, tracer)
            if tracer:
                code[plain_name(target.name)] = tracer.coverage()
        finally:
            if tracer:
                tracer.close()
            if unit.given is None:
                self.comparison.between_units()
            else:
                self.comparison.reset()  # or it would keep the large case among its calls
        tally = running.tally
        tally.compilations = self.comparison.compilations - compiled_before
        self.census.fill(tally, unit.is_first, time.time() + (unit.seconds or math.inf))
        if unit.index < EARLY_UNITS and tally.cases + tally.refused == UNIT_CASES:
            self._early_findings[unit.seed, unit.index] = list(running.new.found.values())
        found = {finding.id: finding for finding in still_failing if unit.is_first}
        found |= running.new.found
        findings = [*found.values(), *running.known.values()]
        states = (self.layers if unit.is_first else {}) | running.layers
        layers = {plain_name(target.name): states} if states else {}
        fixed = fixed if unit.is_first else []
        return UnitResult(tally, findings, fixed, self.targets, code, layers)

    def explorer(self, unit: Unit, key: str) -> Explorer | None:
        """It is kept from unit to unit, so that it need not learn again what it has learnt."""
        has_valid = self.search_space.valid.space.breaks is None
        is_stale = self._explorer is None or self._explorer.key != key
        # Each case that it chose would be a new form.
        may_explore = has_valid and not self.search_space.jit
        if may_explore and is_stale and (tracer := self.comparison.target.tracer()):
            earlier = unit.learned.points if unit.learned else []
            self._explorer = Explorer(self.search_space, tracer, key, earlier)
        return self._explorer

    def _replay_remembered(
        self, remembered: Sequence[Finding]
    ) -> tuple[list[Finding], list[Finding]]:
        """Those that still fail, and those that have been fixed since they were last replayed."""
        still_failing, fixed = [], []
        for stored in remembered:
            if stored.id not in self._replayed:
                with located(f"the earlier finding {stored.id}"):
                    self._replayed[stored.id] = self._replay(stored)
            result, now = self._replayed[stored.id], self._replayed[stored.id].failure
            finding = replace(stored, hits=0, fixed=False, target=self.subject.target)
            finding.regression = bool(now) and (stored.fixed or stored.regression)
            if now and stored.fixed:  # its message may say how it was refused meanwhile
                finding.message = now.message
            if now and now.known == [ACCEPTED]:  # by the configuration, and so no news
                continue
            if now is None or now.known:
                if result.refused is not None:
                    finding.message = f"now refused: {result.refused}"
                if stored.known:
                    finding.lapsed_acceptance = acceptance_of(stored)
                if not stored.fixed:
                    fixed.append(replace(finding, fixed=True))
            elif not has_symptom_of(stored, now.symptom):
                # It fails in another way, which nobody has accepted.
                still_failing.append(
                    replace(now, id=f"{stored.id}-{now.kind}", trigger=stored.trigger)
                )
            elif stored.known or not any(
                each.known and accepts(each, stored, now) for each in still_failing
            ):
                still_failing.append(finding)
        return still_failing, fixed

    def _replay(self, stored: Finding) -> Replayed:
        """A run holds a target only to the cases that it claims to support now."""
        case, _ = diagnosis.restored(self.comparison, stored)
        broken = self.comparison.space.broken_rules(self.comparison.space.facts(case.facts))
        if broken and not (stored.breaks or stored.known):
            return Replayed(refused=f"the target supports only {broken[0].condition}")
        return replay(self.comparison, stored)

    def early_findings(self, unit: Unit) -> Iterator[Finding]:
        # A timed run does not repeat anyway, and has no time to work them out again.
        is_timed = unit.seconds or unit.deadline
        # A small case is far cheaper to diagnose than a given one, so those draw on the first too.
        for index in range(min(unit.index, EARLY_UNITS) if unit.given is None else 1):
            if (unit.seed, index) not in self._early_findings and not is_timed:
                self.run(
                    Unit(
                        unit.subject,
                        unit.seed,
                        index,
                        remembered=unit.remembered,
                        learned=unit.learned,
                    )
                )
            yield from self._early_findings.get((unit.seed, index), ())


class _RunningUnit:
    """One unit, as it runs."""

    def __init__(
        self, runner: UnitRunner, unit: Unit, drafts: Path | None, still_failing: list[Finding]
    ) -> None:
        self.runner, self.comparison = runner, runner.comparison
        self.unit = unit
        self.tally = Tally(unit.subject, narrowed_by=runner.narrowed_by)
        if dtype := self.comparison.kernel.signature.knobs.get("dtype"):
            self.tally.by_dtype = dict.fromkeys(map(str, dtype.values), Counts())
        self.key = f"{unit.seed} {unit.subject.kernel} {plain_name(unit.subject.target)}"
        self.explorer = runner.explorer(unit, self.key)
        self.compile_watch = CompileWatch(self.comparison)
        self.layers: dict[str, str] = {}
        self.hits: Counter[str] = Counter()
        self.known: dict[str, Finding] = {}
        self.deadline = min(unit.deadline or math.inf, time.time() + (unit.seconds or math.inf))
        within = [each.text for each in runner.search_space.conditions]
        self.new = NewFindings(self.comparison, unit, self.deadline, within, still_failing, drafts)

    @property
    def _given(self) -> Given | None:
        return None if self.unit.given is None else self.runner.search_space.given[self.unit.given]

    def _cases(self) -> Iterator[ChosenCase]:
        if self._given:
            yield given_case(self.comparison, self._given, self.key)
            return
        searched = search(self.runner.search_space, self.key, self.unit.index, self.hits)
        if self.explorer is None:
            yield from searched
            return
        # They take turns in tens, so that a short unit has both and neighbours stay together.
        explored = self.explorer.cases(self.unit.index, self.deadline)
        while True:
            yield from islice(explored, CASES_A_UNIT // 10)
            yield from islice(searched, (UNIT_CASES - CASES_A_UNIT) // 10)

    def run(self, save_progress: Callable[[], None], tracer: Tracer | None) -> None:
        unit, search_space = self.unit, self.runner.search_space
        judged: list[Facts] = []
        refused: list[Facts] = []
        for index, (case, space, source) in enumerate(islice(self._cases(), unit.cases)):
            breaks = space.breaks.name if space.breaks else None
            verdict = self._judge(case, breaks)
            if tracer and verdict.has_returned:
                tracer.count(case)
            if self.tally.by_dtype and not breaks:
                self.tally.count_dtype(str(case.facts["dtype"]), _counted(verdict))
            if verdict.refused is not None:
                self.tally.refused += 1
                self.tally.refusal = self.tally.refusal or verdict.refused
                if not breaks:
                    refused.append(case.facts)
            else:
                self.tally.cases += 1
                self.tally.sources[source.value] = self.tally.sources.get(source.value, 0) + 1
                if breaks:
                    self.tally.negative += 1
                else:
                    judged.append(case.facts | verdict.events)
                    self.tally.count_outputs(
                        0 if verdict.failure else blind_share(verdict.expected)
                    )
                if isinstance(verdict.outcome, dict):
                    self.tally.count_error(worst_ulps(verdict.expected, verdict.outcome))
            save_progress()
            if self._given:
                self.layers = dict.fromkeys(self._given.names, state_of(self._given, verdict))
            if verdict.failure:
                self.tally.failed += 1
                origin = Origin(unit.seed, unit.index * UNIT_CASES + index)
                self._record(case, space, breaks, verdict, origin)
            has_new = not all(finding.known for finding in self.new.found.values())
            if (unit.fail_fast and has_new) or time.time() > self.deadline:
                break
            if len(judged) == ROUND:
                self.hits.update(search_space.coverage.hits(judged))
                judged.clear()
        self.hits.update(search_space.coverage.hits(judged))
        self.tally.hits = dict(self.hits)
        self.tally.refusals = dict(search_space.coverage.hits(refused))
        if self.explorer and not self._given:
            self.tally.learned = self.explorer.learned()
        if unit.is_first and not self.comparison.jit:
            self.tally.seems_to_compile = self.compile_watch.seems_to_compile()
        self.new.revise()
        if given := self._given:
            for finding in (*self.new.found.values(), *self.known.values()):
                finding.layer = given.names[0]

    def _record(
        self,
        case: CaseWithFacts,
        space: Space,
        breaks: str | None,
        verdict: Verdict,
        origin: Origin,
    ) -> None:
        history = self.comparison.target.earlier_calls()  # before any trial adds to it
        known = known_issues(self.comparison, case, breaks, verdict)
        for issue in known:
            self._count_known(issue, case, breaks, verdict, origin)
        if known:
            return
        if self.new.earlier is None:
            early = () if self.unit.fail_fast else self.runner.early_findings(self.unit)
            self.new.earlier = list(early)
            self.comparison.between_units()  # whether or not the early units had to run just now
        if self._given and not self._given.case:
            case, verdict = reduced(self.comparison, case, verdict)
        self.new.record(FailedCase(case, verdict, space, origin, history))

    def _count_known(
        self,
        issue: KnownIssue,
        case: CaseWithFacts,
        breaks: str | None,
        verdict: Verdict,
        origin: Origin,
    ) -> None:
        """The run shrinks one case of a vendor's defect. Of an accepted one, it keeps the least."""
        if issue.source is Source.VENDOR and issue.name in self.known:
            self.known[issue.name].hits += 1
            return
        draft = diagnosis.draft(self.comparison, case, verdict, breaks, origin, [issue])
        held = self.known.get(draft.id, replace(draft, hits=0))
        least = min(held, draft, key=lambda finding: finding.elements)
        self.known[draft.id] = replace(least, hits=held.hits + 1)

    def _judge(self, case: CaseWithFacts, breaks: str | None) -> Verdict:
        if reason := known_to_hang(self.comparison, case, breaks, self.new.explainers()):
            return Verdict(refused=f"not run, as {reason}")
        began = time.monotonic()
        verdict = self.comparison.judge(case, breaks)
        if isinstance(verdict.outcome, dict):
            self.compile_watch.note(case, time.monotonic() - began)
        return verdict


def _counted(verdict: Verdict) -> Counts:
    if verdict.refused is not None:
        return Counts(refused=1)
    return Counts(failed=1) if verdict.failure else Counts(passed=1)
