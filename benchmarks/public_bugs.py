"""Measures diagnosis on a held-out set of bugs that a model rewrote from public reports.

Each bug gets one default run. Its triggers are then judged on fresh cases, which diagnosis had no
part in choosing. The set stays held out only while nobody tunes diagnosis on it, so the default
output has totals alone. `--details` and the modules that define the bugs show the single bugs.

The bugs were chosen for their variety and for being found by release 0.2, before any was diagnosed.
Each keeps its report's mechanism, and its docstring says what was scaled down or assumed.
"""

import argparse
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from random import Random
from statistics import median
from typing import NamedTuple

from faults.public import library, matrix, windows
from faults.public.base import Bug, Keys, search_space_of

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.finding import Finding, Trigger
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import search
from kfuzz.engine.search.neighbours import neighbour
from kfuzz.space.conditions import parse

BUGS = (
    *windows.BUGS.bugs,
    *matrix.BUGS.bugs,
    *library.BUGS.bugs,
)
RUN_CASES = 1000
DRAWN_CASES = 2000
STEERED_CASES = 400
MAX_STEERED_KNOBS = 3  # changed in one step


class FreshCase(NamedTuple):
    facts: Facts  # with the case's events and values
    fails: bool
    is_steered: bool


@dataclass(frozen=True)
class TriggerScore:
    """The score of one finding's trigger on the fresh cases."""

    text: str
    confidence: str  # "confirmed", "partial" or "absent"
    left_out: int = 0  # failing cases that do not meet the trigger
    # Of the drawn cases inside the trigger, if any. Steered cases would inflate it.
    failing_share: float | None = None


@dataclass(frozen=True)
class Measured:
    title: str
    failing: int  # fresh cases
    triggers: list[TriggerScore]  # one for each finding, most hits first
    error: str = ""  # the traceback, if kfuzz itself raised during the run

    def __str__(self) -> str:
        lines = [f"{self.title}: {self.failing} fresh cases fail"]
        for score in self.triggers:
            share = "none" if score.failing_share is None else f"{score.failing_share:.0%}"
            lines.append(
                f"{score.confidence}: {score.text}; leaves out {score.left_out}; "
                f"failing inside: {share}"
            )
        return "\n    ".join(lines if self.triggers else [*lines, self.error or "not found"])


