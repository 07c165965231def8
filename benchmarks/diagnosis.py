"""The findings that planted faults give. The tests of triage use this."""

from collections.abc import Sequence
from dataclasses import dataclass

from detection import repaired
from planted import Faulty, Planted

from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Unit
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.worker import runner_of
from kfuzz.space.records import from_record


@dataclass
class Diagnosed:
    findings: list[Finding]


def diagnose(faults: Sequence[Planted], seed: int, cases: int) -> Diagnosed:
    subject = repaired(faults[0].kernel)
    plain = runner_of(subject)
    comparison = Comparison(plain.comparison.kernel, Faulty(plain.comparison.target, faults))
    runner, merge = UnitRunner(subject, comparison, plain.search_space), Merge()
    for index in range(cases // UNIT_CASES):
        merge.add(runner.run(Unit(subject, seed, index)))
    return Diagnosed(merge.findings())


def shown_by(fault: Planted, findings: Sequence[Finding]) -> bool:
    """Whether one of the shrunk cases fails with this fault alone."""
    plain = runner_of(repaired(fault.kernel)).comparison
    alone = Comparison(plain.kernel, Faulty(plain.target, [fault]))
    cases = (from_record(plain.kernel.signature, finding.case) for finding in findings)
    return any(alone.judge(case).failure for case in cases)
