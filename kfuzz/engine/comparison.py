"""Runs one case on a target, and checks the result against the reference or another target."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from kfuzz.core.case import Case, Facts, Tensors
from kfuzz.core.errors import Fault, FaultWithOutputs, Refusal, UsageError, unknown
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.oracle import (
    Expectation,
    Expected,
    Failure,
    compare,
    is_wholly_unchecked,
    malformed,
)
from kfuzz.core.target import Model, Target
from kfuzz.engine.batch_invariance import check_batch_invariance
from kfuzz.operators.kernel import Kernel, expectation, like_outputs, parts_of
from kfuzz.space.conditions import parse
from kfuzz.space.extras import without_other_extras
from kfuzz.space.parts import Parts, Selection
from kfuzz.space.reading import facts_of
from kfuzz.space.sampled_parts import parts_to_check
from kfuzz.space.space import Space
from kfuzz.space.strategy import DEFAULT_MAX_WORK

Outcome = Tensors | Refusal | Fault


@dataclass(frozen=True)
class Verdict:
    failure: Failure | None = None
    refused: str | None = None  # the reason, if the case was not checked
    events: dict[str, bool] = field(default_factory=dict)
    outcome: Outcome | None = None
    expected: dict[str, Expected] = field(default_factory=dict)  # from the reference

    @property
    def has_returned(self) -> bool:
        """Whether the target's call returned, even if with a wrong result or a refusal."""
        return isinstance(self.outcome, dict | Refusal | FaultWithOutputs)


def outcome(target: Target, case: Case) -> Outcome:
    try:
        return target.run(case)
    except (Refusal, Fault) as error:
        return error.with_traceback(None)  # or its frames would keep large tensors alive


