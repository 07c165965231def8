"""Adds notes about a bug as a whole, from the cases that were tried to learn its trigger."""

import json
import math
from collections.abc import Iterator, Sequence

from kfuzz.core.case import Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.finding import BATCH_VARIANCE, Finding
from kfuzz.core.oracle import compare, unchecked
from kfuzz.core.packing import PACKINGS
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose import describe
from kfuzz.engine.diagnose.accuracy import size_of_errors
from kfuzz.engine.diagnose.learner import Learner
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.operators.kernel import Settings
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.parts import MAX_WHOLE

USAGE_PROBES, REACH_STEPS = 12, 200
MAX_PATTERNED = 300
MAX_PASSES = 150
MAX_FAILURES = 150
MAX_REPACKED = 40
MIN_CHECKED = 10  # failures, or half of them all, for a convention to count as their cause


def add_to(
    finding: Finding, learner: Learner, needs: Sequence[Condition], failures: Sequence[Trial]
) -> None:
    """Add to a finding the pattern that its failures share, and the notes that they support."""
    log = learner.study.log
    failures = [trial for trial in failures if trial.case.facts["footprint"] <= MAX_WHOLE]
    if finding.mismatch:
        found = (trial.verdict.failure for trial in failures[-MAX_PATTERNED:])
        differences = [failure.difference for failure in found if failure and failure.difference]
        describe.add_pattern(finding, differences, log.comparison)
        if finding.kind != BATCH_VARIANCE:
            finding.notes = [*size_of_errors(differences), *finding.notes]
    if finding.breaks or finding.after or not failures:
        return
    settings: list[str] = []
    # With batch variance the outputs are within bounds, so any convention would seem to match.
    if finding.kind != BATCH_VARIANCE:
        passes = [trial for trial in reversed(learner.evidence) if trial.symptom is None]
        passes = [trial for trial in passes if trial.case.facts["footprint"] <= MAX_WHOLE]
        evidence = log.comparison, failures[::-1], passes
        settings = [*conventions_met(*evidence)] or [*packing_met(*evidence)]
    finding.notes = [*settings, *finding.notes]
    with log.budget(REACH_STEPS):
        finding.notes += reach(learner.probes, needs, failures)


def conventions_met(
    comparison: Comparison, failures: Sequence[Trial], passes: Sequence[Trial]
) -> Iterator[str]:
    """Yield a note if another setting, such as a rounding mode, would make every case pass."""
    kernel, own = comparison.kernel, comparison.kernel.settings_of(comparison.target)
    # Neighbouring trials are variants of one case, so the sample is spread over all of them.
    failures, passes = failures[:: math.ceil(len(failures) / MAX_FAILURES)], passes[:MAX_PASSES]

    def is_checked(trial: Trial, settings: Settings) -> bool:
        """Return whether the outputs that were wrong have a useful range under these settings."""
        difference = trial.verdict.failure and trial.verdict.failure.difference
        if not difference:
            return False
        want = kernel.expect_under(trial.case, settings).outputs[difference.output]
        return not (unchecked(want) & difference.wrong).any()

    def matches(trial: Trial, settings: Settings) -> bool:
        outputs = trial.verdict.outcome
        if not isinstance(outputs, dict):
            return False
        try:
            expected = kernel.expect_under(trial.case, settings)
        except Refusal:
            return False
        # Unchecked outputs would match anything.
        is_unchecked = bool(expected.unjudged) and trial.verdict.failure is not None
        return not is_unchecked and compare(expected.outputs, outputs) is None

    for words, convention in kernel.conventions.items():
        changes = {name: value for name, value in convention.items() if name != "when"}
        settings, when = {**own, **changes}, parse(convention.get("when", "True"))
        applies = any(when.value(trial.facts) for trial in failures)
        if not applies or settings == own or not matches(failures[0], settings):
            continue
        if not all(matches(trial, settings) for trial in (*failures, *passes)):
            continue
        # A loose setting leaves some outputs unchecked, and those would match any bug.
        checked = sum(is_checked(trial, settings) for trial in failures)
        if checked >= min(MIN_CHECKED, len(failures) / 2):
            note = f"The outputs match {words} in all {len(failures) + len(passes)} cases tried."
            if all(value in kernel.settings.get(name, ()) for name, value in changes.items()):
                note += _advice(own, changes)
            yield note
            return


def packing_met(
    comparison: Comparison, failures: Sequence[Trial], passes: Sequence[Trial]
) -> Iterator[str]:
    """Yield a note if the cases pass with another weight packing.

    The cases are run again, since a wrong packing may also read out of bounds.
    """
    target, trials = comparison.target, [*failures[:MAX_REPACKED], *passes[:MAX_REPACKED]]
    cases = [trial.case for trial in trials if _has_packed_input(trial.case)]
    if not (target.is_given_bytes and failures and _has_packed_input(failures[0].case)):
        return
    own = target.buffers.packing
    for packing, words in PACKINGS.items():
        if packing == own:
            continue
        with target.repacked(packing):
            if any(verdict.failure or verdict.refused for verdict in map(comparison.judge, cases)):
                continue
        note = f"The outputs match weights packed with {words} in all {len(cases)} cases tried."
        yield note + _advice(own.settings, packing.settings)
        return


def _has_packed_input(case: Case) -> bool:
    return any(dtype_of(array).is_packed for array in case.inputs.values())


def _advice(own: Settings, changes: Settings) -> str:
    new = {name: value for name, value in changes.items() if own.get(name) != value}
    lines = ", ".join(f"{name} = {json.dumps(value)}" for name, value in new.items())
    return f" If the target is meant to work that way, set {lines}."


def reach(probes: Probes, needs: Sequence[Condition], failures: Sequence[Trial]) -> Iterator[str]:
    """Yield a note on whether the bug can trigger in the kernel's common uses."""
    reached: list[str] = []
    missed: list[str] = []
    for words, text in probes.variants.kernel.bins.usages.items():
        usage = parse(text)
        seen = any(usage.value(trial.facts) for trial in failures)
        plans = (probes.near([*needs, usage], redrawn=0.5) for _ in range(USAGE_PROBES))
        if seen or any(map(probes.run, filter(None, plans))):
            reached.append(words)
        elif not probes.space.narrowed(usage).plainly_empty:
            missed.append(words)
    if reached:
        yield f"The bug is reachable with {' and with '.join(reached)}."
    elif missed:
        yield f"No case with {' or with '.join(missed)} was found to show the bug."
