"""What can be said of a fault as a whole, from the many cases that were tried for its trigger."""

import json
from collections.abc import Iterator, Sequence

from kfuzz.core.case import Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.oracle import compare
from kfuzz.core.packing import PACKINGS
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.probes import Probes, Sample
from kfuzz.operators.kernel import Settings
from kfuzz.space.conditions import Condition, parse

USAGE_PROBES = 12
MOST_PASSES = 150
MOST_FAILURES = 150
MOST_REPACKED = 40


def conventions_met(
    comparison: Comparison, failures: Sequence[Sample], passes: Sequence[Sample]
) -> Iterator[str]:
    """Names a convention only if it explains the failures, and spoils none of the passes."""
    kernel, own = comparison.kernel, comparison.kernel.settings_of(comparison.target)
    failures, passes = failures[:MOST_FAILURES], passes[:MOST_PASSES]

    def matches(sample: Sample, settings: Settings) -> bool:
        outputs = sample.verdict.outcome
        if not isinstance(outputs, dict):
            return False
        try:
            expected = kernel.expect_under(sample.case, settings)
        except Refusal:
            return False
        # Outputs that are not judged would match anything.
        is_moot = bool(expected.unjudged) and sample.verdict.failure is not None
        return not is_moot and compare(expected.outputs, outputs) is None

    for words, convention in kernel.conventions.items():
        changes = {name: value for name, value in convention.items() if name != "when"}
        settings, when = {**own, **changes}, parse(convention.get("when", "True"))
        applies = any(when.value(sample.facts) for sample in failures)
        if not applies or settings == own or not matches(failures[0], settings):
            continue
        if all(matches(sample, settings) for sample in (*failures, *passes)):
            note = f"The outputs match {words} in all {len(failures) + len(passes)} cases tried."
            if all(value in kernel.settings.get(name, ()) for name, value in changes.items()):
                note += _advice(own, changes)
            yield note
            return


def packing_met(
    comparison: Comparison, failures: Sequence[Sample], passes: Sequence[Sample]
) -> Iterator[str]:
    """Runs the cases again under each other packing, since a wrong one may also read too far."""
    target, samples = comparison.target, [*failures[:MOST_REPACKED], *passes[:MOST_REPACKED]]
    cases = [each.case for each in samples if _has_packed_input(each.case)]
    if not (target.is_given_bytes and failures and _has_packed_input(failures[0].case)):
        return
    own = target.buffers.packing
    for packing, words in PACKINGS.items():
        if packing == own:
            continue
        with target.repacked(packing):
            if any(each.failure or each.refused for each in map(comparison.judge, cases)):
                continue
        note = f"The outputs match weights packed with {words} in all {len(cases)} cases tried."
        yield note + _advice(own.settings, packing.settings)
        return


def _has_packed_input(case: Case) -> bool:
    return any(dtype_of(each).is_packed for each in case.inputs.values())


def _advice(own: Settings, changes: Settings) -> str:
    new = {name: value for name, value in changes.items() if own.get(name) != value}
    lines = ", ".join(f"{name} = {json.dumps(value)}" for name, value in new.items())
    return f" If the target is meant to work that way, set {lines}."


def reach(probes: Probes, needs: Sequence[Condition], failures: Sequence[Sample]) -> Iterator[str]:
    """Whether the fault can strike in each of the kernel's common uses."""
    reached: list[str] = []
    missed: list[str] = []
    for words, text in probes.trials.kernel.bins.usages.items():
        usage = parse(text)
        seen = any(usage.value(sample.facts) for sample in failures)
        tries = (probes.probe([*needs, usage], redrawn=0.5) for _ in range(USAGE_PROBES))
        if seen or any(tries):
            reached.append(words)
        elif not probes.trials.space.narrowed(usage).plainly_empty:
            missed.append(words)
    if reached:
        yield f"The fault is reachable with {' and with '.join(reached)}."
    elif missed:
        yield f"No case with {' or with '.join(missed)} was found to show the fault."
