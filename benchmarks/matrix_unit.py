"""How soon the planted faults of the matrix kernels are found, as how many findings, and how fast.

`python benchmarks/matrix_unit.py SEED [WORDS...]` prints the findings of the faults so named.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from matrix_faults import FAULTS, SETTINGS
from planted import Faulty, Planted

from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import SearchSpace
from kfuzz.operators.registry import KERNELS
from kfuzz.project.worker import open_runner
from kfuzz.space.regions import region
from kfuzz.targets.reference import Reference

CASES = 2000


class Outcome(NamedTuple):
    findings: list[Finding]
    first: int | None  # the number of the first case that failed


@cache
def _with_every_extra(name: str) -> tuple[Comparison, SearchSpace]:
    kernel = KERNELS[name]
    comparison = Comparison(kernel, Reference(KERNELS, tuple(kernel.signature.extras)))
    valid = region(comparison.space, kernel.strategy, ())
    assert valid is not None
    return comparison, SearchSpace(kernel, valid, ())


def run(fault: Planted, seed: int, cases: int = CASES) -> Outcome:
    """A default run, on a target that declares no tiles."""
    plain, search_space = _with_every_extra(fault.kernel)
    target, subject = Faulty(plain.target, [fault]), Subject(fault.kernel, "faulty")
    target.arithmetic = SETTINGS.get(fault.kind, {})
    runner, merge = UnitRunner(subject, replace(plain, target=target), search_space), Merge()
    firsts = []
    for index in range(cases // UNIT_CASES):
        result = runner.run(Unit(subject, seed, index))
        firsts += [each.origin.index + 1 for each in result.findings if each.origin]
        merge.add(result)
    return Outcome(merge.findings(), min(firsts, default=None))


def counted(index: int, seed: int) -> tuple[int, int | None]:
    """The number of findings of one fault, and of its first failing case."""
    findings, first = run(FAULTS[index], seed)
    return len(findings), first


def cases_a_second(kernel: str, seed: int) -> float:
    """Of CPU, with the reference as the target."""
    subject = Subject(kernel, "reference")
    runner, began = open_runner(subject), time.process_time()
    for index in range(CASES // UNIT_CASES):
        runner.run(Unit(subject, seed, index))
    return CASES / (time.process_time() - began)


def main() -> None:
    seed, *words = sys.argv[1:]
    for fault in FAULTS:
        if not words or any(each in f"{fault.kernel} {fault.name}" for each in words):
            began = time.process_time()
            findings, first = run(fault, int(seed))
            seconds = time.process_time() - began
            print(f"{fault.name}: {len(findings)} found, at case {first}, in {seconds:.0f} s")
            for each in findings:
                trigger, shapes = each.trigger, [x.shape for x in each.case.inputs.values()]
                said = trigger and [trigger.needs, *trigger.also, trigger.check]
                print(f"    {each.kind} x{each.hits} {said} {shapes}", flush=True)


if __name__ == "__main__":
    main()
