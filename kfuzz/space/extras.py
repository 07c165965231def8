"""An *extra* is a part of a kernel that is drawn only for a target that asks for it, as a mask is.

A kernel can then gain inputs, parameters and formats, and still call older targets as they expect.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from kfuzz.core.limits import Limits, unenforced
from kfuzz.space.conditions import Condition
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space


def extras_asked_by(conditions: Iterable[Condition], space: Space) -> tuple[str, ...]:
    """Those that a condition cannot do without, or that it names and does not rule out.

    So `dtype in (float32, int8)` asks for int8, and `dtype != float16` does not.
    """
    on_knobs = list(filter(space.can_evaluate, conditions))

    def is_asked(extra: Condition) -> bool:
        if space.narrowed(*on_knobs, extra).plainly_empty:
            return False
        is_named = any(
            extra.words & each.words if extra.words else extra.names & each.names
            for each in on_knobs
        )
        return is_named or space.narrowed(*on_knobs, extra.negated).plainly_empty

    return tuple(name for name, extra in space.signature.extras.items() if is_asked(extra))


def without_other_extras(signature: Signature, limits: Limits) -> Limits:
    """The limits, with a rule against each extra that they do not list."""
    lacking = {
        f"no-extra-{name}": extra.negated.text
        for name, extra in signature.extras.items()
        if name not in limits.extras
    }
    return replace(limits, rules=(*limits.rules, *unenforced(lacking)))


@cache
def parameters_of_other_extras(signature: Signature, taken: tuple[str, ...]) -> frozenset[str]:
    """The parameters that cannot leave their defaults unless a further extra is taken."""
    space = Space(signature, without_other_extras(signature, Limits(extras=taken)))
    return frozenset(
        name
        for name in signature.params
        if space.narrowed(f"{name} != {signature.defaults[name]!r}").plainly_empty
    )
