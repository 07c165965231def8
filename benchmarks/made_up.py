"""What kfuzz makes of made-up faults: how many findings, how true a `needs`, and how soon.

`python benchmarks/made_up.py 0 40` prints a line for each of the faults 0 to 39.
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

from made_up_conditions import Clause, meets
from made_up_faults import MadeUp, comparison_with, make_up, make_up_several, plain_runner, sample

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
# Fresh cases: steered into the planted condition, steered into what kfuzz says, and as drawn.
INTO_PLANTED, INTO_SAID, AS_DRAWN = 120, 90, 30
SOLVER_TRIES = 4
FILLS = 8  # tries at data that meets a clause
AGREES = 0.95

Said = Sequence[Sequence[str]]  # it holds if all the conditions of any one of these do


class Agreement(NamedTuple):
    failing: int  # fresh cases that really fail
    covered: int  # those of them that meet what kfuzz says
    meeting: int  # fresh cases that meet what kfuzz says
    planted: int  # those of them that meet the planted condition

    @property
    def agrees(self) -> bool:
        covers = self.covered >= AGREES * self.failing > 0
        return covers and self.planted >= AGREES * self.meeting

    def __str__(self) -> str:
        return f"covers {self.covered}/{self.failing}, inside {self.planted}/{self.meeting}"


@dataclass
class Measured:
    """One fault's run. Agreement and size are those of the finding with the most hits."""

    line: str
    findings: int
    agrees: bool = False
    seconds: float | None = None  # of CPU, to shrink and triage the first finding
    elements: int | None = None
    same_case: bool | None = None  # None unless a second run was made, and found it too
    compilations: int | None = None  # to shrink and triage the first finding, under `jit`


@dataclass
class MeasuredFive:
    line: str
    findings: int
    shown: int  # faults that some finding's shrunk case shows alone


def run(
    faults: Sequence[MadeUp], seed: int, compilations: list[int] | None = None
) -> tuple[list[Finding], list[float]]:
    """The findings, most hits first, and the CPU seconds of each diagnosis.

    Given a list for the `compilations` of each diagnosis, the target has `jit`.
    """
    plain, merge, seconds = plain_runner(faults[0].kernel), Merge(), []
    comparison = comparison_with(faults, jit=compilations is not None)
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
    """The solver meets the conditions on parameters. Data is drawn again until it suits."""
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
    said: Said,
    trial: Callable[[CaseWithFacts], tuple[Verdict, bool]],
    rng: Random,
) -> Agreement:
    """`trial` gives a case's own verdict, and whether the fault showed."""
    cases = [*_into(kernel, planted, INTO_PLANTED, rng), *_steered(kernel, (), (), AS_DRAWN, rng)]
    for texts in said:
        cases += _steered(kernel, texts, (), INTO_SAID // len(said), rng)
    failing = covered = meeting = inside = 0
    for case in cases:
        verdict, fails = trial(case)
        if verdict.refused is None:
            facts = observed(case, verdict)
            holds = any(all(parse(text).holds(facts) for text in texts) for texts in said)
            failing += fails
            covered += fails and holds
            meeting += holds
            inside += holds and meets(planted, case)
    return Agreement(failing, covered, meeting, inside)


def agreements(fault: MadeUp, finding: Finding, rng: Random) -> list[Agreement]:
    """That of `needs`, and for a fault in state, that of the conditions on the earlier call."""
    if finding.trigger is None:
        return []
    comparison, kernel = comparison_with([fault]), fault.kernel

    def partners(planted: Sequence[Clause]) -> Iterator[CaseWithFacts]:
        cases = [*_into(kernel, planted, 40, rng), *sample(kernel)]
        return cycle(islice((case for case in cases if meets(planted, case)), 40))

    def as_last(case: CaseWithFacts) -> tuple[Verdict, bool]:
        verdict = comparison.judge_after([next(firsts)] if fault.after else [], case, None)
        return verdict, verdict.failure is not None

    def as_first(case: CaseWithFacts) -> tuple[Verdict, bool]:
        verdict = comparison.judge_after([], case, None)
        return verdict, comparison.judge(next(lasts)).failure is not None

    needs = [finding.trigger.needs, *finding.trigger.also]
    if not fault.after:
        return [_agreement(kernel, fault.when, needs, as_last, rng)]
    firsts, lasts = partners(fault.after), partners(fault.when)
    return [
        _agreement(kernel, fault.when, needs, as_last, rng),
        _agreement(kernel, fault.after, [getattr(finding.trigger, "earlier", [])], as_first, rng),
    ]


def _case(record: CaseRecord) -> CaseWithFacts:
    return from_record(plain_runner(record.kernel).comparison.kernel.signature, record)


def _changed(record: CaseRecord) -> str:
    """The knobs that are off their defaults."""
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
    """With `twice`, a run from the next seed shows whether shrinking ends in the same case."""
    fault = make_up(seed)
    compilations: list[int] = []
    findings, seconds = run([fault], run_seed, compilations if jit else None)
    head = f"{seed} {fault.kernel} {fault}"
    if not findings:
        return Measured(f"{head} | NOT FOUND", 0)
    judged = agreements(fault, findings[0], Random(f"fresh {seed} {run_seed}"))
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
    if twice and (again := run([fault], run_seed + 1)[0]):
        same_case = again[0].case == findings[0].case
        parts.append("same case" if same_case else f"OTHER CASE {described(again[0])}")
    line = " | ".join(parts)
    sizes = seconds[0], findings[0].elements
    return Measured(line, len(findings), agrees, *sizes, same_case, next(iter(compilations), None))


def shown_by(fault: MadeUp, finding: Finding) -> bool:
    """Whether the finding's shrunk case fails with this fault alone."""
    earlier = [_case(each) for each in finding.after]
    return bool(comparison_with([fault]).judge_after(earlier, _case(finding.case), None).failure)


def measure_five(seed: int, run_seed: int = 1) -> MeasuredFive:
    faults = make_up_several(5, seed)
    findings, seconds = run(faults, run_seed)
    shows = [[i for i, fault in enumerate(faults) if shown_by(fault, each)] for each in findings]
    shown = len({index for each in shows for index in each})
    lines = [
        f"{seed} {faults[0].kernel} | {len(findings)} found | {shown} shown | {sum(seconds):.1f} s",
        *(f"fault {index} {fault}" for index, fault in enumerate(faults)),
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
    parser.add_argument("start", type=int, help="the first fault's seed")
    parser.add_argument("stop", type=int, help="one more than the last fault's seed")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--five", action="store_true", help="five faults in each target")
    kinds.add_argument("--twice", action="store_true", help="compare two runs' shrunk cases")
    kinds.add_argument("--jit", action="store_true", help="as if each form cost a compilation")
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
