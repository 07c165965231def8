"""The cases that a run may draw: a kernel's knobs, under a target's limits and any conditions."""

import copy
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.limits import Limits, Rule
from kfuzz.space.conditions import Condition, Expression, parse, parse_expression
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.narrowing import narrow
from kfuzz.space.reading import facts_of
from kfuzz.space.signature import Signature
from kfuzz.space.sizes import TENSOR_BYTES


class Space:
    def __init__(self, signature: Signature, limits: Limits, breaks: Rule | None = None) -> None:
        """Build the space. With `breaks`, its cases break that rule and no other."""
        self.signature, self.limits, self.breaks = signature, limits, breaks
        self.knobs = signature.knobs
        self.recipes = [name for name, knob in self.knobs.items() if knob.role is Role.RECIPE]
        self.rules = (*signature.rules, *limits.rules)
        self.gates = [(k.name, k.when, k.default) for k in self.knobs.values() if k.when]
        targets_own = {name: parse_expression(text) for name, text in limits.facts.items()}
        if limits.memory:
            targets_own[TENSOR_BYTES] = signature.sizes.tensor_bytes()
        self.derived = list((signature.facts | targets_own).items())
        # The knobs on which each fact depends.
        self.sources = {name: frozenset([name]) for name in self.knobs}
        self._supports: dict[Expression, frozenset[str]] = {}
        for name, gate, _ in self.gates:
            self.sources[name] |= self.support(gate)
        self.reads = dict(self.sources)  # the same, plus the intermediate facts
        for name, expr in self.derived:
            self.sources[name] = self.support(expr)
            self.reads[name] = frozenset([name]).union(*(self.reads[used] for used in expr.names))
        constants: Facts = {}
        for name, expr in self.derived:
            if not self.sources[name]:
                constants[name] = expr.value(constants)
        self._constants = tuple(constants.items())
        # A condition on one knob narrows its values, and so holds by construction. The rest are
        # checks, which the solver meets.
        self.allowed: dict[str, Sequence[Any]] = {
            name: (k.default,) if k.role is Role.OPTION and name not in limits.options else k.values
            for name, k in self.knobs.items()
        }
        self.checks: tuple[Condition, ...] = ()
        for rule in self.rules:
            condition = parse(rule.condition)
            if rule == breaks:
                self._require(condition.negated)
            elif not (breaks and rule.name in breaks.covers):
                self._require(condition)
        self._simplify_checks()
        # Each range that depends on the dtype, such as a zero point's, costs the solver a move.
        ranges = (k for k in self.knobs.values() if k.is_quantity and k.values[0] < 0 and k.when)
        self.moves_for_a_dtype = sum(map(self._is_checked_with_dtype, ranges))

    def support(self, expr: Expression) -> frozenset[str]:
        if expr not in self._supports:
            self._supports[expr] = frozenset().union(*(self.sources[name] for name in expr.names))
        return self._supports[expr]

    def can_evaluate(self, expr: Expression) -> bool:
        return expr.names <= self.sources.keys()

    def tiles(self, fact: str) -> tuple[int, ...]:
        """Return the target's tile sizes along this fact."""
        return self.limits.tiles.get(fact, ())

    def narrowed(self, *conditions: Condition | str) -> "Space":
        space = copy.copy(self)
        space.allowed = dict(self.allowed)
        for condition in conditions:
            space._require(parse(condition) if isinstance(condition, str) else condition)
        return space

    def including(self, facts: Facts) -> "Space":
        """Return the space with a case's own floats allowed, since a file may give any number."""
        space = self.narrowed()
        for name, knob in self.knobs.items():
            if facts[name] not in knob.values:
                space.allowed[name] = (*space.allowed[name], facts[name])
        return space

    def without(self, rules: Collection[Rule] = (), breaks: Rule | None = None) -> "Space":
        """Return the unnarrowed space, without some of the target's rules or breaking one rule."""
        kept = tuple(rule for rule in self.limits.rules if rule not in rules)
        return Space(self.signature, replace(self.limits, rules=kept), breaks)

    @property
    def plainly_empty(self) -> bool:
        return not all(self.allowed.values())

    def facts(self, point: Facts) -> Facts:
        """Return all facts for these knob values."""
        facts = self.signature.defaults | point
        for name, gate, default in self.gates:
            if facts[name] != default and not gate.value(facts):
                facts[name] = default
        for name, expr in self.derived:
            facts[name] = expr.value(facts)
        return facts

    def with_facts(self, case: Case) -> CaseWithFacts:
        """Return the case with the target's own facts added."""
        return self.signature.case(self.facts(facts_of(self.signature, case)), case.inputs)

    def admits(self, facts: Facts) -> bool:
        in_range = all(facts[name] in values for name, values in self.allowed.items())
        return in_range and all(check.value(facts) for check in self.checks)

    def broken_rules(self, facts: Facts) -> list[Rule]:
        return [rule for rule in self.rules if not parse(rule.condition).value(facts)]

    def _require(self, condition: Condition) -> None:
        for conjunct in condition.conjuncts:
            part = _with_constants(conjunct, self._constants)
            knob = self.knobs.get(min(part.names)) if len(part.names) == 1 else None
            if knob:
                self.allowed[knob.name], exact = narrow(knob.name, self.allowed[knob.name], part)
                if knob.when and not part.value({knob.name: knob.default}):
                    self._require(knob.when)
                if exact:
                    continue
            self.checks += (part,)

    def _is_checked_with_dtype(self, knob: Knob) -> bool:
        return any({knob.name, self.signature.dtype_knob} <= check.names for check in self.checks)

    def _simplify_checks(self) -> None:
        """Drop each `a or b` that always holds, and require `b` where `a` never holds.

        A rule about a format that the target lacks then costs nothing, and
        `dtype == 'uint8' or zero_point < 128` narrows the zero point of a target without uint8.
        """
        before = None
        while before != (self.checks, self.allowed):
            before = self.checks, dict(self.allowed)
            self.checks = ()
            for check in before[0]:
                truths = {option: self._truth(option) for option in check.disjuncts}
                possible = [option for option, truth in truths.items() if truth is not False]
                if len(truths) > 1 and True in truths.values():
                    continue
                if len(truths) > 1 and len(possible) == 1:
                    self._require(possible[0])
                else:
                    self.checks += (check,)

    def _truth(self, condition: Condition) -> bool | None:
        """Return True or False if the knobs' allowed values decide the condition, else None."""
        name = min(condition.names, default="")
        if len(condition.names) == 1 and name in self.knobs:
            kept, exact = narrow(name, self.allowed[name], condition)
            return (
                True if exact and len(kept) == len(self.allowed[name]) else None if kept else False
            )
        if len(condition.conjuncts) > 1:
            truths = set(map(self._truth, condition.conjuncts))
            return False if False in truths else None if None in truths else True
        if len(condition.disjuncts) > 1:
            truths = set(map(self._truth, condition.disjuncts))
            return True if True in truths else None if None in truths else False
        if condition.denied:
            truth = self._truth(condition.denied)
            return None if truth is None else not truth
        return None


@lru_cache(maxsize=16384)
def _with_constants(condition: Condition, constants: tuple[tuple[str, Any], ...]) -> Condition:
    """Substitute the target's constants, so that `channels <= lanes` constrains one knob."""
    return condition.substituted(dict(constants))


def nearest(values: Sequence[Any], wanted: Any) -> Any:
    """Return `wanted` if it is among the values, or else the nearest value.

    For a number, that is the next one up, or the last. For a string or a flag, it is the first.
    """
    if wanted in values:
        return wanted
    if isinstance(wanted, str | bool):
        return values[0]
    return values[min(bisect_left(values, wanted), len(values) - 1)]
