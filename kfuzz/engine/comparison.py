"""A kernel, a target, and what the target is held against. It judges one case at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kfuzz.core.case import Case, Facts, Tensors
from kfuzz.core.errors import Fault, FaultWithOutputs, Refusal, UsageError, unknown
from kfuzz.core.finding import ACCEPTED, Excuse
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.oracle import Expected, Failure, compare
from kfuzz.core.target import Model, Target
from kfuzz.operators.kernel import Kernel, expectation
from kfuzz.space.conditions import parse
from kfuzz.space.space import Space

Outcome = Tensors | Refusal | Fault


@dataclass(frozen=True)
class Verdict:
    failure: Failure | None = None
    refused: str | None = None  # the reason, for a case that was not judged
    events: dict[str, bool] = field(default_factory=dict)
    outcome: Outcome | None = None


def outcome(target: Target, case: Case) -> Outcome:
    try:
        return target.run(case)
    except (Refusal, Fault) as error:
        return error.with_traceback(None)  # or its frames would keep large tensors alive


@dataclass(frozen=True)
class Comparison:
    kernel: Kernel
    target: Target
    against: Target | None = None  # in the reference's place
    defects: tuple[str, ...] | None = None  # those left in the target, unless it is as shipped
    excuses: tuple[Excuse, ...] = ()

    @cached_property
    def space(self) -> Space:
        limits = self.target.limits(self.kernel.name)
        if self.against:
            limits = _common(limits, self.against.limits(self.kernel.name))
        return Space(self.kernel.signature, limits)

    @property
    def model(self) -> Model | None:
        return self.target if isinstance(self.target, Model) else self.target.twin

    def keeping(self, model: Model, names: frozenset[str]) -> "Comparison":
        return replace(self, target=model.keeping(names), defects=tuple(sorted(names)))

    @property
    def sides(self) -> list[Target]:
        return [self.target, self.against] if self.against else [self.target]

    def reset(self) -> None:
        for side in self.sides:
            side.reset()

    def rest(self) -> None:
        for side in self.sides:
            side.rest()

    @contextmanager
    def shortened_timeouts(self) -> Iterator[None]:
        self.target.short_timeouts = True
        try:
            yield
        finally:
            self.target.short_timeouts = False

    def check_starts(self) -> None:
        try:
            for side in self.sides:
                side.start()
        finally:
            self.reset()

    def check_breaks(self, facts: Facts, breaks: str | None) -> None:
        """A file says that its case breaks this rule. For this target it may not."""
        rules = [rule.name for rule in self.space.rules]
        if breaks and breaks not in rules:
            raise UsageError(f"breaks: {unknown(f'rule of {self.target.name}', breaks, rules)}")
        broken = [rule.name for rule in self.space.broken_rules(self.space.facts(facts))]
        if breaks and breaks not in broken:
            raise UsageError(f"breaks: on {self.target.name} the case does not break {breaks}")

    def judge(self, case: Case, breaks: str | None = None) -> Verdict:
        """`breaks` names the rule that a negative case breaks. Then only a refusal passes."""
        got = outcome(self.target, case)
        if breaks:
            return Verdict(_not_refused(got, breaks), outcome=got)
        if isinstance(got, Refusal):
            return Verdict(refused=str(got), outcome=got)
        try:
            reference = expectation(self.kernel, case, self.target)
            theirs = self.kernel.expect(case, self.against).outputs if self.against else {}
        except Refusal as refusal:  # the data has no meaning, or none that the target promises
            return Verdict(refused=f"reference: {refusal}", outcome=got)
        expected, failure = reference.outputs, None
        if self.against:
            other = outcome(self.against, case)
            # A model is meant to fault exactly where the real thing does.
            mirrored = len({(side.twin or side).name for side in self.sides}) == 1 and self.model
            if isinstance(other, Fault) and mirrored:
                if not _same(got, other, None):
                    message = f"{self.against.name} faults, and the target differs: {other}"
                    failure = Failure("unmatched-fault", message, other.site, other.stack)
                return Verdict(failure, events=reference.events, outcome=got)
            if not isinstance(other, dict):
                if isinstance(got, Fault):
                    return Verdict(_of_fault(got), events=reference.events, outcome=got)
                return Verdict(refused=f"{self.against.name}: {other}", outcome=got)
            expected = _from_other(other, expected, theirs)
        if isinstance(got, Fault):
            failure = _of_fault(got)
            if isinstance(got, FaultWithOutputs) and (wrong := compare(expected, got.outputs)):
                failure = replace(failure, difference=wrong.difference)
        else:
            failure = compare(expected, got)
            # Two targets that agree in everything are alike, whatever the audit makes of them.
            if not failure and not (self.against and _same(got, other, None)):
                failure = self.kernel.audit(got)
        return Verdict(failure, events=reference.events, outcome=got)

    def judge_after(self, earlier: Sequence[Case], case: Case, breaks: str | None) -> Verdict:
        """In a fresh target, which makes these calls first."""
        self.reset()
        for each in earlier:
            outcome(self.target, each)
        return self.judge(case, breaks)

    def excuse(self, case: Case, kind: str) -> Excuse | None:
        for each in self.excuses:
            facts = self.space.facts(self.kernel.signature.facts_of(case))
            if each.kind == kind and parse(each.where).value(facts):
                return each
        return None

    def known(self, case: Case, breaks: str | None, verdict: Verdict) -> tuple[str, ...]:
        """What explains a failure: vendor defects, or the configuration. Nothing if it is new."""
        excused = verdict.failure is not None and bool(self.excuse(case, verdict.failure.kind))
        return self._defects_behind(case, breaks, verdict) or (ACCEPTED,) * excused

    def _defects_behind(self, case: Case, breaks: str | None, verdict: Verdict) -> tuple[str, ...]:
        """A failure must vanish with every repair, and return with the defect alone left in.

        A target that is not a model must also have done exactly what its model does.
        """
        model = self.model
        if model is None or not model.defects.present:
            return ()
        if model is not self.target and not _same(verdict.outcome, outcome(model, case), breaks):
            return ()

        def fails(names: frozenset[str]) -> bool:
            return self.keeping(model, names).judge(case, breaks).failure is not None

        repaired = model.keeping(())
        if replace(self, target=repaired).judge(case, breaks).failure:
            return ()
        if len(model.defects.present) == 1:
            return tuple(model.defects.present)
        suspects = sorted(repaired.defects.consulted & model.defects.present)
        if alone := tuple(name for name in suspects if fails(frozenset([name]))):
            return alone
        # Some strike only together: repair each in turn, and keep those that the failure needs.
        needed = model.defects.present
        for name in sorted(needed):
            if fails(needed - {name}):
                needed -= {name}
        return tuple(sorted(needed))


def _of_fault(fault: Fault) -> Failure:
    return Failure(fault.kind, fault.reason, fault.site, fault.stack)


def _not_refused(got: Outcome, rule: str) -> Failure | None:
    if isinstance(got, Refusal):
        return None
    if isinstance(got, Fault):
        return _of_fault(got)
    return Failure("not-refused", f"returned a result for a case that breaks the rule {rule}")


def _from_other(
    outputs: Tensors, ours: dict[str, Expected], theirs: dict[str, Expected]
) -> dict[str, Expected]:
    """Another target's outputs as the expected ones, as far apart as both sides' bounds allow."""
    expected = dict(ours)
    for name in ours.keys() & outputs.keys():
        value, sides = outputs[name], (ours[name], theirs[name])
        ends = [end for side in sides for end in (side.low, side.high) if end is not None]
        if not ends or value.shape != ends[0].shape:
            expected[name] = Expected(value)
            continue
        with np.errstate(all="ignore"):
            low, high = np.min(ends, axis=0).astype(float), np.max(ends, axis=0).astype(float)
            width = np.where(low == high, 0, high - low)
            open_ended = np.isinf(width)
            low = np.where(open_ended, -np.inf, value - width)
            expected[name] = Expected(value, low, np.where(open_ended, np.inf, value + width))
    return expected


def _same(a: Outcome | None, b: Outcome, breaks: str | None) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        # An invalid case has no right values, and a simulator may fill it from its own heap.
        return (
            bool(breaks) or compare({name: Expected(array) for name, array in b.items()}, a) is None
        )
    return isinstance(a, Fault) and isinstance(b, Fault) and a.kind == b.kind


def _common(ours: Limits, theirs: Limits) -> Limits:
    """What both targets support. The other's own facts get a prefix, to keep them apart."""
    if ours == theirs:
        return ours

    def renamed(text: str) -> str:
        return re.sub(r"\w+", lambda name: "other_" * (name[0] in theirs.facts) + name[0], text)

    # The target under test never promised to refuse what only the other one lacks.
    rules = (Rule(f"other-{r.name}", renamed(r.condition), enforced=False) for r in theirs.rules)
    own = {rule.condition for rule in ours.rules}
    return replace(
        ours,
        rules=ours.rules + tuple(rule for rule in rules if rule.condition not in own),
        facts={**ours.facts, **{renamed(n): renamed(text) for n, text in theirs.facts.items()}},
    )
