"""Tells whether a failure is a known issue: a vendor's defect, or one that the user declared."""

from collections.abc import Sequence
from dataclasses import replace

from kfuzz.core.case import Case, Facts
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.target import Model
from kfuzz.engine.comparison import Comparison, Verdict, are_alike, outcome
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.scope import meets
from kfuzz.operators.kernel import parts_of


def known_issues(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """Return the vendor defects that explain a failure, or else a user's issue, or else nothing."""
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
    """Return the user's first known issue that matches these facts and this kind of failure."""
    for issue in comparison.known_issues:
        if issue.kind == kind and meets(issue.trigger, facts):
            return issue
    return None


def calls_behind_defect(comparison: Comparison) -> Sequence[Case]:
    """Return the calls whose state a vendor defect may have carried into the latest one."""
    return comparison.target.earlier_calls() if comparison.model is comparison.target else ()


def _defects_behind(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """Return the vendor defects that cause a failure.

    The failure must disappear when every defect is fixed, and return when only these are left in.
    """
    model = comparison.model
    if model is None or not model.defects.present:
        return []
    if model is not comparison.target and not _is_as_modelled(comparison, case, breaks, verdict):
        return []
    repaired, earlier = model.keeping(()), calls_behind_defect(comparison)

    def fails_on(other: Model) -> bool:
        for call in earlier:
            outcome(other, call)
        return replace(comparison, target=other).judge(case, breaks).failure is not None

    if fails_on(repaired):
        return []

    def fails(names: frozenset[str]) -> bool:
        return fails_on(model.keeping(names))

    needed = model.defects.present
    if len(needed) > 1:
        consulted = repaired.defects.consulted & needed
        if alone := frozenset(name for name in consulted if fails(frozenset([name]))):
            needed = alone
        else:
            # Some trigger only together: fix each in turn, and keep those that the failure needs.
            for name in sorted(needed):
                if fails(needed - {name}):
                    needed -= {name}
    return sorted(
        (defect for defect in model.catalogue if defect.name in needed), key=lambda d: d.name
    )


def _is_as_modelled(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> bool:
    """Return whether the target's outcome matches the model's.

    Only then can a failure of a real target be attributed to the model's defects.
    """
    assert comparison.model is not None
    modelled = outcome(comparison.model, case)
    # An invalid case has no right values, and a simulator may fill it from its own heap.
    if breaks and isinstance(modelled, dict):
        return isinstance(verdict.outcome, dict)
    if not breaks and parts_of(comparison.kernel, case, comparison.target):
        # The verdict holds only one part, and a bug of the target's own may be in another.
        return are_alike(outcome(comparison.target, case), modelled)
    return are_alike(verdict.outcome, modelled)
