"""Decides whether a new failure is an earlier finding again, at the cost of a few trials."""

import math
from collections.abc import Sequence

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.finding import Finding
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

FEW_VALUES = 24


def _trials(comparison: Comparison, space: Space) -> Trials:
    return Trials(comparison, space, lambda *_: True, steps=10**6, seconds=math.inf)


def explaining(
    comparison: Comparison,
    space: Space,
    specimen: CaseWithFacts,
    verdict: Verdict,
    findings: Sequence[Finding],
) -> Finding | None:
    """The finding whose trigger the case meets, or else on whose firm conditions it depends."""
    assert verdict.failure is not None
    trials = _trials(comparison, space)
    symptom = (
        verdict.failure.kind,
        verdict.failure.site,
        trials.breaks,
        observed(specimen, verdict),
    )
    ordered = sorted(findings, key=lambda finding: finding.needs_rare_data)
    for finding in ordered:
        if finding.covers(*symptom):
            return finding
    for finding in ordered:
        firm = finding.trigger.firm if finding.trigger else []
        if finding.covers(*symptom, loosely=True) and trials.depends_on(specimen, firm):
            return finding
    return None


def failing_on_any_data(
    comparison: Comparison, space: Space, specimen: CaseWithFacts
) -> tuple[CaseWithFacts, Verdict] | None:
    """The case at its least size, if it then fails on random data every time.

    A fault that needs a rare value is not likely to, since so few values are left.
    """
    trials = _trials(comparison, space)
    least = dict.fromkeys(space.signature.axes, 1)
    facts = solve(space, specimen.facts | least, trials.rng, keep=space.signature.params)
    if facts is None or space.signature.elements(facts) > FEW_VALUES:
        return None
    for _ in range(6):
        specimen = trials.refilled(facts, "plain")
        failed, verdict = trials.trial(specimen)
        if not failed:
            return None
    return None if comparison.known(specimen.case, trials.breaks, verdict) else (specimen, verdict)