def run(bug: Bug, seed: int) -> list[Finding]:
    """Return the findings of a default run, most hits first."""
    subject, merge = Subject(bug.kernel, "buggy"), Merge()
    runner = UnitRunner(subject, bug.comparison(), bug.search_space)
    for index in range(RUN_CASES // UNIT_CASES):
        merge.add(runner.run(Unit(subject, seed, index)))
    return sorted(merge.findings(), key=lambda finding: -finding.hits)


def draw(kernel: str, keys: Keys, seed: int) -> Iterator[CaseWithFacts]:
    """Yield cases as the search makes them, under a key that no run uses."""
    for unit in range(DRAWN_CASES // UNIT_CASES):
        chosen = search(search_space_of(kernel, keys), f"fresh {seed}", unit, Counter())
        yield from (case for case, _, _ in islice(chosen, UNIT_CASES))


@lru_cache(maxsize=1)  # bugs of one kernel are adjacent
def _drawn(kernel: str, keys: Keys, seed: int) -> list[CaseWithFacts]:
    return list(draw(kernel, keys, seed))


def fresh_cases(bug: Bug, seed: int) -> list[FreshCase]:
    """Judge drawn cases, and then cases on a random walk through the region where the bug fails.

    Each step of the walk takes a failing case, changes a few knobs and draws new data. It consults
    only the target's verdicts, so it knows neither the bug's condition nor the trigger.
    """
    comparison, search_space = bug.comparison(), bug.search_space
    drawn, rng = _drawn(bug.kernel, bug.keys, seed), Random(f"steered {seed}")
    fresh: list[FreshCase] = []
    failing: list[Facts] = []

    def judge(case: CaseWithFacts, is_steered: bool) -> None:
        verdict = comparison.judge(case)
        if verdict.refused is None:
            fresh.append(FreshCase(observed(case, verdict), bool(verdict.failure), is_steered))
        if verdict.failure:
            failing.append(case.facts)

    for case in drawn:
        judge(case, is_steered=False)
    for _ in range(STEERED_CASES if failing else 0):
        facts = rng.choice(failing)
        for _ in range(rng.randint(1, MAX_STEERED_KNOBS)):
            # A knob either moves by one step, or jumps to its value in another case.
            donor = rng.choice((None, rng.choice(drawn).facts))
            facts = neighbour(search_space.valid.space, facts, rng, donor) or facts
        if case := search_space.case_at(facts, rng.getrandbits(32)):
            judge(case, is_steered=True)
    return fresh


def holds(trigger: Trigger, facts: Facts) -> bool:
    def meets(conditions: Sequence[str]) -> bool:
        return all(parse(text).holds(facts) for text in conditions)

    return meets(trigger.within) and any(map(meets, (trigger.needs, *trigger.also)))


def score(finding: Finding, fresh: Sequence[FreshCase]) -> TriggerScore:
    head, trigger = f"{finding.kind} in {finding.hits} cases", finding.trigger
    if trigger is None:
        return TriggerScore(head, "absent")
    inside = [case for case in fresh if holds(trigger, case.facts)]
    left_out = sum(case.fails for case in fresh) - sum(case.fails for case in inside)
    drawn = [case.fails for case in inside if not case.is_steered]
    text = " OR ".join(" and ".join(part) or "True" for part in (trigger.needs, *trigger.also))
    failing_share = sum(drawn) / len(drawn) if drawn else None
    return TriggerScore(f"{head}, needs {text}", trigger.confidence, left_out, failing_share)


def measure(index: int, seed: int = 1) -> Measured:
    """Run `BUGS[index]` once, and score the trigger of each finding."""
    bug = BUGS[index]
    title, fresh = f"{bug.kernel} {bug.name}", fresh_cases(bug, seed)
    failing = sum(case.fails for case in fresh)
    try:
        findings = run(bug, seed)
    except Exception:  # counted, so that one broken run does not lose the other results
        return Measured(title, failing, [], traceback.format_exc())
    return Measured(title, failing, [score(finding, fresh) for finding in findings])


def _count(flags: Iterable[object]) -> str:
    values = list(map(bool, flags))
    return f"{sum(values)} of {len(values)}"


def figures(results: Sequence[Measured]) -> list[tuple[str, str]]:
    """Return the totals as rows of a label and a figure.

    A bug's trigger is that of its finding with the most hits. The last three rows include the
    triggers of all findings, each checked on every failing case of its bug.
    """
    found = [result.triggers for result in results if result.triggers]
    printed = [score for scores in found for score in scores if score.confidence != "absent"]
    confirmed = [score for score in printed if score.confidence == "confirmed"]
    shares = [score.failing_share for score in confirmed if score.failing_share is not None]
    return [
        ("Bugs found", _count(result.triggers for result in results)),
        ("Runs that an internal error ended", _count(result.error for result in results)),
        ("Found bugs that give exactly one finding", _count(len(s) == 1 for s in found)),
        *(
            (
                f"Found bugs whose trigger is {level}",
                _count(s[0].confidence == level for s in found),
            )
            for level in ("confirmed", "partial", "absent")
        ),
        ("Confirmed triggers that leave out a failing case", _count(s.left_out for s in confirmed)),
        ("All triggers that leave out a failing case", _count(s.left_out for s in printed)),
        (
            "Median share of the cases inside a confirmed trigger that fail",
            f"{median(shares):.0%}" if shares else "none",
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the runs and the fresh cases")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--details", action="store_true", help="also print each bug's triggers")
    args = parser.parse_args()
    results = []
    with ProcessPoolExecutor(args.jobs) as pool:
        apply = pool.map if args.jobs > 1 else map
        for result in apply(partial(measure, seed=args.seed), range(len(BUGS))):
            if args.details:
                print(result, flush=True)
            results.append(result)
    for label, figure in figures(results):
        print(f"{label}: {figure}")


if __name__ == "__main__":
    main()
