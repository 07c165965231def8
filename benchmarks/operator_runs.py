"""How soon the planted faults of the standard operators are found, and as how many.

`python benchmarks/operator_runs.py SEED [WORDS...]` prints the findings of the faults so named.
"""

import sys
import time
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import format_faults
import library_faults
import matrix_faults
from planted import Faulty, Planted

from kfuzz.core.finding import Finding
from kfuzz.core.limits import Limits
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import SearchSpace
from kfuzz.operators.registry import KERNELS
from kfuzz.project.worker import open_runner
from kfuzz.space.extras import extras_asked_by
from kfuzz.space.regions import region
from kfuzz.space.space import Space
from kfuzz.targets.reference import Reference

CASES = 2000
SETS = {"matrix": matrix_faults, "formats": format_faults, "library": library_faults}


class Outcome(NamedTuple):
    findings: list[Finding]
    first: int | None  # the number of the first case that failed


@cache
def _plain(name: str, keys: tuple[tuple[str, Any], ...]) -> tuple[Comparison, SearchSpace]:
    """The reference, with the extras and the settings of a target's `keys`."""
    kernel, settings = KERNELS[name], dict(keys)
    listed = settings.pop("extras", ())
    settings = kernel.default_settings | settings
    limits = kernel.configure(settings)
    extras = extras_asked_by((), Space(kernel.signature, Limits()), [*listed, *limits.extras])
    comparison = Comparison(kernel, _Declared(limits + Limits(extras=extras), settings))
    valid = region(comparison.space, kernel.strategy, ())
    assert valid is not None
    return comparison, SearchSpace(kernel, valid, ())


class _Declared(Reference):
    def __init__(self, limits: Limits, settings: dict[str, Any]) -> None:
        super().__init__(KERNELS)
        self.declared, self.arithmetic = limits, settings

    def limits(self, kernel: str) -> Limits:
        return self.declared


def run(fault: Planted, keys: dict[str, Any], seed: int, cases: int = CASES) -> Outcome:
    """A default run, on a target that declares no tiles."""
    plain, search_space = _plain(fault.kernel, tuple(keys.items()))
    target, subject = Faulty(plain.target, [fault]), Subject(fault.kernel, "faulty")
    runner, merge = UnitRunner(subject, replace(plain, target=target), search_space), Merge()
    firsts = []
    for index in range(cases // UNIT_CASES):
        result = runner.run(Unit(subject, seed, index))
        firsts += [each.origin.index + 1 for each in result.findings if each.origin]
        merge.add(result)
    return Outcome(merge.findings(), min(firsts, default=None))


def counted(name: str, index: int, seed: int) -> tuple[int, int | None]:
    """The number of findings of one fault, and of its first failing case."""
    fault = SETS[name].FAULTS[index]
    findings, first = run(fault, SETS[name].keys_of(fault), seed)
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
    every = [(each, fault) for each in SETS.values() for fault in each.FAULTS]
    for module, fault in every:
        if not words or any(
            each in f"{module.__name__} {fault.kernel} {fault.name}" for each in words
        ):
            began = time.process_time()
            findings, first = run(fault, module.keys_of(fault), int(seed))
            seconds = time.process_time() - began
            print(f"{fault.name}: {len(findings)} found, at case {first}, in {seconds:.0f} s")
            for each in findings:
                trigger, shapes = each.trigger, [x.shape for x in each.case.inputs.values()]
                said = trigger and [trigger.needs, *trigger.also, trigger.check]
                print(f"    {each.kind} x{each.hits} {said} {shapes}", flush=True)


if __name__ == "__main__":
    main()
