"""Measures diagnosis on generated bugs: the number of findings, their triggers, and the cost.

`python benchmarks/generated_bugs.py 0 40` prints a line for each of the bugs 0 to 39.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from random import Random
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

from faults.generated.bugs import (
    GeneratedBug,
    comparison_with,
    generate,
    generate_several,
    plain_runner,
    sample,
)
from faults.generated.conditions import Clause, meets

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Unit
from kfuzz.engine.comparison import Verdict
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.new_findings import NewFindings
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.space.conditions import parse
from kfuzz.space.records import from_record

CASES = 1000
# Fresh cases: steered into the planted condition, steered into the reported trigger, and unsteered.
INTO_PLANTED, INTO_REPORTED, AS_DRAWN = 120, 90, 30
SOLVER_TRIES = 4
FILLS = 8  # attempts to draw data that meets a clause
AGREES = 0.95

Reported = Sequence[Sequence[str]]  # a trigger: alternatives, each a list of conditions


class Agreement(NamedTuple):
    failing: int  # fresh cases that really fail
    covered: int  # those of them that meet the reported trigger
    meeting: int  # fresh cases that meet the reported trigger
    planted: int  # those of them that meet the planted condition

    @property
    def agrees(self) -> bool:
        covers = self.covered >= AGREES * self.failing > 0
        return covers and self.planted >= AGREES * self.meeting

    def __str__(self) -> str:
        return f"covers {self.covered}/{self.failing}, inside {self.planted}/{self.meeting}"


@dataclass
class Measured:
    """The result of one bug's run. Agreement and size describe the finding with the most hits."""

    line: str
    findings: int
    agrees: bool = False
    seconds: float | None = None  # of CPU, to shrink and diagnose the first finding
    elements: int | None = None
    same_case: bool | None = None  # None unless a second run also found the bug
    compilations: int | None = None  # to shrink and diagnose the first finding, under `jit`


@dataclass
class MeasuredFive:
    line: str
    findings: int
    shown: int  # bugs that some finding's shrunk case reproduces when planted alone


