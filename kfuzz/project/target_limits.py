"""Turns the keys that say what a user's target supports into its limits for one kernel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kfuzz.core.errors import UsageError
from kfuzz.core.files import error_context
from kfuzz.core.limits import FITS_IN_MEMORY, Limits, Rule
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS
from kfuzz.project.enforced import enforced_rule
from kfuzz.project.entries import CommandEntry, PythonEntry, RtlEntry, TargetEntry
from kfuzz.project.views import limits_of_views
from kfuzz.space.conditions import parse
from kfuzz.space.extras import extras_asked_by
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition, words_of


def limits_of_keys(
    entry: TargetEntry, table: str, kernel: Kernel, kernels: Sequence[str], base: Limits
) -> Limits:
    """Return `base`, changed by the target's keys.

    `table` names the target in error messages, and `kernels` are all that it runs.
    """
    limits = base + Limits(work_budget=entry.work_budget)
    if entry.memory:
        inherited = tuple(rule for rule in limits.rules if rule.name != FITS_IN_MEMORY)
        limits = replace(limits, rules=inherited) + Limits(memory=entry.memory)
    limits += limits_of_views(kernel, views_of(entry), has_output=entry.language == "C")
    space = Space(kernel.signature, limits)
    rules: list[Rule] = []
    for key, enforced in (("supports", False), ("enforces", True)):
        for text in getattr(entry, key):
            with error_context(f"{table}.{key}"):
                rules += (
                    enforced_rule(kernel, part) if enforced else Rule(part, part, False)
                    for part in conditions_in(text, space, kernels)
                )
    weights = entry.weights if isinstance(entry, CommandEntry | RtlEntry) else None
    if (weights or "").upper() == "1HWO":
        rules += _one_input_channel(kernel.signature)
    tiles = {}
    for fact, sizes in entry.tiles.items():
        with error_context(f"{table}.tiles.{fact}"):
            if conditions_in(f"{fact} > 0", space, kernels):
                tiles[fact] = (sizes,) if isinstance(sizes, int) else sizes
    # The extras that the target lists, that its conditions name, or that these need.
    extras = extras_asked_by(
        [parse(rule.condition) for rule in rules],
        Space(kernel.signature, Limits()),
        [*map(str.lower, entry.extras), *base.extras],
    )
    return limits + Limits(tuple(rules), tiles=tiles, extras=extras)


def views_of(entry: TargetEntry) -> tuple[str, ...]:
    return entry.views if isinstance(entry, PythonEntry | CommandEntry) else ()


def conditions_in(text: str, space: Space, kernels: Sequence[str]) -> list[str]:
    """Return a condition, or the rule that it names, in canonical form.

    The list is empty if the condition is meant for another of the target's `kernels`.
    """
    if any(rule.name == text for name in kernels for rule in KERNELS[name].signature.rules):
        return [rule.condition for rule in space.signature.rules if rule.name == text]
    words = words_of(KERNELS[name].signature for name in kernels)
    try:
        return [read_condition(text, space, words).text]
    except UsageError as error:
        for other in map(KERNELS.__getitem__, kernels):
            with suppress(UsageError):
                condition = read_condition(text, Space(other.signature, other.limits), words)
                if not space.can_evaluate(condition):
                    return []
        raise UsageError(f"{error} (for {space.signature.name})") from None


def _one_input_channel(signature: Signature) -> Iterator[Rule]:
    """Yield the rule that a filter has one input channel, as the layout 1HWO requires."""
    for spec in signature.inputs.values():
        if signature.has_images and spec.is_image and "I" in spec.order:
            length = spec.axes_at(signature.defaults)[spec.order.index("I")]
            if length.names:
                yield Rule("1HWO", f"{length} == 1", enforced=False)
