"""Builds a kernel's coverage bins from its declaration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.operators.kernel import Bins
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition, read_expression

FEW_VALUES = 6


def bins_of(declared: Bins | Sequence[str], signature: Signature) -> Bins:
    """Return a kernel's bins. A list of conditions is added to default bins for knobs and pairs."""
    if isinstance(declared, Bins):
        _check_descriptions(declared.descriptions)
        return declared if declared.shared else _checked(declared, signature)
    space = Space(signature, Limits())
    groups = {"own": [read_condition(text, space).text for text in declared]}
    for knob in signature.knobs.values():
        if knob.role is not Role.RECIPE:
            groups[knob.name] = list(_knob_bins(knob))
    crosses = list(combinations(signature.params, 2))
    return Bins(groups=groups, crosses=crosses, growable=sorted(signature.axes))


def _check_descriptions(descriptions: Mapping[str, str]) -> None:
    is_mapping = isinstance(descriptions, Mapping)
    if not is_mapping or not all(isinstance(text, str) for text in descriptions.values()):
        raise UsageError("descriptions: must be a dict from an event's name to a sentence")


def _checked(bins: Bins, signature: Signature) -> Bins:
    """Validate the bins, and expand conditions on lists. Bin names stay as the user wrote them."""

    def standard(text: str) -> str:
        return read_expression(text, signature, signature.names).text

    groups = {}
    for group, given in bins.groups.items():
        if isinstance(given, str):
            raise UsageError(f"groups[{group!r}]: must be a list of conditions")
        named = given if isinstance(given, Mapping) else {text: text for text in given}
        groups[group] = {name: standard(text) for name, text in named.items()}
    if unknown_names := {name for cross in bins.crosses for name in cross} - groups.keys():
        raise UsageError(f"crosses: {unknown('group', min(unknown_names), groups)}")
    if unknown_names := set(bins.growable) - signature.axes:
        raise UsageError(f"growable: {unknown('size', min(unknown_names), signature.axes)}")
    if unknown_names := set(bins.descriptions) - set(bins.events):
        raise UsageError(f"descriptions: {unknown('event', min(unknown_names), bins.events)}")
    events = {event: standard(text) for event, text in bins.events.items()}
    relations = [standard(text) for text in bins.relations]
    usages = {words: standard(text) for words, text in bins.usages.items()}
    return replace(bins, groups=groups, events=events, relations=relations, usages=usages)


def _knob_bins(knob: Knob) -> Iterator[str]:
    values = knob.values
    has_few = len(values) <= FEW_VALUES
    shown = values if has_few else (values[0], knob.default, values[1], values[-1])
    yield from (f"{knob.name} == {value!r}" for value in dict.fromkeys(shown))
    if not has_few and isinstance(values, range):
        yield f"{values[1]} < {knob.name} < {values[-1]}"
