"""On every kernel, a fault gets a trigger that is true, and that `--where` reads."""

from collections import Counter
from itertools import islice
from random import Random

import pytest

from kfuzz.core.errors import Fault
from kfuzz.core.results import Subject, Unit
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.candidates import varied_knobs
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import search
from kfuzz.operators.registry import KERNELS
from kfuzz.project.worker import open_runner
from kfuzz.space.conditions import all_of, parse
from kfuzz.space.where import read_condition


class Failing(Target):
    name = "failing"

    def __init__(self, plain, where):
        self.plain, self.where = plain, where

    def limits(self, kernel):
        return self.plain.target.limits(kernel)

    def run(self, case, trace=None):
        if self.where.value(self.plain.space.with_facts(case).facts):
            raise Fault("planted")
        return self.plain.target.run(case)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", sorted(KERNELS))
def test_a_fault_on_one_knob_is_named(kernel):
    subject = Subject(kernel, "reference", where=("work < 5000",))
    plain = open_runner(subject)
    space = plain.comparison.space
    drawn = [each.case.facts for each in islice(search(plain.search_space, "", 0, Counter()), 100)]
    conditions = [parse(f"{knob.name} != {knob.default!r}") for knob in varied_knobs(space)]
    usable = [each for each in conditions if 15 < sum(map(each.value, drawn)) < 85]
    planted = Random(kernel).choice(usable)

    comparison = Comparison(KERNELS[kernel], Failing(plain.comparison, planted))
    unit = Unit(subject, seed=1, index=0, fail_fast=True)
    (finding,) = UnitRunner(subject, comparison, plain.search_space).run(unit).findings
    said = read_condition(all_of(*finding.trigger.needs).text, space, events=())
    assert [bool(said.value(each)) for each in drawn] == [planted.value(each) for each in drawn]