@dataclass(frozen=True)
class Comparison:
    kernel: Kernel
    target: Target
    against: Target | None = None  # a target to compare with, instead of the reference
    defects: tuple[str, ...] | None = None  # the vendor defects left enabled, or None for all
    known_issues: tuple[KnownIssue, ...] = ()  # the user's; a model brings its vendor's
    # Whether `against` is another build of the user's code. The target must then still support the
    # cases that this build supports.
    against_own_build: bool = False
    limits: str | None = None  # the built-in target that `--limits` names

    @cached_property
    def space(self) -> Space:
        limits = self.target.limits(self.kernel.name)
        if self.against:
            limits = _common(limits, self.against.limits(self.kernel.name))
        signature = self.kernel.signature
        return Space(signature, without_other_extras(signature, limits))

    @property
    def model(self) -> Model | None:
        return self.target if isinstance(self.target, Model) else self.target.modelled_by

    def keeping(self, model: Model, names: frozenset[str]) -> "Comparison":
        return replace(self, target=model.keeping(names), defects=tuple(sorted(names)))

    @property
    def sides(self) -> list[Target]:
        return [self.target, self.against] if self.against else [self.target]

    @property
    def jit(self) -> bool:
        return any(side.jit for side in self.sides)

    @property
    def work_budget(self) -> int:
        """The max work of a large case, if the user has set none."""
        small = self.kernel.strategy.most_work
        of_kernel = [small] if small < DEFAULT_MAX_WORK else []  # its reference must be slow
        return min([*of_kernel, *(side.work_budget for side in self.sides)])

    @property
    def compilations(self) -> int:
        return sum(side.compilations for side in self.sides)

    def reset(self) -> None:
        for side in self.sides:
            side.reset()

    def between_units(self) -> None:
        for side in self.sides:
            side.between_units()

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
        """Raise UsageError unless the case really breaks the rule `breaks` on this target."""
        rules = [rule.name for rule in self.space.rules]
        if breaks and breaks not in rules:
            raise UsageError(f"breaks: {unknown(f'rule of {self.target.name}', breaks, rules)}")
        broken = [rule.name for rule in self.space.broken_rules(self.space.facts(facts))]
        if breaks and breaks not in broken:
            raise UsageError(f"breaks: on {self.target.name} the case does not break {breaks}")

    def judge(self, case: Case, breaks: str | None = None) -> Verdict:
        """Run and check a case. A negative case names its rule in `breaks`, and must be refused."""
        verdict = self._judge_once(case, breaks)
        is_right = verdict.failure is None and verdict.refused is None
        is_checked = (
            is_right and self._is_batch_invariant and not parts_of(self.kernel, case, self.target)
        )
        if is_checked and isinstance(verdict.outcome, dict):
            run = partial(outcome, self.target)
            name = self.kernel.signature.main_output
            right = verdict.outcome[name], verdict.expected[name]
            failure = check_batch_invariance(self.kernel, self.space, run, case, *right)
            return replace(verdict, failure=failure)
        return verdict

    @cached_property
    def _is_batch_invariant(self) -> bool:
        return bool(self.kernel.settings_of(self.target).get("batch_invariant"))

    def _judge_once(self, case: Case, breaks: str | None) -> Verdict:
        got = outcome(self.target, case)
        if breaks:
            return Verdict(_not_refused(got, breaks), outcome=got)
        if isinstance(got, Refusal):
            lost = self._lost_support(case, got)
            return Verdict(lost, outcome=got) if lost else Verdict(refused=str(got), outcome=got)
        try:
            if parts := parts_of(self.kernel, case, self.target):
                return self._judge_in_parts(parts, got)
            return self._judge_outcome(case, got)
        except Refusal as refusal:  # the result is undefined, at least for this target
            return Verdict(refused=f"reference: {refusal}", outcome=got)

    def _judge_in_parts(self, parts: Parts, got: Tensors | Fault) -> Verdict:
        """Check a very large case. The verdict is that of one part: a wrong one, if any."""
        other = outcome(self.against, parts.whole) if self.against else {}
        like = parts.blank_outputs()
        if isinstance(got, dict) and (failure := malformed(like, got)):
            return Verdict(failure)
        if isinstance(got, Fault) or isinstance(other, Fault):
            first = dict.fromkeys(parts.lengths, range(1))
            ours = parts.outputs(got, first) if isinstance(got, dict) else got
            is_whole = isinstance(other, dict) and not malformed(like, other)
            theirs = parts.outputs(other, first) if isinstance(other, dict) and is_whole else other
            return self._judge_outcome(parts.case(first), ours, theirs)
        if not isinstance(other, dict) or (self.against and malformed(like, other)):
            return Verdict(refused="the target that it is compared with gave no usable result")
        chosen = parts.distinct_parts(got, other) if other else parts_to_check(parts, got)
        passed = None
        for part in chosen:
            shares = parts.outputs(got, part), parts.outputs(other, part)
            verdict = self._judge_outcome(parts.case(part), *shares)
            if verdict.failure:
                return replace(verdict, failure=_in_whole(verdict.failure, parts, part))
            if verdict.refused is not None:
                return verdict
            if passed is None or is_wholly_unchecked(passed.expected):
                passed = verdict
        assert passed is not None
        return passed

    def _judge_outcome(
        self, case: Case, got: Tensors | Fault, other: Outcome | None = None
    ) -> Verdict:
        """Check the target's outcome. `other` is that of `against`, if it has already run."""
        reference = expectation(self.kernel, case, self.target)
        if self.against:
            their_bounds = self.kernel.expect(case, self.against).outputs
            other = outcome(self.against, case) if other is None else other
            return self._judge_against(self.against, got, other, reference, their_bounds)
        failure = failure_of(self.kernel, reference.outputs, got)
        return Verdict(failure, events=reference.events, outcome=got, expected=reference.outputs)

    def _lost_support(self, case: Case, refusal: Refusal) -> Failure | None:
        """Return a failure if the target refused a case that it declares and the old build runs."""
        if not (self.against and self.against_own_build):
            return None
        # A replayed case may be one that `supports` has since been narrowed to exclude.
        if self.space.broken_rules(self.space.facts(facts_of(self.kernel.signature, case))):
            return None
        try:
            like = like_outputs(self.kernel, case, self.target)
        except Refusal:  # no target has to accept data whose result is undefined
            return None
        other = outcome(self.against, case)
        if not isinstance(other, dict) or malformed(like, other):
            return None
        message = f"refuses a case that it claims to support, and that {self.against.name} computes"
        return Failure("lost-support", f"{message}: {refusal}")

    def _judge_against(
        self,
        against: Target,
        got: Tensors | Fault,
        other: Outcome,
        reference: Expectation,
        their_bounds: dict[str, Expected],
    ) -> Verdict:
        # A device model should fail on exactly the cases on which the real device does.
        models = {(side.modelled_by or side).name for side in self.sides}
        failure = None
        is_mirrored = self.model is not None and len(models) == 1
        if isinstance(other, dict) and not is_mirrored:
            # Outputs of the wrong shape or type cannot serve as a reference.
            wrong = _malformed(other, reference.outputs)
            if wrong and isinstance(got, dict) and not _malformed(got, reference.outputs):
                return Verdict(refused=f"{against.name}: {wrong.message}", outcome=got)
        if isinstance(other, Fault) and is_mirrored:
            if not are_alike(got, other):
                message = f"{against.name} faults, and the target differs: {other}"
                failure = Failure("unmatched-fault", message, other.site, other.stack)
        elif isinstance(other, dict):
            # If both targets give identical outputs, skip the kernel's own checks of them.
            expected = _from_other(other, reference.outputs, their_bounds)
            if isinstance(got, dict) and are_alike(got, other):
                failure = compare(expected, got)
            else:
                failure = failure_of(self.kernel, expected, got)
        elif isinstance(got, Fault):
            failure = _of_fault(got)
        else:
            return Verdict(refused=f"{against.name}: {other}", outcome=got)
        return Verdict(failure, events=reference.events, outcome=got, expected=reference.outputs)

    def judge_after(self, earlier: Sequence[Case], case: Case, breaks: str | None) -> Verdict:
        """Check a case in a freshly started target, after running the `earlier` cases in it."""
        self.reset()
        for earlier_case in earlier:
            outcome(self.target, earlier_case)
        return self.judge(case, breaks)


