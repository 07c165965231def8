"""Decides whether a new failure is an earlier finding again, at the cost of a few trials."""

import math
from collections.abc import Sequence

from kfuzz.core.casefile import Specimen
from kfuzz.core.finding import Finding
from kfuzz.core.solver import solve
from kfuzz.core.space import Space
from kfuzz.engine.describe import observed
from kfuzz.engine.lab import Lab
from kfuzz.engine.pairing import Pairing, Verdict

FEW_VALUES = 24


def _lab(pairing: Pairing, space: Space) -> Lab:
    return Lab(pairing, space, lambda *_: True, steps=10**6, seconds=math.inf)


def explaining(
    pairing: Pairing,
    space: Space,
    specimen: Specimen,
    verdict: Verdict,
    findings: Sequence[Finding],
) -> Finding | None:
    """The finding whose trigger the case meets, or else on whose firm conditions it depends."""
    assert verdict.failure is not None
    lab = _lab(pairing, space)
    symptom = (verdict.failure.kind, verdict.failure.site, lab.breaks, observed(specimen, verdict))
    ordered = sorted(findings, key=lambda finding: finding.needs_rare_data)
    for finding in ordered:
        if finding.covers(*symptom):
            return finding
    for finding in ordered:
        firm = finding.trigger.firm if finding.trigger else []
        if finding.covers(*symptom, loosely=True) and lab.depends_on(specimen, firm):
            return finding
    return None


def failing_on_any_data(
    pairing: Pairing, space: Space, specimen: Specimen
) -> tuple[Specimen, Verdict] | None:
    """The case at its least size, if it then fails on random data every time.

    A fault that needs a rare value is not likely to, since so few values are left.
    """
    lab = _lab(pairing, space)
    least = dict.fromkeys(space.signature.axes, 1)
    facts = solve(space, specimen.facts | least, lab.rng, keep=space.signature.params)
    if facts is None or space.signature.elements(facts) > FEW_VALUES:
        return None
    for _ in range(6):
        specimen = lab.refilled(facts, "plain")
        failed, verdict = lab.trial(specimen)
        if not failed:
            return None
    return None if pairing.known(specimen.case, lab.breaks, verdict) else (specimen, verdict)
