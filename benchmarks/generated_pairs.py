"""Checks that two unrelated generated bugs in one target are reported separately.

`python benchmarks/generated_pairs.py 0 20` prints a line for each of the pairs 0 to 19.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any
from unittest import mock

from faults.generated.bugs import GeneratedBug, comparison_with, generate_several, plain_runner
from generated_bugs import CASES, described, run, share, shown_by
from msgspec.structs import replace

from kfuzz.core.case import Case
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.core.results import UNIT_CASES, Unit
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.engine.run.new_findings import NewFindings
from kfuzz.engine.run.unit import UnitRunner

FIRST_NIGHT, SECOND_NIGHT = 1, 2  # the runs' seeds
# Why a bug that a run finds when it is alone has no finding that reproduces only that bug.
MERGED, OVERLAPS, NOT_TRIGGERED = "MERGED", "OVERLAPS", "NOT TRIGGERED"


@dataclass
class MeasuredPair:
    line: str
    findings: int
    problems: set[str]  # those of the three reasons above that apply to either bug
    acceptances: int  # of one bug's findings, after which the other bug's cases still failed
    hidden: int  # those after which no new finding reproduced the other bug


def _accepted(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Accept as `kfuzz accept` does without `--where`, which needs a finished trigger."""
    usable = (each for each in findings if each.trigger and not each.trigger.is_empty)
    return tuple(replace(f, known=[ACCEPTED], reason="later") for f in usable if not f.provisional)


def _is_reported(
    bug: GeneratedBug, bugs: Sequence[GeneratedBug], accepted: tuple[Finding, ...]
) -> bool:
    """Return whether the second night's run has a new finding whose case reproduces this bug."""
    plain = plain_runner(bug.kernel)
    runner = UnitRunner(plain.subject, comparison_with(bugs), plain.search_space)
    for index in range(CASES // UNIT_CASES):
        unit = Unit(plain.subject, SECOND_NIGHT, index, is_first=index == 0, remembered=accepted)
        if any(not each.known and shown_by(bug, each) for each in runner.run(unit).findings):
            return True
    return False


def _triggers(bug: GeneratedBug, bugs: Sequence[GeneratedBug]) -> bool:
    """Return whether this bug alone makes any case fail that failed in the first night's run."""
    failures: list[tuple[list[Case], Case]] = []
    record = NewFindings.record

    def noted(
        new: NewFindings, trial: Trial, space: Any, origin: Any, history: Sequence[Case] = ()
    ) -> Finding | None:
        failures.append((list(history), trial.case))
        return record(new, trial, space, origin, history)

    with mock.patch.object(NewFindings, "record", noted):
        run(bugs, FIRST_NIGHT)
    alone = comparison_with([bug])
    return any(alone.judge_after(history, case, None).failure for history, case in failures)


def _problem(own: int, bugs: Sequence[GeneratedBug], shows: Sequence[set[int]]) -> str | None:
    """Return why a bug has no finding to itself. `shows` are the bugs that each finding has."""
    if {own} in shows or not run([bugs[own]], FIRST_NIGHT)[0]:
        return None
    if {0, 1} in shows and {1 - own} in shows:  # two findings, and one's case has both bugs
        return OVERLAPS
    return MERGED if {0, 1} in shows or _triggers(bugs[own], bugs) else NOT_TRIGGERED


def measure(seed: int) -> MeasuredPair:
    bugs = generate_several(2, seed)
    findings, _ = run(bugs, FIRST_NIGHT)
    shows = [{i for i, bug in enumerate(bugs) if shown_by(bug, each)} for each in findings]
    problems, acceptances, hidden, remarks = set(), 0, 0, []
    for own, other in ((0, 1), (1, 0)):
        if problem := _problem(own, bugs, shows):
            problems.add(problem)
            remarks.append(f"{problem} {own}")
        accepted = _accepted(
            [f for f, shown in zip(findings, shows, strict=True) if shown == {own}]
        )
        if accepted and _is_reported(bugs[other], bugs, accepted):
            acceptances += 1
        elif accepted and _is_reported(bugs[other], [bugs[other]], ()):
            acceptances, hidden = acceptances + 1, hidden + 1
            remarks.append(f"HIDDEN {other}")
    lines = [
        " | ".join([f"{seed} {bugs[0].kernel}", f"{len(findings)} found", *remarks]),
        *(f"bug {index} {bug}" for index, bug in enumerate(bugs)),
        *(f"shows {sorted(s)}: {described(f)}" for s, f in zip(shows, findings, strict=True)),
    ]
    return MeasuredPair("\n    ".join(lines), len(findings), problems, acceptances, hidden)


def figures(results: Sequence[MeasuredPair]) -> list[tuple[str, str]]:
    hidden, acceptances = (sum(getattr(r, n) for r in results) for n in ("hidden", "acceptances"))
    labels = {
        MERGED: "Pairs that are merged into one finding",
        OVERLAPS: "Pairs with a finding for each bug, but one smallest case has both bugs",
        NOT_TRIGGERED: "Pairs in which a bug that triggers when alone is never triggered",
    }
    return [
        *((label, share(p in pair.problems for pair in results)) for p, label in labels.items()),
        ("Pairs that give exactly two findings", share(each.findings == 2 for each in results)),
        ("Accepted bugs that hide the other bug", f"{hidden} of {acceptances}"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first pair's seed")
    parser.add_argument("stop", type=int, help="one more than the last pair's seed")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    results = []
    with ProcessPoolExecutor(args.jobs) as pool:
        for result in pool.map(measure, range(args.start, args.stop)):
            print(result.line, flush=True)
            results.append(result)
    for label, figure in figures(results):
        print(f"{label}: {figure}")


if __name__ == "__main__":
    main()
