"""Runs kfuzz on planted bugs and returns the findings, for the tests of diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass

from detection import fixed_model
from faults.planted import Planted
from faults.target import BuggyTarget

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


def diagnose(bugs: Sequence[Planted], seed: int, cases: int) -> Diagnosed:
    subject = fixed_model(bugs[0].kernel)
    plain = runner_of(subject)
    comparison = Comparison(plain.comparison.kernel, BuggyTarget(plain.comparison.target, bugs))
    runner, merge = UnitRunner(subject, comparison, plain.search_space), Merge()
    for index in range(cases // UNIT_CASES):
        merge.add(runner.run(Unit(subject, seed, index)))
    return Diagnosed(merge.findings())


def shown_by(bug: Planted, findings: Sequence[Finding]) -> bool:
    """Return whether one of the shrunk cases fails with this bug alone."""
    plain = runner_of(fixed_model(bug.kernel)).comparison
    alone = Comparison(plain.kernel, BuggyTarget(plain.target, [bug]))
    cases = (from_record(plain.kernel.signature, finding.case) for finding in findings)
    return any(alone.judge(case).failure for case in cases)
