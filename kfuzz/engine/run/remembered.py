"""Replays the accepted and the earlier findings of a subject, before a unit draws any case."""

from collections.abc import Sequence

from msgspec.structs import replace

from kfuzz.core.files import located
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.core.known_issue import acceptance_of
from kfuzz.core.nouns import counted
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.drafts import restored
from kfuzz.engine.diagnose.joining import takes_in
from kfuzz.engine.diagnose.replay import Replayed, replay_each
from kfuzz.engine.diagnose.scope import has_symptom_of

RETRIED = "When it was last retried, it "


class Remembered:
    def __init__(self, comparison: Comparison, target: str) -> None:
        self.comparison, self.target = comparison, target
        self._replayed: dict[str, list[Replayed]] = {}  # by id

    def sorted_out(self, findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
        """Return those that still fail, and those that were fixed since they were last replayed.

        The accepted findings come first, since they may cover the others.
        """
        still_failing: list[Finding] = []
        fixed: list[Finding] = []
        for stored in findings:
            results = self._results(stored)
            failures = [result.failure for result in results if result.failure]
            finding = replace(stored, hits=0, fixed=False, target=self.target)
            finding.regression = bool(failures) and (stored.fixed or stored.regression)
            accepted = [] if stored.known else [each for each in still_failing if each.known]
            failing = [now for now in failures if not now.is_vendors]
            new = [now for now in failing if not _is_excused(now, stored, accepted)]
            if not stored.repeats:  # no number of passes shows that it is fixed
                still_failing.append(_with_retries(finding, results[0]))
            elif new:
                still_failing.append(_as_it_fails_now(finding, new[0], was_fixed=stored.fixed))
            elif not (failing or stored.fixed):
                if refused := next((each.refused for each in results if each.refused), None):
                    finding.message = f"now refused: {refused}"
                if stored.known:
                    finding.lapsed_acceptance = acceptance_of(stored)
                fixed.append(replace(finding, fixed=True))
        return still_failing, fixed

    def _results(self, stored: Finding) -> list[Replayed]:
        if stored.id not in self._replayed:
            with located(f"the earlier finding {stored.id}"):
                self._replayed[stored.id] = self._replay(stored)
        return self._replayed[stored.id]

    def _replay(self, stored: Finding) -> list[Replayed]:
        """A run holds a target only to the cases that it claims to support now."""
        space, (case, _) = self.comparison.space, restored(self.comparison, stored)
        broken = space.broken_rules(space.facts(case.facts))
        if broken and not (stored.breaks or stored.known):
            return [Replayed(refused=f"the target supports only {broken[0].condition}")]
        return list(replay_each(self.comparison, stored))


def _is_excused(now: Finding, stored: Finding, accepted: Sequence[Finding]) -> bool:
    """Return whether the configuration or an accepted finding covers a case that still fails."""
    seen = replace(now, trigger=stored.trigger)
    return now.known == [ACCEPTED] or any(takes_in(each, seen) for each in accepted)


def _as_it_fails_now(finding: Finding, now: Finding, was_fixed: bool) -> Finding:
    if not has_symptom_of(finding, now.symptom):  # nobody has accepted this way of failing
        return replace(now, id=f"{finding.id}-{now.kind}")
    # The message of one that was fixed may say how it was refused meanwhile.
    return replace(finding, message=now.message) if was_fixed else finding


def _with_retries(finding: Finding, result: Replayed) -> Finding:
    outcome = f"passed {counted(result.calls, 'time')} in a row"
    if result.failure:
        outcome = f"failed again on call {result.calls:,}"
    advice = "" if finding.known else " It stays until you accept it or delete it from the corpus."
    notes = [note for note in finding.notes if not note.startswith(RETRIED)]
    return replace(finding, notes=[*notes, f"{RETRIED}{outcome}.{advice}"])
