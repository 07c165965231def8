"""A *knob* is one free variable of a case: a parameter, a length, a dtype, or an input's presence.

The solver, the shrinker and triage all work by changing knobs. So a list, whether a parameter or
the shape of a tensor of variable rank, is made of knobs too: one for its length, and one for each
item.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError
from kfuzz.space.conditions import Condition


class Role(Enum):
    PARAM = "parameter"
    OPTION = "option"  # a parameter that only some targets read; it never changes the meaning
    SHAPE = "shape"  # inferred from the inputs
    ITEM = "item"  # of a parameter that is a list, or that list's length
    RECIPE = "recipe"  # how the tensors are filled; a finished case no longer has it


@dataclass(frozen=True)
class Knob:
    name: str
    values: Sequence[Any]  # the allowed values: a range, or a tuple with the simplest first
    default: Any  # also the value that shrinking moves toward
    role: Role = Role.PARAM
    when: Condition | None = None  # when it has an effect; otherwise it stays at its default
    stored: Condition | None = None  # when files store it; otherwise an input's shape implies it
    # For a bit pattern, whose numeric order means nothing: simple values to try instead.
    codes: tuple[int, ...] = ()
    axis_of: str | None = None  # if it is an axis index, the shape that it indexes
    # Conditional defaults. If the knob has an effect, the first that holds replaces `default`.
    other_defaults: tuple[tuple[Condition, Any], ...] = ()

    @property
    def is_quantity(self) -> bool:
        """Whether the knob is a count, so that "one more" and "larger than" make sense."""
        return isinstance(self.values, range) and not self.codes

    @property
    def is_recipe(self) -> bool:
        return self.role is Role.RECIPE

    def has_effect(self, facts: Facts) -> bool:
        return self.when is None or bool(self.when.value(facts))

    def default_at(self, facts: Facts) -> Any:
        """Return the default in this case. A clamp's default, for one, depends on the dtype."""
        for condition, value in self.other_defaults:
            if condition.value(facts) and self.has_effect(facts):
                return value
        return self.default

    def is_stored(self, facts: Facts) -> bool:
        """Whether a case file stores this parameter."""
        if self.role is Role.OPTION and facts[self.name] == self.default:
            return False
        return self.has_effect(facts) and (self.stored is None or bool(self.stored.value(facts)))

    def checked(self, value: Any, field: str) -> Any:
        """Return `value` in the knob's own type, or raise a UsageError that says what is valid."""
        if isinstance(value, str):
            value = value.lower()
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(self.default, float):  # `values` lists only what strategies draw
            is_signed = min(self.values) < 0
            if type(value) in (int, float) and (value >= 0 or is_signed) and abs(value) < 2**64:
                return float(value)
            allowed = "a finite number" if is_signed else "a number, 0 or more"
            raise UsageError(f"{field}: is {repr(value)[:80]}, but must be {allowed}")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(self.values, range):
            if type(value) is int and value in self.values:
                return value
            allowed = f"an integer from {self.values[0]} to {self.values[-1]}"
            if self.values.step > 1:
                allowed += f", in steps of {self.values.step}"
        elif value in self.values:
            return self.values[self.values.index(value)]  # so that 1 becomes True
        else:
            allowed = f"one of {', '.join(str(choice).lower() for choice in self.values)}"
        raise UsageError(f"{field}: is {repr(value)[:80]}, but must be {allowed}")


@dataclass(frozen=True)
class KnobList:
    """The knobs of one list. An item past its length is held at its default."""

    name: str
    length: str
    items: tuple[str, ...]
    is_parameter: bool  # otherwise it is part of an input's shape
    # The first knob is the last item, so that shapes that broadcast line up.
    from_end: bool = False
    follows: str | None = None  # the shape whose length it shares, if any
    axes_of: str | None = None  # if its items are axis indices, the shape that they index

    def names_at(self, facts: Facts) -> tuple[str, ...]:
        """Return the knob names of the items present in this case, in list order."""
        present = self.items[: facts[self.length]]
        return present[::-1] if self.from_end else present

    def values_at(self, facts: Facts) -> list[Any]:
        return [facts[name] for name in self.names_at(facts)]

    def holding(self, values: Sequence[Any]) -> Facts:
        """Return the knob settings that make the list equal to `values`."""
        length = {self.length: len(values)}
        return length | dict(zip(self.names_at(length), values, strict=True))
