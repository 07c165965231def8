"""Measures how soon the standard operators' planted bugs are found, and as how many findings.

`python benchmarks/operator_runs.py SEED [WORDS...]` prints the findings of bugs that match a word.
"""

import sys
import time
from dataclasses import replace
from typing import Any, NamedTuple

from faults import formats, library, matrix
from faults.correct import correct_kernel
from faults.planted import Planted
from faults.target import BuggyTarget

from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.worker import open_runner

CASES = 2000
SETS = {"matrix": matrix, "formats": formats, "library": library}


class Outcome(NamedTuple):
    findings: list[Finding]
    first: int | None  # the number of the first case that failed


def run(bug: Planted, keys: dict[str, Any], seed: int, cases: int = CASES) -> Outcome:
    """Run with default settings, on a target that declares no tiles."""
    plain, search_space = correct_kernel(bug.kernel, tuple(keys.items()))
    target, subject = BuggyTarget(plain.target, [bug]), Subject(bug.kernel, "faulty")
    runner, merge = UnitRunner(subject, replace(plain, target=target), search_space), Merge()
    firsts = []
    for index in range(cases // UNIT_CASES):
        result = runner.run(Unit(subject, seed, index))
        firsts += [each.origin.index + 1 for each in result.findings if each.origin]
        merge.add(result)
    return Outcome(merge.findings(), min(firsts, default=None))


def counted(name: str, index: int, seed: int) -> tuple[int, int | None]:
    """Return one bug's number of findings, and the number of its first failing case."""
    bug = SETS[name].BUGS[index]
    findings, first = run(bug, SETS[name].keys_of(bug), seed)
    return len(findings), first


def cases_a_second(kernel: str, seed: int) -> float:
    """Return the cases for each CPU second, with the reference as the target."""
    subject = Subject(kernel, "reference")
    runner, began = open_runner(subject), time.process_time()
    for index in range(CASES // UNIT_CASES):
        runner.run(Unit(subject, seed, index))
    return CASES / (time.process_time() - began)


def main() -> None:
    seed, *words = sys.argv[1:]
    every = [(each, bug) for each in SETS.values() for bug in each.BUGS]
    for module, bug in every:
        if not words or any(each in f"{module.__name__} {bug.kernel} {bug.name}" for each in words):
            began = time.process_time()
            findings, first = run(bug, module.keys_of(bug), int(seed))
            seconds = time.process_time() - began
            print(f"{bug.name}: {len(findings)} found, at case {first}, in {seconds:.0f} s")
            for each in findings:
                trigger, shapes = each.trigger, [x.shape for x in each.case.inputs.values()]
                reported = trigger and [trigger.needs, *trigger.also, trigger.check]
                print(f"    {each.kind} x{each.hits} {reported} {shapes}", flush=True)


if __name__ == "__main__":
    main()
