"""Faults made afresh from a seed, and the target that has them.

They are shaped after the bugs of real kernels, and not after what kfuzz is able to name.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import islice
from random import Random

import numpy as np
from made_up_conditions import Clause, clauses, meets, written
from made_up_effects import Effect, in_memory, in_state, in_values

from kfuzz.core.case import Array, Case, CaseWithFacts, Tensors, form_of
from kfuzz.core.errors import Fault, FaultWithOutputs
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import bits
from kfuzz.core.results import UNIT_CASES, Subject
from kfuzz.core.target import Model, Target, Trace
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import search
from kfuzz.operators.kernel import expectation
from kfuzz.project.worker import runner_of
from kfuzz.space.reading import with_facts

NN = ("conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d", "matmul")
SUBJECTS = {
    **{f"nn.{name}": Subject(f"nn.{name}", "reference") for name in NN},
    **{
        f"cv18xx.{name}": Subject(f"cv18xx.{name}", "cv183x", defects=())
        for name in ("depthwise", "avg_pool", "max_pool")
    },
    **{name: Subject(name, "zynq-v1", defects=()) for name in ("zynq.conv", "zynq.pool")},
}
# A fault is kept if it shows in a sample of a run's cases, but its condition is not the usual one.
SAMPLE_CASES = 500
MIN_SHOWN = 2
MAX_TRIED = 20  # cases that meet the condition, among which it must show that often
MAX_MET = 0.6
MAX_MET_AMONG_SEVERAL = 0.2  # or one would hide the rest


class Family(StrEnum):
    VALUES = "values"
    MEMORY = "memory"
    STATE = "state"


SHARES = {Family.VALUES: 60, Family.MEMORY: 25, Family.STATE: 15}
EFFECTS = {Family.VALUES: in_values, Family.MEMORY: in_memory, Family.STATE: in_state}


class Lasts(StrEnum):
    """How long what a call left behind stays."""

    ONE_CALL = "for one call"
    UNTIL_USED = "until it is used"
    UNTIL_RESET = "until a reset"


@dataclass(frozen=True, eq=False)
class MadeUp:
    kernel: str
    family: Family
    when: Sequence[Clause]  # the faulty code runs for these calls, and even then may do no harm
    effect: Effect
    after: Sequence[Clause] = ()  # for a fault in state: the calls that leave something behind
    lasts: Lasts = Lasts.UNTIL_RESET

    def __str__(self) -> str:
        after = f" after ({written(self.after)}, {self.lasts})" if self.after else ""
        return f"{self.family}: if {written(self.when)}{after}: {self.effect.name}"

    @property
    def names(self) -> set[str]:
        return {name for clause in (*self.when, *self.after) for name in clause.names}

    def step(self, case: CaseWithFacts, left: Case | None) -> tuple[bool, Case | None]:
        """Given the call whose state is left: whether it strikes now, and whose is left then."""
        strikes = (left is not None or not self.after) and meets(self.when, case)
        if self.after and meets(self.after, case):
            return strikes, case
        is_gone = self.lasts is Lasts.ONE_CALL or (strikes and self.lasts is Lasts.UNTIL_USED)
        return strikes, None if is_gone else left


class Faulty(Target):
    """A correct kernel with made-up faults in it."""

    def __init__(self, faults: Sequence[MadeUp]) -> None:
        correct = plain_runner(faults[0].kernel).comparison
        self.faults, self.kernel, self.correct = faults, correct.kernel, correct.target
        self.name, self.kernels = "faulty", (self.kernel.name,)
        self.arithmetic = self.correct.arithmetic
        self.reset()

    def limits(self, kernel: str) -> Limits:
        return self.correct.limits(kernel)

    def reset(self) -> None:
        self.calls: list[Case] = []
        self.left: dict[MadeUp, Case | None] = dict.fromkeys(self.faults)
        self.has_died = False
        self.compiled: set[Hashable] = set()

    def earlier_calls(self) -> Sequence[Case]:
        return tuple(self.calls[:-1])

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if self.has_died:  # a C target starts a new process then
            self.reset()
        self.calls.append(case)
        if self.jit and form_of(case) not in self.compiled:
            self.compiled.add(form_of(case))
            self.compilations += 1
        right = self._right(case)
        case, y = with_facts(self.kernel.signature, case), right.copy()
        earlier, striking = dict(self.left), []
        for fault in self.faults:
            strikes, self.left[fault] = fault.step(case, earlier[fault])
            if strikes:
                striking.append(fault)
        try:
            for fault in striking:
                wrong = fault.effect.apply(case, right, earlier[fault])
                np.copyto(y, wrong, where=bits(wrong) != bits(right))
        except Fault as error:
            self.has_died = not isinstance(error, FaultWithOutputs)
            raise
        return {"y": y}

    def _right(self, case: Case) -> Array:
        if isinstance(self.correct, Model):
            return self.correct.run(case)["y"]
        return expectation(self.kernel, case, self).outputs["y"].value  # cached for the judge


def plain_runner(kernel: str) -> UnitRunner:
    return runner_of(SUBJECTS[kernel])


def comparison_with(faults: Sequence[MadeUp], jit: bool = False) -> Comparison:
    target = Faulty(faults)
    target.jit = jit
    return Comparison(target.kernel, target)


@cache
def sample(kernel: str) -> list[CaseWithFacts]:
    """Cases as a run draws them, from a seed that no run uses."""
    space = plain_runner(kernel).search_space
    return [
        chosen.case
        for unit in range(SAMPLE_CASES // UNIT_CASES)
        for chosen in islice(search(space, "sample", unit, Counter()), UNIT_CASES)
    ]


def make_up(seed: int, kernel: str | None = None) -> MadeUp:
    rng = Random(f"fault {seed}")
    kernel = kernel or rng.choice(list(SUBJECTS))
    return next(each for each in _proposals(rng, kernel, MAX_MET) if _shows(each, ()))


def make_up_several(count: int, seed: int) -> list[MadeUp]:
    """No two have a name in common, and each shows on cases that meet none of the others."""
    rng = Random(f"{'five' if count == 5 else count} {seed}")
    # A matmul has too few names for many faults.
    kernel = rng.choice([name for name in SUBJECTS if name != "nn.matmul" or count == 2])
    while True:
        faults: list[MadeUp] = []
        for _ in range(count):
            for fault in islice(_proposals(rng, kernel, MAX_MET_AMONG_SEVERAL), 100):
                if all(_unrelated(fault, each) for each in faults) and _shows(fault, faults):
                    faults.append(fault)
                    break
        if len(faults) == count and all(_shows(each, set(faults) - {each}) for each in faults):
            return faults


def _unrelated(one: MadeUp, other: MadeUp) -> bool:
    return one.names.isdisjoint(other.names) and one.effect.name != other.effect.name


def _proposals(rng: Random, kernel: str, max_met: float) -> Iterator[MadeUp]:
    """The family and the number of clauses are drawn once, so that rejections do not skew them."""
    signature, cases = plain_runner(kernel).comparison.kernel.signature, sample(kernel)
    (family,) = rng.choices(list(SHARES), list(SHARES.values()))
    names = {*signature.knobs, *signature.facts}

    def condition(count: int) -> list[Clause]:
        while True:
            drawn = clauses(rng, count, names, list(signature.inputs))
            table = np.array([[clause.holds(case) for case in cases] for clause in drawn])
            met = table.all(axis=0).sum()
            each_matters = all(np.delete(table, i, 0).all(axis=0).sum() > met for i in range(count))
            if MIN_SHOWN <= met <= max_met * len(cases) and each_matters:
                return drawn

    count = rng.choice((1, 1, 2) if family is Family.STATE else (1, 2, 2, 3))
    while True:
        after = condition(rng.choice((1, 1, 2))) if family is Family.STATE else ()
        effect = EFFECTS[family](rng, signature)
        yield MadeUp(kernel, family, condition(count), effect, after, rng.choice(list(Lasts)))


def _shows(fault: MadeUp, others: Sequence[MadeUp] | set[MadeUp]) -> bool:
    comparison = comparison_with([fault])
    alone = (
        (earlier, case)
        for earlier, case in _strikes(fault)
        if not any(meets(other.when, case) for other in others)
    )
    failing = (
        case
        for earlier, case in islice(alone, MAX_TRIED)
        if comparison.judge_after(earlier, case, None).failure
    )
    return len(list(islice(failing, MIN_SHOWN))) == MIN_SHOWN


def _strikes(fault: MadeUp) -> Iterator[tuple[list[Case], CaseWithFacts]]:
    """The sample's cases that reach the faulty code, each with any call that it needs before it."""
    left = None
    for index, case in enumerate(sample(fault.kernel)):
        earlier = left if index % UNIT_CASES else None
        strikes, left = fault.step(case, earlier)
        if strikes:
            yield [earlier] if earlier else [], case
