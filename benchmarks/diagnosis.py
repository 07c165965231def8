"""What kfuzz makes of a fault once it has found it: how small, how soon, and how many findings."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from unittest import mock

from detection import repaired
from planted import Faulty, Planted

from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Unit
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose import diagnosis
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.worker import runner_of
from kfuzz.space.records import from_record


@dataclass
class Diagnosed:
    findings: list[Finding]
    shrink_seconds: list[float]


def diagnose(
    faults: Sequence[Planted], seed: int, cases: int, fail_fast: bool = False
) -> Diagnosed:
    subject = repaired(faults[0].kernel)
    plain = runner_of(subject)
    comparison = Comparison(plain.comparison.kernel, Faulty(plain.comparison.target, faults))
    runner, merge, seconds = UnitRunner(subject, comparison, plain.search_space), Merge(), []

    def timed_shrink(*args):
        began = time.process_time()
        result = shrink(*args)
        seconds.append(time.process_time() - began)
        return result

    with mock.patch.object(diagnosis, "shrink", timed_shrink):
        for index in range(cases // UNIT_CASES):
            merge.add(runner.run(Unit(subject, seed, index, fail_fast=fail_fast)))
            if fail_fast and merge.candidates:
                break
    return Diagnosed(merge.findings(), seconds)


def shown_by(fault: Planted, findings: Sequence[Finding]) -> bool:
    """Whether one of the shrunk cases fails with this fault alone."""
    plain = runner_of(repaired(fault.kernel)).comparison
    alone = Comparison(plain.kernel, Faulty(plain.target, [fault]))
    cases = (from_record(plain.kernel.signature, finding.case) for finding in findings)
    return any(alone.judge(case).failure for case in cases)