def run(
    bugs: Sequence[GeneratedBug], seed: int, compilations: list[int] | None = None
) -> tuple[list[Finding], list[float]]:
    """Return a run's findings, most hits first, and the CPU seconds of each diagnosis.

    If `compilations` is a list, the target has `jit`, and each diagnosis appends its count.
    """
    plain, merge, seconds = plain_runner(bugs[0].kernel), Merge(), []
    comparison = comparison_with(bugs, jit=compilations is not None)
    search_space = replace(plain.search_space, jit=True) if comparison.jit else plain.search_space
    runner = UnitRunner(plain.subject, comparison, search_space)
    record = NewFindings.record

    def timed(new: NewFindings, *args: Any) -> Any:
        began, compiled = time.process_time(), comparison.compilations
        spent, finding = new.log.spent, record(new, *args)
        if new.log.spent > spent:
            seconds.append(time.process_time() - began)
            if compilations is not None:
                compilations.append(comparison.compilations - compiled)
        return finding

    with mock.patch.object(NewFindings, "record", timed):
        for index in range(CASES // UNIT_CASES):
            merge.add(runner.run(Unit(plain.subject, seed, index)))
    return sorted(merge.findings(), key=lambda finding: -finding.hits), seconds


@cache
def _starts(kernel: str) -> list[Facts]:
    search_space = plain_runner(kernel).search_space
    draws = search_space.kernel.strategy.draws(search_space.valid.space, Random("fresh"))
    return list(islice(draws, 400))


def _steered(
    kernel: str, texts: Iterable[str], about_data: Sequence[Clause], count: int, rng: Random
) -> Iterator[CaseWithFacts]:
    """Yield cases that meet the conditions, by solving for parameters and redrawing data."""
    search_space = plain_runner(kernel).search_space
    strategy, space = search_space.kernel.strategy, search_space.valid.space
    parts = (part for text in texts for part in parse(text).conjuncts)
    space = space.narrowed(*filter(space.can_evaluate, parts))
    suited = [case.facts for case in sample(kernel) if about_data and meets(about_data, case)]
    modes = [*space.recipes, "dtype", "has_bias", "has_weight"]
    for start in rng.sample(_starts(kernel), count):
        if suited:
            like = rng.choice(suited)
            start = start | {name: like[name] for name in modes if name in space.knobs}
        if facts := strategy.sample(space, rng, SOLVER_TRIES, [start]):
            for _ in range(FILLS):
                case = space.signature.case(facts, strategy.tensors(facts, rng.getrandbits(32)))
                if meets(about_data, case):
                    break
            yield case


def _into(kernel: str, planted: Sequence[Clause], count: int, rng: Random) -> list[CaseWithFacts]:
    texts = [each.text for each in planted if not each.test]
    return list(_steered(kernel, texts, [each for each in planted if each.test], count, rng))


def _agreement(
    kernel: str,
    planted: Sequence[Clause],
    reported: Reported,
    trial: Callable[[CaseWithFacts], tuple[Verdict, bool]],
    rng: Random,
) -> Agreement:
    """Compare a reported trigger with the planted condition, on fresh cases.

    `trial` returns a case's own verdict, and whether the bug caused a failure.
    """
    cases = [*_into(kernel, planted, INTO_PLANTED, rng), *_steered(kernel, (), (), AS_DRAWN, rng)]
    for texts in reported:
        cases += _steered(kernel, texts, (), INTO_REPORTED // len(reported), rng)
    failing = covered = meeting = inside = 0
    for case in cases:
        verdict, fails = trial(case)
        if verdict.refused is None:
            facts = observed(case, verdict)
            holds = any(all(parse(text).holds(facts) for text in texts) for texts in reported)
            failing += fails
            covered += fails and holds
            meeting += holds
            inside += holds and meets(planted, case)
    return Agreement(failing, covered, meeting, inside)


def agreements(bug: GeneratedBug, finding: Finding, rng: Random) -> list[Agreement]:
    """Score the trigger and, for a bug in state, also its conditions on the earlier call."""
    if finding.trigger is None:
        return []
    comparison, kernel = comparison_with([bug]), bug.kernel

    def partners(planted: Sequence[Clause]) -> Iterator[CaseWithFacts]:
        cases = [*_into(kernel, planted, 40, rng), *sample(kernel)]
        return cycle(islice((case for case in cases if meets(planted, case)), 40))

    def as_last(case: CaseWithFacts) -> tuple[Verdict, bool]:
        verdict = comparison.judge_after([next(firsts)] if bug.after else [], case, None)
        return verdict, verdict.failure is not None

    def as_first(case: CaseWithFacts) -> tuple[Verdict, bool]:
        verdict = comparison.judge_after([], case, None)
        return verdict, comparison.judge(next(lasts)).failure is not None

    needs = [finding.trigger.needs, *finding.trigger.also]
    if not bug.after:
        return [_agreement(kernel, bug.when, needs, as_last, rng)]
    firsts, lasts = partners(bug.after), partners(bug.when)
    return [
        _agreement(kernel, bug.when, needs, as_last, rng),
        _agreement(kernel, bug.after, [getattr(finding.trigger, "earlier", [])], as_first, rng),
    ]


def _case(record: CaseRecord) -> CaseWithFacts:
    return from_record(plain_runner(record.kernel).comparison.kernel.signature, record)


def _changed(record: CaseRecord) -> str:
    """Describe the knobs that differ from their defaults."""
    signature, facts = plain_runner(record.kernel).comparison.kernel.signature, _case(record).facts
    changed = (name for name, value in signature.defaults.items() if facts[name] != value)
    return " ".join(f"{name}={facts[name]}" for name in changed)


def described(finding: Finding) -> str:
    needs = "no trigger"
    if trigger := finding.trigger:
        needs = " OR ".join(" and ".join(each) or "True" for each in (trigger.needs, *trigger.also))
        if earlier := getattr(trigger, "earlier", []):
            needs += f" AFTER {' and '.join(earlier)}"
        needs += f" {trigger.confidence} {trigger.rate:.2f}"
    calls = " THEN ".join(f"{{{_changed(each)}}}" for each in (*finding.after, finding.case))
    return f"{finding.kind} x{finding.hits} [{needs}] {calls} {finding.elements} elements"


def measure(seed: int, run_seed: int = 1, twice: bool = False, jit: bool = False) -> Measured:
    """Run one bug. With `twice`, also check whether the next seed shrinks to the same case."""
    bug = generate(seed)
    compilations: list[int] = []
    findings, seconds = run([bug], run_seed, compilations if jit else None)
    head = f"{seed} {bug.kernel} {bug}"
    if not findings:
        return Measured(f"{head} | NOT FOUND", 0)
    judged = agreements(bug, findings[0], Random(f"fresh {seed} {run_seed}"))
    agrees = bool(judged) and all(each.agrees for each in judged)
    parts = [
        head,
        f"{len(findings)} found",
        f"{'agrees' if agrees else 'DISAGREES'} ({'; '.join(map(str, judged))})",
        f"{seconds[0]:.2f} s ({sum(seconds):.2f} s in all {len(seconds)})",
        *([f"compilations {compilations}"] if jit else []),
        *map(described, findings),
    ]
    same_case = None
    if twice and (again := run([bug], run_seed + 1)[0]):
        same_case = again[0].case == findings[0].case
        parts.append("same case" if same_case else f"OTHER CASE {described(again[0])}")
    line = " | ".join(parts)
    sizes = seconds[0], findings[0].elements
    return Measured(line, len(findings), agrees, *sizes, same_case, next(iter(compilations), None))


def shown_by(bug: GeneratedBug, finding: Finding) -> bool:
    """Return whether the finding's shrunk case fails with this bug alone."""
    earlier = [_case(each) for each in finding.after]
    return bool(comparison_with([bug]).judge_after(earlier, _case(finding.case), None).failure)


def measure_five(seed: int, run_seed: int = 1) -> MeasuredFive:
    bugs = generate_several(5, seed)
    findings, seconds = run(bugs, run_seed)
    shows = [[i for i, bug in enumerate(bugs) if shown_by(bug, each)] for each in findings]
    shown = len({index for each in shows for index in each})
    lines = [
        f"{seed} {bugs[0].kernel} | {len(findings)} found | {shown} shown | {sum(seconds):.1f} s",
        *(f"bug {index} {bug}" for index, bug in enumerate(bugs)),
        *(f"shows {s}: {described(each)}" for s, each in zip(shows, findings, strict=True)),
    ]
    return MeasuredFive("\n    ".join(lines), len(findings), shown)


def share(flags: Iterable[bool]) -> str:
    each = list(flags)
    return f"{sum(each)} of {len(each)}"


def _spread(values: Iterable[float]) -> str:
    each = [round(value, 2) for value in values]
    return f"{median(each):g} ({min(each):g} to {max(each):g})" if each else "none"


def figures(results: Sequence[Measured]) -> list[tuple[str, str]]:
    found = [each for each in results if each.findings]
    rows = [
        ("Bugs not found", share(not each.findings for each in results)),
        ("Found bugs that give exactly one finding", share(e.findings == 1 for e in found)),
        ("Found bugs whose trigger agrees", share(each.agrees for each in found)),
        ("CPU seconds to shrink and diagnose", _spread(each.seconds for each in found)),
        ("Input elements after shrinking", _spread(each.elements for each in found)),
    ]
    if compiled := [each.compilations for each in found if each.compilations]:
        rows.append(("Compilations to shrink and diagnose", _spread(compiled)))
    if same := [each.same_case for each in found if each.same_case is not None]:
        rows.append(("Bugs that two seeds shrink to the same case", share(same)))
    return rows


def figures_of_five(results: Sequence[MeasuredFive]) -> list[tuple[str, str]]:
    exact = (each.findings == each.shown == 5 for each in results)
    return [
        ("Findings", _spread(each.findings for each in results)),
        ("Bugs that a shrunk case reproduces", _spread(each.shown for each in results)),
        ("Targets with five findings that reproduce all five bugs", share(exact)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first bug's seed")
    parser.add_argument("stop", type=int, help="one more than the last bug's seed")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--five", action="store_true", help="five bugs in each target")
    kinds.add_argument("--twice", action="store_true", help="compare two runs' shrunk cases")
    kinds.add_argument("--jit", action="store_true", help="count compilations, as with jit = true")
    parser.add_argument("--run-seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    one = measure_five if args.five else partial(measure, twice=args.twice, jit=args.jit)
    results = []
    with ProcessPoolExecutor(args.jobs) as pool:
        each_of = pool.map if args.jobs > 1 else map  # in this process, a debugger can follow
        for result in each_of(partial(one, run_seed=args.run_seed), range(args.start, args.stop)):
            print(result.line, flush=True)
            results.append(result)
    for label, figure in (figures_of_five if args.five else figures)(results):
        print(f"{label}: {figure}")


if __name__ == "__main__":
    main()
