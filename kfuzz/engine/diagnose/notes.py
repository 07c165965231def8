"""What can be said of a fault as a whole, from the many cases that were tried for its trigger."""

import json
from collections.abc import Iterator, Sequence

from kfuzz.core.errors import Refusal
from kfuzz.core.oracle import compare
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.probes import Probes, Sample
from kfuzz.operators.kernel import Settings
from kfuzz.space.conditions import Condition, parse

USAGE_PROBES = 12
MOST_PASSES = 150
MOST_FAILURES = 150


def conventions_met(
    comparison: Comparison, failures: Sequence[Sample], passes: Sequence[Sample]
) -> Iterator[str]:
    """Names a convention only if it explains the failures, and spoils none of the passes."""
    kernel, own = comparison.kernel, comparison.kernel.settings_of(comparison.target)
    failures, passes = failures[:MOST_FAILURES], passes[:MOST_PASSES]

    def matches(sample: Sample, settings: Settings) -> bool:
        outputs = sample.verdict.outcome
        try:
            expected = kernel.oracle(sample.case, settings).outputs
        except Refusal:
            return False
        return isinstance(outputs, dict) and compare(expected, outputs) is None

    for words, changes in kernel.conventions.items():
        settings = {**own, **changes}
        if not failures or settings == own or not matches(failures[0], settings):
            continue
        if all(matches(sample, settings) for sample in (*failures, *passes)):
            note = f"The outputs match {words} in all {len(failures) + len(passes)} cases tried."
            if all(value in kernel.settings.get(name, ()) for name, value in changes.items()):
                lines = ", ".join(f"{n} = {json.dumps(value)}" for n, value in changes.items())
                note += f" If the target is meant to work that way, set {lines}."
            yield note
            return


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
        else:
            missed.append(words)
    if reached:
        yield f"The fault is reachable with {' and with '.join(reached)}."
    elif missed:
        yield f"No case with {' or with '.join(missed)} was found to show the fault."
