"""Runs units of work for one subject. A unit's result depends on its seed and index alone."""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.finding import Finding, Origin
from kfuzz.core.known_issue import KnownIssue, Source
from kfuzz.core.oracle import blind_share, is_wholly_unchecked, worst_ulps
from kfuzz.core.results import (
    UNIT_CASES,
    Counts,
    Identity,
    ModelWork,
    Subject,
    Tally,
    Unit,
    UnitResult,
)
from kfuzz.core.target_names import plain_name
from kfuzz.core.tracing import Tracer
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.attribution import explaining, known_to_hang
from kfuzz.engine.diagnose.diagnosis import BACKSTOP_SECONDS
from kfuzz.engine.diagnose.drafts import draft, restored
from kfuzz.engine.diagnose.known import calls_behind_defect, known_issues
from kfuzz.engine.diagnose.replay import earlier_calls, is_undiagnosed
from kfuzz.engine.diagnose.scope import covers, has_symptom_of
from kfuzz.engine.diagnose.trials import CHEAP, Trial, TrialLog
from kfuzz.engine.run.compiling import CompileWatch
from kfuzz.engine.run.corpus import Corpus, replay_key, with_past
from kfuzz.engine.run.draft_files import DraftFiles
from kfuzz.engine.run.expected_hangs import ExpectedHangs
from kfuzz.engine.run.given_cases import given_case, one_huge_case_at_a_time, state_of
from kfuzz.engine.run.new_findings import NewFindings
from kfuzz.engine.run.progress import saving_progress
from kfuzz.engine.run.remembered import Remembered
from kfuzz.engine.run.size_watch import SizeWatch
from kfuzz.engine.search.bin_reachability import BinReachability
from kfuzz.engine.search.cases import SMALL_A_UNIT, CaseSource, ChosenCase, large_cases, search
from kfuzz.engine.search.explorer import CASES_A_UNIT, Explorer
from kfuzz.engine.search.given import Given
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.space.space import Space

