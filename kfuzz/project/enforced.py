"""Turns a condition under a target's `enforces` into a rule."""

from functools import cache
from random import Random

from kfuzz.core.limits import Limits, Rule
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import parse
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

TRIES = 12


@cache
def enforced_rule(kernel: Kernel, text: str) -> Rule:
    """Return the condition as a rule, with the names of the kernel's own rules that it implies.

    It implies a rule if the solver finds no case that meets the condition and breaks that rule.
    """
    signature, condition = kernel.signature, parse(text)
    space = Space(signature, Limits())
    if not space.can_evaluate(condition):
        return Rule(text, text)
    covered = []
    for rule in signature.rules:
        if space.support(condition).isdisjoint(space.support(parse(rule.condition))):
            continue
        broken, rng = space.without(breaks=rule), Random(0)
        breaking = (solve(broken, {}, rng) for _ in range(TRIES))
        examples = [facts for facts in breaking if facts]
        kept = broken.narrowed(condition)
        if examples and not any(solve(kept, facts, rng) for facts in examples):
            covered.append(rule.name)
    return Rule(text, text, covers=tuple(covered))
