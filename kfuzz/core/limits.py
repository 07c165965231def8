"""The cases of a kernel that a target supports. Conditions are text here; `Space` parses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

# The rule by which a chip's limits keep a case within its memory. A target that declares `memory`
# tiles larger cases, so it does not inherit this rule.
FITS_IN_MEMORY = "local-memory"


@dataclass(frozen=True)
class Rule:
    """A condition that every valid case meets."""

    name: str
    condition: str
    # Whether a target is expected to refuse a case that breaks it. `--negative` breaks these.
    enforced: bool = True
    # The kernel's own rules that it implies. A case that breaks it may break those too.
    covers: tuple[str, ...] = ()


def unenforced(conditions: Mapping[str, str]) -> tuple[Rule, ...]:
    """Return a rule for each named condition. No target is expected to check these."""
    return tuple(Rule(name, text, enforced=False) for name, text in conditions.items())


@dataclass(frozen=True)
class Limits:
    """The part of a kernel that a target supports, and the sizes that matter to it."""

    rules: tuple[Rule, ...] = ()
    # Further facts that its rules and bins may name, each an expression over earlier ones.
    facts: Mapping[str, str] = field(default_factory=dict)
    # The kernel's optional parameters that this target reads. Only these are drawn.
    options: tuple[str, ...] = ()
    # Sizes at which it starts a new tile, by fact. Strategies and bins probe around them.
    tiles: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Coverage bins of its own: the name of a group, and a condition for each bin.
    bins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The kernel's extras that it supports. The others are never drawn.
    extras: tuple[str, ...] = ()
    memory: int | None = None  # the bytes of tensors that it can hold before it must tile them
    work_budget: int | None = None  # the max work of a generated case, if the user has set one
    # Rules of its hardware that its driver works around. A target that borrows the limits has them.
    lent: tuple[Rule, ...] = ()

    def __add__(self, more: "Limits") -> "Limits":
        return Limits(
            (*self.rules, *more.rules),
            {**self.facts, **more.facts},
            (*self.options, *more.options),
            {**self.tiles, **more.tiles},
            {**self.bins, **more.bins},
            (*self.extras, *more.extras),
            more.memory or self.memory,
            more.work_budget or self.work_budget,
            (*self.lent, *more.lent),
        )

    def borrowed(self, enforced: bool = True) -> "Limits":
        """Return these limits for use by another target, without the options and the extras."""
        every = (*self.rules, *self.lent)
        rules = tuple(replace(rule, enforced=rule.enforced and enforced) for rule in every)
        return replace(self, rules=rules, options=(), extras=(), lent=())
