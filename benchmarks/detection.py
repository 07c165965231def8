"""Measures how soon each tool finds each planted bug.

A tool's cases do not depend on the target until one fails, so one stream of cases serves all the
bugs of a kernel. The clock runs while the tool draws a case and checks it on the correct target,
and stops while the bugs are tried. Each stream's time includes its own setup, except that parsed
conditions stay cached between streams.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import baselines
from faults.devices import BUGS
from faults.planted import DEVICES, buggy_output

from kfuzz.core.case import Case, CaseWithFacts, Tensors
from kfuzz.core.oracle import compare
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.worker import open_comparison, open_runner
from kfuzz.space.reading import facts_of

CASES = 2000
TOOLS = ("kfuzz", "uniform", "hypothesis")


@dataclass
class Stream:
    found: dict[str, tuple[int, float]] = field(default_factory=dict)  # cases and seconds
    cases: int = 0
    seconds: float = 0
    defects: dict[str, int] = field(default_factory=dict)  # cases until each vendor defect showed
    false_alarms: int = 0


def fixed_model(kernel: str) -> Subject:
    return Subject(kernel, DEVICES[kernel], defects=())


def stream(tool: str, kernel: str, target: str, seed: int, cases: int = CASES) -> Stream:
    result = Stream()
    hidden = [f for f in BUGS if f.kernel == kernel and DEVICES[kernel] == target]
    started = time.process_time()

    def judge(comparison: Comparison, case: Case) -> Verdict:
        nonlocal started
        model = comparison.model
        assert model is not None
        model.defects.consulted.clear()
        verdict = Comparison.judge(comparison, case)
        result.seconds += time.process_time() - started
        result.cases += 1
        result.false_alarms += verdict.failure is not None
        if isinstance(verdict.outcome, dict):
            try_bugs(comparison, case, verdict.outcome)
        for name in model.defects.consulted - result.defects.keys():
            if Comparison(comparison.kernel, model.keeping([name])).judge(case).failure:
                result.defects[name] = result.cases
        started = time.process_time()
        return verdict

    def try_bugs(comparison: Comparison, case: Case, outputs: Tensors) -> None:
        facts = facts_of(comparison.kernel.signature, case)
        for bug in [each for each in hidden if each.triggers(facts)]:
            y = buggy_output(bug.wrong, case, outputs["y"])
            changed = y.tobytes() != outputs["y"].tobytes()
            if changed and compare(
                comparison.kernel.expect(case, comparison.target).outputs, {"y": y}
            ):
                result.found[bug.name] = (result.cases, result.seconds)
                hidden.remove(bug)

    _drive(tool, Subject(kernel, target, defects=()), seed, cases, judge)
    return result


def _drive(
    tool: str, subject: Subject, seed: int, cases: int, judge: Callable[[Comparison, Case], Verdict]
) -> None:
    if tool == "kfuzz":

        class Watched(Comparison):
            def judge(self, case: Case, breaks: str | None = None) -> Verdict:
                return judge(self, case)

        plain = open_runner(subject)
        runner = UnitRunner(
            subject, Watched(plain.comparison.kernel, plain.comparison.target), plain.search_space
        )
        for index in range(cases // UNIT_CASES):
            runner.run(Unit(subject, seed, index))
        return
    comparison = open_comparison(subject)
    baseline = baselines.uniform if tool == "uniform" else baselines.hypothesis_arrays

    def check(case: CaseWithFacts) -> None:
        judge(comparison, case)

    baseline(comparison.space, seed, cases, check)
