"""Attributes each of a unit's new failures to a finding, and creates findings where needed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from kfuzz.core.case import Case
from kfuzz.core.finding import Finding, Origin, Trigger
from kfuzz.engine.diagnose import cutting, identity, nested
from kfuzz.engine.diagnose.attribution import explaining
from kfuzz.engine.diagnose.causes import Causes
from kfuzz.engine.diagnose.diagnosis import Diagnoser, not_repeating
from kfuzz.engine.diagnose.drafts import draft, finding_id
from kfuzz.engine.diagnose.joining import have_one_origin
from kfuzz.engine.diagnose.replay import is_undiagnosed
from kfuzz.engine.diagnose.scope import meets, stated
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.symptoms import alike
from kfuzz.engine.diagnose.trials import Trial, TrialLog
from kfuzz.engine.run.draft_files import DraftFiles
from kfuzz.space.conditions import Condition
from kfuzz.space.parts import MAX_WHOLE
from kfuzz.space.records import to_record
from kfuzz.space.space import Space

# The max number of new findings in a unit. More would not help the reader.
MAX_FINDINGS = 12
MAX_STRAYS = 6  # the max number of failures first seen during diagnosis that a unit diagnoses too
FOLLOW_UP_STEPS = 40_000  # after this many steps on one failure, its strays are not diagnosed
MAX_NESTED = 2  # how many failures in each loose trigger are shrunk to look for a second bug
# The rule by which a driver tiles is rarely a short condition, so its bug gets no sure trigger, and
# would become a new finding every few failures. Each takes long to diagnose.
MAX_UNSURE_OF_SIZE, LARGE_ELEMENTS = 2, 2**13


def _is_one_of_many(trial: Trial, findings: Sequence[Finding]) -> bool:
    """Return whether a large failure looks like several findings that need size but are unsure."""
    unsure = (
        not (old.known or (old.trigger and old.trigger.confidence == "confirmed"))
        for old in findings
        if old.elements > LARGE_ELEMENTS and trial.symptom and alike(old.symptom, trial.symptom)
    )
    elements = sum(array.size for array in trial.case.inputs.values())
    return elements > LARGE_ELEMENTS and sum(unsure) >= MAX_UNSURE_OF_SIZE


class NewFindings:
    def __init__(
        self,
        log: TrialLog,
        seconds: Callable[[], float],
        within: Sequence[Condition] = (),
        remembered: Sequence[Finding] = (),
        files: DraftFiles | None = None,
        only_first: bool = False,
        effort: float = 1,
    ) -> None:
        """Start with no findings for this unit.

        `within` holds the run's conditions, and `remembered` the findings of earlier runs that
        still fail. `seconds` returns the time limit for each phase of a diagnosis.
        """
        self.log, self.seconds, self.within, self.effort = log, seconds, within, effort
        self.remembered, self.files, self.only_first = remembered, files or DraftFiles(), only_first
        self.earlier: list[Finding] | None = None  # those of the run's first units, once needed
        self.found: dict[str, Finding] = {}  # each with this unit's hits
        self._made: set[str] = set()  # the ids that this unit created
        self._outdated: set[str] = set()  # ids learnt before a look-alike bug was known
        self._strays = 0
        self._nested: Counter[str] = Counter()

    def explainers(self) -> list[Finding]:
        # Leave out findings that an earlier run left unfinished, so that this run can finish them.
        """Return the findings that a new failure may be attributed to."""
        diagnosed = (finding for finding in self.remembered if not is_undiagnosed(finding))
        finished = (finding for finding in diagnosed if finding.known or not finding.provisional)
        by_id = {
            finding.id: finding
            for finding in (*finished, *(self.earlier or ()), *self.found.values())
        }
        gone = {
            name for finding in by_id.values() for name in finding.replaces if name != finding.id
        }
        return [finding for name, finding in by_id.items() if name not in gone]

    def record(
        self, trial: Trial, space: Space, origin: Origin | None, history: Sequence[Case] = ()
    ) -> Finding | None:
        """Count a failure toward its finding, and return that. `history` are earlier calls."""
        within = [condition for condition in self.within if condition.holds(trial.facts)]
        diagnoser = Diagnoser(self.log, space, within, self.seconds(), self.effort)
        start, before = len(self.log.trials), dict(self.found)
        limit = self.log.spent + FOLLOW_UP_STEPS
        finding = explaining(self.log, trial, self.explainers(), history)
        is_new = finding is None
        if finding is None:
            finding = self._diagnose(diagnoser, trial, origin, history)
        elif nested.has_room(finding):
            finding = self._nested_in(diagnoser, finding, trial, origin) or finding
        if finding is None:
            return None
        self.found.setdefault(finding.id, replace(finding, hits=0)).hits += 1
        is_changed = (
            finding.id in self._made and before.get(finding.id) is not self.found[finding.id]
        )
        # It may have shrunk into another bug. A case that was too large to shrink has not.
        if (is_changed or (is_new and finding.repeats)) and finding.elements <= MAX_WHOLE:
            self._follow_up(diagnoser, [trial] if not finding.after else [], start, limit, origin)
        # A merge or a new trigger may have given it another id.
        return self.found.get(finding.id) or explaining(self.log, trial, [*self.found.values()])

    def finish(self, old: Finding, trial: Trial, space: Space, history: Sequence[Case]) -> None:
        """Diagnose a finding that was stored unfinished, and mark the result as replacing it."""
        finding = self.record(trial, space, old.origin, history)
        if finding and not finding.known and finding.id != old.id:
            finding.replaces = [*finding.replaces, old.id]
        if finding:
            finding.hits -= 1  # no generated case failed

    def _follow_up(
        self, diagnoser: Diagnoser, seen: list[Trial], start: int, limit: int, origin: Origin | None
    ) -> None:
        """Diagnose the failures among recent trials that no finding explains.

        Each is another bug, or the same bug where its trigger is too narrow. The trials are `seen`
        and those in the log from `start` on. Stop once the log has spent `limit` steps.
        """
        tried: set[Trial] = set()
        while self._strays < MAX_STRAYS and self.log.spent < limit and not self.log.timed_out:
            trials = (trial for trial in chain(seen, self.log.trials[start:]) if trial not in tried)
            strays = self._unexplained(diagnoser, trials)
            study, smallest = min(strays, key=lambda s: s[1].facts["work"], default=(None, None))
            if study is None or smallest is None:
                break
            tried.add(smallest)
            self._strays += 1
            # Sliced or edited values may be invalid for the operator, so retry on generated data.
            if stray := smallest if smallest in seen else study.on_drawn_data(smallest):
                tried.add(stray)
                alone = Trial((stray.case,), stray.verdict, stray.breaks)
                self._diagnose(diagnoser, alone, origin, stray.calls[:-1], is_stray=True)
        while self._outdated and not self.log.timed_out:
            self._learn_again(diagnoser, min(self._outdated))
        self._outdated.clear()  # the next failure may be of another space

    def _unexplained(
        self, diagnoser: Diagnoser, trials: Iterator[Trial]
    ) -> Iterator[tuple[Study, Trial]]:
        findings, studies = self.explainers(), {}
        for trial in trials:
            if trial.symptom and len(trial.calls) <= 2:
                if trial.symptom not in studies:
                    studies[trial.symptom] = Study(
                        self.log, diagnoser.space, trial.symptom, findings, diagnoser.within
                    )
                if studies[trial.symptom].shows(trial):
                    yield studies[trial.symptom], trial

    def _diagnose(
        self,
        diagnoser: Diagnoser,
        trial: Trial,
        origin: Origin | None,
        history: Sequence[Case],
        is_stray: bool = False,
    ) -> Finding | None:
        if sum(not finding.known for finding in self.found.values()) >= MAX_FINDINGS:
            return None
        comparison, others = self.log.comparison, self.explainers()
        assert trial.symptom is not None
        if _is_one_of_many(trial, others):
            return None
        study = Study(self.log, diagnoser.space, trial.symptom, others, diagnoser.within)
        self.log.allow(diagnoser.seconds)
        trial = cutting.compacted(study, trial)
        first = draft(comparison, trial.case, trial.verdict, trial.breaks, origin)
        # If it is not wanted for itself, it is diagnosed only to widen the first finding.
        is_wanted = not (is_stray and self.only_first)
        if not is_stray:
            self.files.save(first)
        if cutting.is_large(study, trial):
            cutter, whole = cutting.Cutter(study, trial), first
            trial = cutting.compacted(study, cutter.run())
            first = draft(comparison, trial.case, trial.verdict, trial.breaks, origin)
            if not is_stray and first.id != whole.id:
                self.files.save(first)
                self.files.discard(whole)
            if self.log.timed_out or cutting.is_too_large_to_study(trial):
                return None if is_stray else self._only_cut(first, cutter.trigger())
        again = diagnoser.repeated(study, trial, history)
        if again is None:
            finding = None if is_stray else self._not_repeating(first, trial)
        elif other := explaining(self.log, again, others):  # it fails in another way when alone
            finding = other
        else:
            first.after = [to_record(comparison.kernel.signature, c) for c in again.calls[:-1]]
            if is_wanted:
                self.files.save(first)
            finding = diagnoser.diagnose(study, again, first)
            if finding.repeats:
                finding = self._merge_and_add(diagnoser, finding, first, others, is_wanted)
            else:
                finding = None if is_stray else self._not_repeating(first, trial)
        if finding is None or finding.id != first.id:
            self.files.discard(first)
        return finding

    def _only_cut(self, first: Finding, trigger: Trigger | None) -> Finding:
        """Keep a finding whose case is too large, or whose run is too late, for any more trials."""
        finding = replace(first, provisional=self.log.timed_out, shrunk=not self.log.timed_out)
        if finding.shrunk and trigger:
            finding.trigger = replace(trigger, within=[condition.text for condition in self.within])
            finding.id = finding_id(finding, trigger.needs)
        finding = self._add(finding, first)
        if finding.id != first.id:
            self.files.discard(first)
        return finding

    def _not_repeating(self, first: Finding, trial: Trial) -> Finding:
        finding = not_repeating(replace(first, after=[]))
        for other in self.explainers():
            is_within = other.trigger is None or meets(other.trigger, trial.facts)
            if not other.repeats and alike(other.symptom, finding.symptom) and is_within:
                return other
        return self._add(finding, first)

    def _nested_in(
        self, diagnoser: Diagnoser, loose: Finding, trial: Trial, origin: Origin | None
    ) -> Finding | None:
        """Return the finding of a second bug, if one is hiding inside another's broad trigger."""
        if self._nested[loose.id] >= MAX_NESTED or not alike(
            loose.symptom, trial.symptom or loose.symptom
        ):
            return None
        others = [other for other in self.explainers() if not nested.has_room(other)]
        study = diagnoser.study(loose, others)
        self.log.allow(diagnoser.seconds)
        if not nested.fails_on_any_data(study, trial):
            return None
        self._nested[loose.id] += 1
        inside = nested.nested_bug(study, trial, loose)
        if inside is None:
            return None
        first = draft(self.log.comparison, inside.case, inside.verdict, inside.breaks, origin)
        finding = diagnoser.diagnose(study, inside, first)
        if not nested.has_own_cause(Causes(diagnoser.probes(loose)), finding, loose):
            return None
        return self._merge_and_add(diagnoser, finding, first, others)

    def _merge_and_add(
        self,
        diagnoser: Diagnoser,
        finding: Finding,
        first: Finding,
        others: Sequence[Finding],
        is_wanted: bool = True,
    ) -> Finding | None:
        """Merge a new finding with each of the `others` that is the same bug, and keep it."""
        rest, parts = list(others), []
        # Merge those with the same symptom first, so that the rest are compared with the final
        # trigger.
        for other in sorted(others, key=lambda old: not alike(old.symptom, finding.symptom)):
            if stated(other) is None and not other.known and have_one_origin(finding, other):
                return other
            apart = [old for old in rest if old is not other]
            if both := identity.merged(diagnoser, finding, other, apart):
                finding, rest = both, apart
                parts.append(other)
        if not (parts or is_wanted):
            return None
        finding = self._add(finding, first, parts)
        look_alikes = (old for old in rest if alike(old.symptom, finding.symptom))
        self._outdated |= {old.id for old in look_alikes} & self._made
        return finding

    def _add(self, finding: Finding, first: Finding, parts: Sequence[Finding] = ()) -> Finding:
        """Store a finding in place of the `parts` that were merged into it, and return it."""
        replaced = {name for part in parts for name in (part.id, *part.replaces)}
        finding = replace(finding, hits=0, replaces=sorted(replaced - self._made), first_seen="")
        # An earlier finding with the same id did not cover this case, so this is another bug.
        is_taken = any(other.id == finding.id for other in self.explainers())
        if finding.provisional or (is_taken and finding.id not in replaced):
            finding.id = first.id
        if finding.id not in finding.replaces:
            self._made.add(finding.id)
        self.files.save(finding)
        for part in parts:
            finding.hits += self.found.pop(part.id, replace(part, hits=0)).hits
            self._outdated.discard(part.id)
            if part.id in self._made and part.id != finding.id:
                self.files.discard(part)
        self.found[finding.id] = finding
        return finding

    def _learn_again(self, diagnoser: Diagnoser, name: str) -> None:
        """Learn a trigger again, now that the failures of another bug no longer count for it."""
        self._outdated.remove(name)
        old = self.found[name]
        if stated(old) is None or old.provisional or (old.trigger and old.trigger.also):
            return
        study = diagnoser.study(old, [other for other in self.explainers() if other is not old])
        smallest = diagnoser.smallest_of(study, old)
        if study.shows(smallest):
            new = diagnoser.concluded(diagnoser.learner(study, smallest), old)
            if not new.provisional and (new.trigger or not old.trigger):
                self._add(new, old, [old])
