"""Generates bugs from a seed, and plants them in a target that keeps state.

They are modelled on the bugs of real kernels, and not on the conditions that kfuzz can report.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from faults.generated.conditions import Clause, clauses, meets, written
from faults.generated.effects import Effect, in_memory, in_state, in_values
from faults.target import BuggyTarget, Plantable
from kfuzz.core.case import Array, Case, CaseWithFacts, Tensors, form_of
from kfuzz.core.errors import Fault, FaultWithOutputs
from kfuzz.core.results import UNIT_CASES, Subject
from kfuzz.core.target import Trace
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.cases import search
from kfuzz.project.worker import runner_of

NN = ("conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d", "matmul")
SUBJECTS = {
    **{f"nn.{name}": Subject(f"nn.{name}", "reference") for name in NN},
    **{
        f"cv18xx.{name}": Subject(f"cv18xx.{name}", "cv183x", defects=())
        for name in ("depthwise", "avg_pool", "max_pool")
    },
    **{name: Subject(name, "zynq-v1", defects=()) for name in ("zynq.conv", "zynq.pool")},
}
# A bug is kept if it fails some of a sample of a run's cases, and its condition is not too common.
SAMPLE_CASES = 500
MIN_SHOWN = 2
MAX_TRIED = 20  # cases that meet the condition, among which MIN_SHOWN must fail
MAX_MET = 0.6
MAX_MET_AMONG_SEVERAL = 0.2  # otherwise one bug would hide the rest


class Family(StrEnum):
    VALUES = "values"
    MEMORY = "memory"
    STATE = "state"


SHARES = {Family.VALUES: 60, Family.MEMORY: 25, Family.STATE: 15}
EFFECTS = {Family.VALUES: in_values, Family.MEMORY: in_memory, Family.STATE: in_state}


class Lasts(StrEnum):
    """How long the state that a call leaves behind lasts."""

    ONE_CALL = "for one call"
    UNTIL_USED = "until it is used"
    UNTIL_RESET = "until a reset"


@dataclass(frozen=True, eq=False)
class GeneratedBug:
    kernel: str
    family: Family
    when: Sequence[Clause]  # the buggy code runs for these calls, and may still be right
    effect: Effect
    after: Sequence[Clause] = ()  # for a bug in state: the calls that leave state behind
    lasts: Lasts = Lasts.UNTIL_RESET

    def __str__(self) -> str:
        after = f" after ({written(self.after)}, {self.lasts})" if self.after else ""
        return f"{self.family}: if {written(self.when)}{after}: {self.effect.name}"

    @property
    def names(self) -> set[str]:
        return {name for clause in (*self.when, *self.after) for name in clause.names}

    def step(self, case: CaseWithFacts, left: Case | None) -> tuple[bool, Case | None]:
        """Return whether the bug triggers on this call, and the call whose state remains after it.

        `left` is the call whose state remained before this one.
        """
        triggers = (left is not None or not self.after) and meets(self.when, case)
        if self.after and meets(self.after, case):
            return triggers, case
        is_gone = self.lasts is Lasts.ONE_CALL or (triggers and self.lasts is Lasts.UNTIL_USED)
        return triggers, None if is_gone else left


class _Triggered(NamedTuple):
    """A bug's effect on one call, given the earlier call whose state remains."""

    effect: Effect
    earlier: Case | None

    def output(self, case: CaseWithFacts, correct: Array) -> Array:
        return self.effect.apply(case, correct, self.earlier)


class StatefulTarget(BuggyTarget):
    """A target with generated bugs. Like a C target, it keeps state until a reset or a crash."""

    def __init__(self, bugs: Sequence[GeneratedBug]) -> None:
        correct = plain_runner(bugs[0].kernel).comparison
        super().__init__(correct.target, ())
        self.generated, self.kernel = bugs, correct.kernel
        self.reset()

    def reset(self) -> None:
        self.calls: list[Case] = []
        self.left: dict[GeneratedBug, Case | None] = dict.fromkeys(self.generated)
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
        try:
            return super().run(case, trace)
        except Fault as error:
            self.has_died = not isinstance(error, FaultWithOutputs)
            raise

    def active_bugs(self, case: CaseWithFacts) -> Sequence[Plantable]:
        active = []
        for bug in self.generated:
            earlier = self.left[bug]
            triggers, self.left[bug] = bug.step(case, earlier)
            if triggers:
                active.append(_Triggered(bug.effect, earlier))
        return active


def plain_runner(kernel: str) -> UnitRunner:
    return runner_of(SUBJECTS[kernel])


def comparison_with(bugs: Sequence[GeneratedBug], jit: bool = False) -> Comparison:
    target = StatefulTarget(bugs)
    target.jit = jit
    return Comparison(target.kernel, target)


@cache
def sample(kernel: str) -> list[CaseWithFacts]:
    """Return cases as a run draws them, from a seed that no run uses."""
    space = plain_runner(kernel).search_space
    return [
        chosen.case
        for unit in range(SAMPLE_CASES // UNIT_CASES)
        for chosen in islice(search(space, "sample", unit, Counter()), UNIT_CASES)
    ]


def generate(seed: int, kernel: str | None = None) -> GeneratedBug:
    rng = Random(f"fault {seed}")
    kernel = kernel or rng.choice(list(SUBJECTS))
    return next(each for each in _proposals(rng, kernel, MAX_MET) if _shows(each, ()))


def generate_several(count: int, seed: int) -> list[GeneratedBug]:
    """Generate bugs whose conditions share no name, and which each fail on cases of their own."""
    rng = Random(f"{'five' if count == 5 else count} {seed}")
    # A matmul has too few names for many bugs.
    kernel = rng.choice([name for name in SUBJECTS if name != "nn.matmul" or count == 2])
    while True:
        bugs: list[GeneratedBug] = []
        for _ in range(count):
            for bug in islice(_proposals(rng, kernel, MAX_MET_AMONG_SEVERAL), 100):
                if all(_unrelated(bug, each) for each in bugs) and _shows(bug, bugs):
                    bugs.append(bug)
                    break
        if len(bugs) == count and all(_shows(each, set(bugs) - {each}) for each in bugs):
            return bugs


def _unrelated(one: GeneratedBug, other: GeneratedBug) -> bool:
    return one.names.isdisjoint(other.names) and one.effect.name != other.effect.name


def _proposals(rng: Random, kernel: str, max_met: float) -> Iterator[GeneratedBug]:
    """Yield candidate bugs. The family and clause count are drawn once, to avoid bias."""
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
        yield GeneratedBug(kernel, family, condition(count), effect, after, rng.choice(list(Lasts)))


def _shows(bug: GeneratedBug, others: Sequence[GeneratedBug] | set[GeneratedBug]) -> bool:
    comparison = comparison_with([bug])
    alone = (
        (earlier, case)
        for earlier, case in _triggering_cases(bug)
        if not any(meets(other.when, case) for other in others)
    )
    failing = (
        case
        for earlier, case in islice(alone, MAX_TRIED)
        if comparison.judge_after(earlier, case, None).failure
    )
    return len(list(islice(failing, MIN_SHOWN))) == MIN_SHOWN


def _triggering_cases(bug: GeneratedBug) -> Iterator[tuple[list[Case], CaseWithFacts]]:
    """Yield the sample's cases that reach the buggy code, each with any earlier call it needs."""
    left = None
    for index, case in enumerate(sample(bug.kernel)):
        earlier = left if index % UNIT_CASES else None
        triggers, left = bug.step(case, earlier)
        if triggers:
            yield [earlier] if earlier else [], case
