"""Replays the accepted and the earlier findings of a subject, before a unit draws any case."""

from collections.abc import Sequence

from msgspec.structs import replace

from kfuzz.core.files import error_context
from kfuzz.core.finding import Finding
from kfuzz.core.known_issue import acceptance_of
from kfuzz.core.nouns import counted
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.drafts import finding_id
from kfuzz.engine.diagnose.joining import takes_in
from kfuzz.engine.diagnose.known import users_issue
from kfuzz.engine.diagnose.replay import Replayed, accepts, is_undiagnosed, replay_each
from kfuzz.engine.diagnose.scope import facts_of, has_symptom_of

RETRIED = "When it was last retried, it "


class Remembered:
    def __init__(self, comparison: Comparison, target: str) -> None:
        self.comparison, self.target = comparison, target
        # An accepted finding and one of the corpus may share an id.
        self._replayed: dict[tuple[str, bool], list[Replayed]] = {}

    def replay(self, findings: Sequence[Finding]) -> tuple[list[Finding], list[Finding]]:
        """Replay findings, and return those that still fail and those that are newly fixed.

        Each failing case is either covered by an acceptance, or returned as a new finding.
        """
        accepted = [finding for finding in findings if finding.known and self._is_in_force(finding)]
        accepted_ids = {finding.id for finding in findings if finding.known}
        still_failing = {
            finding.id: self._with_retry_note(self._current(finding)) for finding in accepted
        }
        fixed = []
        for stored in findings:
            is_twin = not stored.known and stored.id in accepted_ids
            if new := self._new_failure(stored, accepted):
                if is_twin or stored.known or not has_symptom_of(stored, new.symptom):
                    finding = _separate_draft(new, accepted_ids)
                    still_failing.setdefault(finding.id, finding)
                else:
                    still_failing[stored.id] = self._still_failing(stored, new)
            elif self._is_fixed(stored) and not (stored.fixed or is_twin):
                fixed.append(self._fixed(stored))
        return list(still_failing.values()), fixed

    def _results(self, stored: Finding) -> list[Replayed]:
        key = stored.id, bool(stored.known)
        if key not in self._replayed:
            # A killed run had no chance to check whether its draft reproduces.
            retry = is_undiagnosed(stored) and bool(stored.origin) and not stored.fixed
            with error_context(f"the earlier finding {stored.id}"):
                results = replay_each(self.comparison, stored, retry, not stored.known)
                self._replayed[key] = list(results)
        return self._replayed[key]

    def _failures(self, stored: Finding) -> list[Finding]:
        failures = (result.failure for result in self._results(stored))
        return [now for now in failures if now and not now.is_vendors]

    def _is_in_force(self, accepted: Finding) -> bool:
        """Return whether an accepted finding's own case still fails in the accepted way."""
        return not accepted.repeats or any(accepts(accepted, f) for f in self._failures(accepted))

    def _is_fixed(self, stored: Finding) -> bool:
        """Return whether none of a stored finding's cases fails now.

        A flaky bug may pass by chance, so it counts as fixed only if the target refuses its case.
        """
        if not stored.repeats and (stored.known or self._results(stored)[0].refused is None):
            return False
        return not self._failures(stored)

    def _new_failure(self, stored: Finding, accepted: Sequence[Finding]) -> Finding | None:
        """Return a failure of the finding's cases that no acceptance or known issue covers."""
        if not stored.repeats:
            if stored.known or self._is_fixed(stored):
                return None
            is_known = users_issue(self.comparison, facts_of(stored), stored.kind)
            return (
                None
                if is_known or any(accepts(acceptance, stored) for acceptance in accepted)
                else stored
            )
        for result in self._results(stored):
            now = result.failure
            if now and result.is_supported and not _is_excused(now, stored, accepted):
                return now
        return None

    def _current(self, stored: Finding) -> Finding:
        return replace(stored, hits=0, fixed=False, target=self.target)

    def _still_failing(self, stored: Finding, now: Finding) -> Finding:
        finding = replace(self._current(stored), regression=stored.fixed or stored.regression)
        if stored.fixed:  # the stored message may describe a refusal
            finding.message = now.message
        finding.repeats = now.repeats
        return self._with_retry_note(finding)

    def _fixed(self, stored: Finding) -> Finding:
        finding = replace(self._current(stored), fixed=True, regression=False)
        if refused := next(
            (result.refused for result in self._results(stored) if result.refused), None
        ):
            finding.message = f"now refused: {refused}"
        if stored.known:
            finding.lapsed_acceptance = acceptance_of(stored)
        return finding

    def _with_retry_note(self, finding: Finding) -> Finding:
        """Add a note with the result of this retry, if the finding is flaky."""
        if finding.repeats:
            return finding
        result = self._results(finding)[0]
        outcome = f"passed {counted(result.calls, 'time')} in a row."
        if result.failure:
            outcome = f"failed again on call {result.calls:,}."
        if not finding.known:
            outcome += " It stays until you accept it or delete it from the corpus."
        notes = [note for note in finding.notes if not note.startswith(RETRIED)]
        return replace(finding, notes=[*notes, RETRIED + outcome])


def _is_excused(now: Finding, stored: Finding, accepted: Sequence[Finding]) -> bool:
    """Return whether a known issue or an accepted finding covers a case that still fails."""
    if now.known:
        return True
    covering = [acceptance for acceptance in accepted if accepts(acceptance, now)]
    if stored.known or not now.repeats:
        return bool(covering)
    # A second bug stays new, even if it was found inside an overly broad trigger.
    seen = replace(now, trigger=stored.trigger)
    return any(
        len(acceptance.after) != len(now.after) or takes_in(acceptance, seen)
        for acceptance in covering
    )


def _separate_draft(now: Finding, accepted_ids: set[str]) -> Finding:
    """Return a separate draft for a stored case that now fails in a different way."""
    name = f"{now.id}-{now.kind}"
    if name in accepted_ids:
        name = finding_id(now, now.case)
    return replace(now, id=name, shrunk=False, hits=0)
