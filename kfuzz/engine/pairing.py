"""A kernel, a target, and what the target is held against. It judges one case at a time."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.kernel import Kernel
from kfuzz.core.oracle import Expected, Failure, compare
from kfuzz.core.space import Space
from kfuzz.core.target import Limits, Model, Rule, Target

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
class Pairing:
    kernel: Kernel
    target: Target
    against: Target | None = None  # in the reference's place
    defects: tuple[str, ...] | None = None  # those left in the target, unless it is as shipped

    @cached_property
    def space(self) -> Space:
        limits = self.target.limits(self.kernel.name)
        if self.against:
            limits = _common(limits, self.against.limits(self.kernel.name))
        return Space(self.kernel.signature, limits)

    @property
    def model(self) -> Model | None:
        return self.target if isinstance(self.target, Model) else self.target.twin

    def keeping(self, model: Model, names: frozenset[str]) -> "Pairing":
        return replace(self, target=model.keeping(names), defects=tuple(sorted(names)))

    def reset(self) -> None:
        for target in filter(None, (self.target, self.against)):
            target.reset()

    def judge(self, case: Case, breaks: str | None = None) -> Verdict:
        """`breaks` names the rule that a negative case breaks. Then only a refusal passes."""
        got = outcome(self.target, case)
        if breaks:
            return Verdict(_not_refused(got, breaks), outcome=got)
        if isinstance(got, Refusal):
            return Verdict(refused=str(got), outcome=got)
        expectation = self.kernel.expect(case, self.target)
        expected, failure = expectation.outputs, None
        if self.against:
            other = outcome(self.against, case)
            if isinstance(other, Refusal):
                return Verdict(refused=f"{self.against.name}: {other}", outcome=got)
            if isinstance(other, Fault):
                if not (isinstance(got, Fault) and got.kind == other.kind):
                    message = f"{self.against.name} faults, and the target does not so: {other}"
                    failure = Failure("unmatched-fault", message, other.site, other.stack)
                return Verdict(failure, events=expectation.events, outcome=got)
            expected = _from_other(other, expected, self.kernel.expect(case, self.against).outputs)
        failure = _of_fault(got) if isinstance(got, Fault) else compare(expected, got)
        return Verdict(failure, events=expectation.events, outcome=got)

    def known(self, case: Case, breaks: str | None, verdict: Verdict) -> tuple[str, ...]:
        """The vendor defects that explain a failure; none if it is new.

        It must vanish with every repair, and return with the defect alone left in. A target that
        is not a model must also have done exactly what its model does.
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
    """Another target's outputs as the expected ones. Each side may be off by its own bound."""
    expected = {}
    for name in ours.keys() & outputs.keys():
        bounds = [side[name].bound for side in (ours, theirs) if name in side]
        slack = [b for b in bounds if b is not None and b.shape == outputs[name].shape]
        expected[name] = Expected(outputs[name], sum(slack[1:], slack[0]) if slack else None)
    return dict(sorted(expected.items())) or ours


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
