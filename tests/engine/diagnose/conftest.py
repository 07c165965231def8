"""A kernel with a planted bug, which runs in this process so that its diagnosis is quick."""

from dataclasses import replace
from functools import cache

import pytest

import kfuzz
from kfuzz.core.results import Subject, Unit
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.diagnosis import Diagnoser
from kfuzz.engine.diagnose.trials import TrialLog
from kfuzz.engine.diagnose.variants import Variants
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.worker import open_runner
from kfuzz.space.conditions import parse
from kfuzz.space.input_values import with_values
from kfuzz.space.reading import with_facts

correct_runner = cache(open_runner)


class Planted(Target):
    """`bug` is the condition under which the output is wrong, or a function that gives it."""

    name = "planted"

    def __init__(self, kernel, bug, *where, jit=False):
        self.subject = Subject(kernel, "reference", where=where)
        self.correct, self.bug, self.jit = correct_runner(self.subject), bug, jit
        self.kernel = self.correct.comparison.kernel
        self.space = self.correct.search_space.valid.space
        self.calls = []  # since the target last started
        self.comparison = Comparison(self.kernel, self)
        self.log = TrialLog(self.comparison)
        self.diagnoser = Diagnoser(self.log, self.space)
        self.variants = Variants(self.kernel, self.space)

    def limits(self, kernel):
        return self.correct.comparison.target.limits(kernel)

    def reset(self):
        self.calls = []

    def earlier_calls(self):
        return self.calls[:-1]

    def run(self, case, trace=None):
        self.calls.append(case)
        case, y = with_facts(self.kernel.signature, case), kfuzz.evaluate(case)["y"].copy()
        if callable(self.bug):
            return {"y": self.bug(case, y)}
        if parse(self.bug).holds(with_values(case.facts, case.inputs)):
            y.view(f"u{y.itemsize}")[...] ^= 1 << 8 * y.itemsize - 2
        return {"y": y}

    def case(self, **knobs):
        return self.variants.refilled(self.space.facts(knobs), "plain")

    def trial(self, **knobs):
        return self.log.keep(self.log.run((self.case(**knobs),), None))

    def findings(self, seed=1, units=1):
        search_space = replace(self.correct.search_space, jit=self.jit)
        runner, merge = UnitRunner(self.subject, self.comparison, search_space), Merge()
        for index in range(units):
            merge.add(runner.run(Unit(self.subject, seed, index)))
        return merge.findings()


@pytest.fixture
def planted():
    return Planted
