"""Tells whether a failure is a known issue: a vendor's defect, or one that the user declared."""

from dataclasses import replace

from kfuzz.core.case import Case, Facts
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.target import Model
from kfuzz.engine.comparison import Comparison, Verdict, are_alike, outcome
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.scope import meets


def known_issues(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """What explains a failure: vendor defects, or else a user's issue. Nothing if it is new."""
    if verdict.failure is None:
        return []
    if defects := _defects_behind(comparison, case, breaks, verdict):
        return defects
    if not comparison.known_issues:
        return []
    facts = observed(comparison.space.with_facts(case), verdict)
    issue = users_issue(comparison, facts, verdict.failure.kind)
    return [issue] if issue else []


def users_issue(comparison: Comparison, facts: Facts, kind: str) -> KnownIssue | None:
    """The first of the user's known issues under which such a case may fail in this way."""
    for issue in comparison.known_issues:
        if issue.kind == kind and meets(issue.trigger, facts):
            return issue
    return None


def _defects_behind(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """A failure must vanish with every repair, and return with the defect alone left in."""
    model = comparison.model
    if model is None or not model.defects.present:
        return []
    if model is not comparison.target and not _is_as_modelled(model, case, breaks, verdict):
        return []
    repaired = model.keeping(())
    if replace(comparison, target=repaired).judge(case, breaks).failure:
        return []

    def fails(names: frozenset[str]) -> bool:
        return comparison.keeping(model, names).judge(case, breaks).failure is not None

    needed = model.defects.present
    if len(needed) > 1:
        consulted = repaired.defects.consulted & needed
        if alone := frozenset(name for name in consulted if fails(frozenset([name]))):
            needed = alone
        else:
            # Some strike only together: repair each in turn, and keep those that the failure needs.
            for name in sorted(needed):
                if fails(needed - {name}):
                    needed -= {name}
    return sorted((each for each in model.catalogue if each.name in needed), key=lambda d: d.name)


def _is_as_modelled(model: Model, case: Case, breaks: str | None, verdict: Verdict) -> bool:
    """A target that is not a model has its defects only if it does exactly what the model does."""
    modelled = outcome(model, case)
    # An invalid case has no right values, and a simulator may fill it from its own heap.
    if breaks and isinstance(modelled, dict):
        return isinstance(verdict.outcome, dict)
    return are_alike(verdict.outcome, modelled)