def failure_of(
    kernel: Kernel, expected: dict[str, Expected], got: Tensors | Fault
) -> Failure | None:
    if isinstance(got, Fault):
        wrong = compare(expected, got.outputs) if isinstance(got, FaultWithOutputs) else None
        return replace(_of_fault(got), difference=wrong.difference if wrong else None)
    if failure := compare(expected, got):
        has_several = len(kernel.signature.outputs) > 1
        return _with_wrong_outputs(failure, expected, got) if has_several else failure
    try:
        kernel.check_outputs(got)
    except Fault as fault:
        return _of_fault(fault)
    return None


def _with_wrong_outputs(failure: Failure, expected: dict[str, Expected], got: Tensors) -> Failure:
    """Return a mismatch with the names of all its wrong outputs, and not only the first."""
    if failure.difference is None:
        return failure
    first = failure.difference.output
    others = [name for name in expected if name != first and compare({name: expected[name]}, got)]
    also = f" (and some of {', '.join(others)})" if others else ""
    return replace(failure, message=failure.message + also, wrong_outputs=(first, *others))


def _malformed(outputs: Tensors, expected: dict[str, Expected]) -> Failure | None:
    return malformed({name: want.value for name, want in expected.items()}, outputs)


def _in_whole(failure: Failure, parts: Parts, part: Selection) -> Failure:
    """Return the failure of a part, with where that part lies in the whole output."""
    difference = failure.difference
    if difference is None:
        return failure
    places = parts.places(difference.output, difference.wrong.shape, part)
    message = f"{failure.message}, in the first part of it that was found wrong"
    return replace(failure, message=message, difference=replace(difference, places=places))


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
    """Return the `--against` target's outputs as expected values, with both sides' tolerances."""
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
            # If the other target is accurate, ours must be too. Floats have `spread` for that.
            is_right = (value.dtype.kind in "iu") & (low <= value) & (value <= high)
            low = np.where(is_right, low, np.where(open_ended, -np.inf, value - width))
            high = np.where(is_right, high, np.where(open_ended, np.inf, value + width))
        spread = ours[name].spread
        is_accurate = spread is not None and spread.excess(value) is None
        want = Expected(value, low, high, spread=spread if is_accurate else None)
        expected[name] = _with_nan_results(want, ours[name])
    return expected


@np.errstate(invalid="ignore")
def _with_nan_results(want: Expected, ours: Expected) -> Expected:
    """Where the reference gives NaN, allow what it does, and also the other target's number."""
    is_nan = np.isnan(ours.value)
    if ours.low is None or ours.high is None or not is_nan.any():
        return want
    assert want.low is not None and want.high is not None
    other = want.value.astype(float)
    return replace(
        want,
        value=np.where(is_nan, ours.value, want.value.astype(ours.value.dtype)),
        low=np.where(is_nan, np.fmin(ours.low, other), want.low),
        high=np.where(is_nan, np.fmax(ours.high, other), want.high),
    )


def are_alike(a: Outcome | None, b: Outcome) -> bool:
    """Return whether two targets gave the same bits, or failed with the same kind of fault."""
    if isinstance(a, dict) and isinstance(b, dict):
        return compare({name: Expected(array) for name, array in b.items()}, a) is None
    return isinstance(a, Fault) and isinstance(b, Fault) and a.kind == b.kind


def _common(ours: Limits, theirs: Limits) -> Limits:
    """Return the limits that both targets meet. The other target's facts get a prefix."""
    if ours == theirs:
        return ours

    def prefixed(name: str) -> str:
        return f"other_{name}" if name in theirs.facts else name

    def renamed(text: str) -> str:
        return parse(text).renamed(prefixed).text

    # The target under test does not have to refuse cases that only the other one lacks.
    rules = (Rule(f"other-{r.name}", renamed(r.condition), enforced=False) for r in theirs.rules)
    own = {rule.condition for rule in ours.rules}
    their_facts = {prefixed(name): renamed(text) for name, text in theirs.facts.items()}
    return replace(
        ours,
        rules=(*ours.rules, *(rule for rule in rules if rule.condition not in own)),
        facts={**ours.facts, **their_facts},
        extras=tuple(name for name in ours.extras if name in theirs.extras),
        work_budget=min(filter(None, (ours.work_budget, theirs.work_budget)), default=None),
    )