ROUND = 34  # cases between updates of the coverage counts
# A bug that is easy to hit would be shrunk again in every unit. So each unit also knows the
# findings of this many initial units. A worker recomputes them when it first sees a failure, which
# keeps results independent of how units are assigned to workers.
EARLY_UNITS = 3
SMALL_SHARE_OF_TIME = 0.75  # of a timed unit, so that a slow target also gets large cases
COMPILING_BACKSTOP_SECONDS = 600.0  # one compilation may take seconds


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
        self.models: dict[str, ModelWork] = {}
        self.narrowed_by = [*(condition.text for condition in search_space.conditions), *supports]
        self.subject, self.comparison, self.search_space = subject, comparison, search_space
        self.bin_reachability = BinReachability(search_space, comparison.space)
        self._early_findings: dict[tuple[int, int], list[Finding]] = {}
        self._explorer: Explorer | None = None
        self._remembered = Remembered(comparison, subject.target)

    def run(self, unit: Unit, drafts: Path | None = None) -> UnitResult:
        """Run one unit. New findings are written to `drafts` at once, in case it never finishes."""
        target, code = self.comparison.target, {}
        tracer, compiled_before = target.tracer(), self.comparison.compilations
        try:
            still_failing, fixed = self._remembered.replay(unit.remembered)
            running = _RunningUnit(self, unit, drafts, still_failing)
            with (
                one_huge_case_at_a_time(running.given),
                saving_progress(running.tally, drafts) as save_progress,
            ):
                running.run(save_progress, tracer)
            if tracer:
                code[plain_name(target.name)] = tracer.coverage()
        finally:
            if tracer:
                tracer.close()
            if unit.given is None:
                self.comparison.between_units()
            else:
                self.comparison.reset()  # or the large case would stay in the call history
        running.log.trials.clear()  # or their tensors would wait for a full garbage collection
        tally = running.tally
        tally.compilations = self.comparison.compilations - compiled_before
        self.bin_reachability.fill(tally, unit.is_first, time.time() + (unit.seconds or math.inf))
        if unit.index < EARLY_UNITS and tally.cases + tally.refused == UNIT_CASES:
            self._early_findings[unit.seed, unit.index] = list(running.new.found.values())
        found = {finding.id: finding for finding in still_failing if unit.is_first}
        # A bug may come back under its old id, but with a different case from the stored one.
        past = {finding.id: finding for finding in unit.remembered}
        for name, finding in running.new.found.items():
            found[name] = finding if finding.first_seen else with_past(finding, past.get(name))
        findings = [*found.values(), *running.known.values()]
        states = (self.layers if unit.is_first else {}) | running.layers
        layers = {plain_name(target.name): states} if states else {}
        fixed = fixed if unit.is_first else []
        tally.replayed = sorted(set(map(replay_key, unit.remembered))) if unit.is_first else []
        models = self.models if unit.is_first else {}
        return UnitResult(tally, findings, fixed, self.targets, code, layers, models)

    def explorer(self, unit: Unit, key: str) -> Explorer | None:
        """Return the explorer, if any. It is kept between units, with what it has learnt."""
        has_valid = self.search_space.valid.space.breaks is None
        is_stale = self._explorer is None or self._explorer.key != key
        # With `jit`, every case that the explorer chose would cost a compilation.
        may_explore = has_valid and not self.search_space.jit
        if may_explore and is_stale and (tracer := self.comparison.target.tracer()):
            earlier = unit.learned.points if unit.learned else []
            self._explorer = Explorer(self.search_space, tracer, key, earlier)
        return self._explorer

    def early_findings(self, unit: Unit) -> Iterator[Finding]:
        # A timed run is not reproducible anyway, and has no time to recompute them.
        is_timed = unit.seconds or unit.deadline
        # Given cases use the first unit's findings too, as small cases are far cheaper to diagnose.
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
    """The state of one unit while it runs."""

    def __init__(
        self, runner: UnitRunner, unit: Unit, drafts: Path | None, still_failing: list[Finding]
    ) -> None:
        self.runner, self.comparison = runner, runner.comparison
        self.unit = unit
        self.tally = Tally(unit.subject, narrowed_by=runner.narrowed_by)
        signature = self.comparison.kernel.signature
        self.dtype_knob = signature.dtype_knob
        if self.dtype_knob:
            self.tally.by_dtype = dict.fromkeys(signature.knobs[self.dtype_knob].values, Counts())
        self.key = f"{unit.seed} {unit.subject.kernel} {plain_name(unit.subject.target)}"
        self.explorer = runner.explorer(unit, self.key)
        self.compile_watch = CompileWatch(self.comparison)
        self.size_watch = SizeWatch(signature)
        self.layers: dict[str, str] = {}
        self.hits: Counter[str] = Counter()
        self.not_refused: list[Facts] = []  # of the valid cases
        self.known: dict[str, Finding] = {}
        self.hangs = ExpectedHangs(self.comparison, unit.index == 0)
        self.deadline = min(unit.deadline or math.inf, time.time() + (unit.seconds or math.inf))
        self.log = TrialLog(self.comparison)
        files = DraftFiles(drafts, Corpus(Path(unit.corpus)) if unit.corpus else None)
        within = runner.search_space.conditions
        self.new = NewFindings(
            self.log, self._seconds, within, still_failing, files, unit.fail_fast
        )

    def _seconds(self) -> float:
        backstop = COMPILING_BACKSTOP_SECONDS if self.comparison.jit else BACKSTOP_SECONDS
        left, grace = self.deadline - time.time(), self.unit.grace
        if self.given:  # every layer runs however late it is, so they share one period of grace
            grace = max(min(grace, left + grace), 0)
        return min(max(left, grace), backstop)

    @property
    def given(self) -> Given | None:
        place = self.unit.given
        return None if place is None else self.runner.search_space.single_cases[place]

    def _cases(self) -> Iterator[ChosenCase]:
        if self.given:
            yield given_case(self.comparison, self.given, self.key)
            return
        small, began = self._small_cases(), time.time()
        for chosen in islice(small, SMALL_A_UNIT):
            yield chosen
            if time.time() - began > SMALL_SHARE_OF_TIME * (self.deadline - began):
                break
        # The large cases come last, so that a bug which needs no size is diagnosed on a small case.
        # A target that refuses some dtypes or flags would also refuse them in a large case.
        starts = tuple(self.not_refused) if self.tally.refused else ()
        large = large_cases(self.runner.search_space, self.key, self.unit.index, starts)
        yield from filter(self._has_time_for, large)
        yield from small

    def _has_time_for(self, chosen: ChosenCase) -> bool:
        """Return False for a case that would probably end well past the deadline."""
        end = time.time() + self.size_watch.likely_seconds(chosen.case.facts)
        return end <= self.deadline + self.unit.grace

    def _small_cases(self) -> Iterator[ChosenCase]:
        searched = search(self.runner.search_space, self.key, self.unit.index, self.hits)
        if self.explorer is None:
            yield from searched
            return
        # Alternate in ten rounds, so that a short unit has both kinds and neighbours stay together.
        explored = self.explorer.cases(self.unit.index, self.deadline)
        while True:
            yield from islice(explored, CASES_A_UNIT // 10)
            yield from islice(searched, math.ceil((SMALL_A_UNIT - CASES_A_UNIT) / 10))

    def run(self, save_progress: Callable[[], None], tracer: Tracer | None) -> None:
        unit, search_space = self.unit, self.runner.search_space
        judged: list[Facts] = []
        refused: list[Facts] = []
        for index, (case, space, source) in enumerate(islice(self._cases(), unit.cases)):
            breaks = space.breaks.name if space.breaks else None
            with self.size_watch.timing(case.facts, source is CaseSource.LARGE):
                verdict = self._judge(case, breaks)
            trial = Trial((case,), verdict) if self.given else self.log.add(case, verdict, breaks)
            if tracer and verdict.has_returned:
                tracer.count(case)
            if self.dtype_knob and not breaks:
                self.tally.count_dtype(str(case.facts[self.dtype_knob]), _counted(verdict))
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
                    self.not_refused.append(case.facts)
                    share = 0 if verdict.failure else blind_share(verdict.expected)
                    self.tally.count_outputs(share)
                    if share < 1 or not is_wholly_unchecked(verdict.expected):
                        judged.append(case.facts | verdict.events)
                        self.size_watch.count(case.facts)
                if isinstance(verdict.outcome, dict):
                    self.tally.count_error(worst_ulps(verdict.expected, verdict.outcome))
            save_progress()
            self._note_layers(verdict)
            if verdict.failure:
                self.tally.failed += 1
                origin = Origin(unit.seed, unit.index * UNIT_CASES + index)
                self._note_layers(verdict, self._record(trial, space, origin))
            if self._has_enough or time.time() > self.deadline:
                break
            if len(judged) == ROUND:
                self.hits.update(search_space.coverage.hits(judged))
                judged.clear()
        self.hits.update(search_space.coverage.hits(judged))
        self.tally.hits = dict(self.hits)
        self.tally.largest = self.size_watch.largest()
        self.tally.large_cases_are_slow = self.size_watch.large_cases_are_slow
        self.tally.refusals = dict(search_space.coverage.hits(refused))
        if self.explorer and not self.given:
            self.tally.learned = self.explorer.learned()
        if unit.is_first and not self.comparison.jit:
            self.tally.seems_to_compile = self.compile_watch.seems_to_compile()
        if unit.is_first or (unit.index == 0 and not self.given):  # including a rerun
            self._finish_drafts()
        if (given := self.given) and given.names:
            for finding in (*self.new.found.values(), *self.known.values()):
                finding.layer = given.names[0]

    @property
    def _has_enough(self) -> bool:
        return self.unit.fail_fast and not all(finding.known for finding in self.new.found.values())

    def _note_layers(self, verdict: Verdict, finding: Finding | None = None) -> None:
        if given := self.given:
            self.layers = dict.fromkeys(given.names, state_of(given, verdict, finding))

    def _record(self, trial: Trial, space: Space, origin: Origin) -> Finding | None:
        """Count a failure toward its finding, and return that finding."""
        history = self.comparison.target.earlier_calls()  # before any other trial adds to it
        if known := known_issues(self.comparison, trial.case, trial.breaks, trial.verdict):
            counted = [self._count_known(issue, trial, origin) for issue in known]
            if calls_behind_defect(self.comparison):
                self.comparison.reset()  # or the state would hide every other bug in the unit
            return counted[0]
        waiting = None
        if self.new.earlier is None:
            waiting = self._save_while_waiting(trial, origin, history)
            early = () if self.unit.fail_fast else self.runner.early_findings(self.unit)
            self.new.earlier = list(early)
            self.comparison.between_units()  # whether or not the early units had to run just now
        finding = self.new.record(trial, space, origin, history)
        is_outside = finding and trial.symptom and not covers(finding, trial.symptom, trial.facts)
        if self.given and is_outside and finding and finding.trigger and not finding.after:
            finding.trigger = replace(finding.trigger, confidence="partial")  # given case missed
        self._mark_indirect(origin)
        if waiting and waiting.id not in self.new.found:
            if finding and not finding.known:
                self.new.files.save(finding)
            self.new.files.discard(waiting)
        return finding

    def _mark_indirect(self, origin: Origin | None, own: Collection[str] = ()) -> None:
        """Mark the findings that were seen only while diagnosing the case at `origin`.

        `own` holds the ids of findings that a stored case showed directly, though they have no
        hits.
        """
        for finding in self.new.found.values():
            is_own = finding.hits or any(name in own for name in (finding.id, *finding.replaces))
            if origin and finding.origin == origin and not is_own:
                finding.origin = replace(origin, indirect=True)

    def _save_while_waiting(
        self, trial: Trial, origin: Origin, history: Sequence[Case]
    ) -> Finding | None:
        """Store a new failure now, since rerunning the first units may take minutes."""
        if self.unit.index == 0 or explaining(self.log, trial, self.new.explainers(), history):
            return None
        first = draft(self.comparison, trial.case, trial.verdict, trial.breaks, origin)
        self.new.files.save(first)
        return first

    def _finish_drafts(self) -> None:
        """Diagnose the remembered findings that have no diagnosis yet, if their cases fail now.

        Either their run was killed, or they did not reproduce at the time.
        """
        for old in self.new.remembered:
            if self._has_enough or (old.repeats and not is_undiagnosed(old)):
                continue
            case, space = restored(self.comparison, old)
            before = earlier_calls(self.comparison, old)
            verdict = self.comparison.judge_after(before, case, old.breaks)
            trial = Trial((case,), verdict, old.breaks)
            if not trial.symptom or known_issues(self.comparison, case, old.breaks, verdict):
                continue
            own = {old.id, *self.new.found}
            if not old.known and has_symptom_of(old, trial.symptom):
                self.new.finish(old, trial, space, before)
            elif finding := self.new.record(trial, space, old.origin, before):
                finding.hits -= 1  # no generated case failed
                own.add(finding.id)
            self._mark_indirect(old.origin, own)

    def _count_known(self, issue: KnownIssue, trial: Trial, origin: Origin) -> Finding:
        """Count a hit of a known issue. Keep a vendor defect's first case, or else the smallest."""
        if issue.source is Source.VENDOR and issue.name in self.known:
            self.known[issue.name].hits += 1
            return self.known[issue.name]
        seen = draft(self.comparison, trial.case, trial.verdict, trial.breaks, origin, [issue])
        held = self.known.get(seen.id, replace(seen, hits=0))
        smallest = min(held, seen, key=lambda finding: finding.elements)
        self.known[seen.id] = replace(smallest, hits=held.hits + 1)
        return self.known[seen.id]

    def _judge(self, case: CaseWithFacts, breaks: str | None) -> Verdict:
        if expected := known_to_hang(self.comparison, case, breaks, self.new.explainers()):
            return self.hangs.judge(case, breaks, expected)
        began = time.monotonic()
        verdict = self.comparison.judge(case, breaks)
        if isinstance(verdict.outcome, dict) and self.log.steps_of([case.facts]) <= CHEAP // 8:
            self.compile_watch.note(case, time.monotonic() - began)
        return verdict


def _counted(verdict: Verdict) -> Counts:
    if verdict.refused is not None:
        return Counts(refused=1)
    return Counts(failed=1) if verdict.failure else Counts(passed=1)
