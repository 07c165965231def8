"""Turns the layers in a user's file into cases for one kernel and target."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from kfuzz.core.case import Case, Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.files import error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.results import LEFT_OUT, NOT_ASKED, NOT_RUN, Subject
from kfuzz.core.size_limits import MAX_ELEMENTS, MAX_WORK
from kfuzz.engine.search.given import Given
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.model_nodes import LeftOut
from kfuzz.project.given.files import layers_of
from kfuzz.project.given.layer import Layer
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.extras import NO_EXTRA
from kfuzz.space.knobs import Role
from kfuzz.space.reading import facts_of
from kfuzz.space.records import from_record
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

TRIES = 12


def given_cases(
    subject: Subject, kernel: Kernel, space: Space, conditions: Sequence[Condition]
) -> tuple[list[Given], dict[str, str]]:
    """Return the file's distinct cases for this kernel, and each layer's result so far.

    `space` has the target's limits, and `conditions` are the run's.
    """
    space = space.narrowed(*conditions)
    distinct: dict[str, Given] = {}
    fitted: dict[str, Given | LeftOut] = {}  # a network repeats most of its layers
    states = {}
    for layer in layers_of(subject):
        if layer.kernel != kernel.name:
            states[layer.name] = LEFT_OUT + (layer.left_out or f"{layer.kernel} {NOT_ASKED}")
            continue
        key = repr((layer.shapes, layer.params, layer.dtype, layer.weight_dtype, layer.record))
        if key not in fitted:
            with error_context(f"{subject.model or subject.cases_from}, {layer.name}"):
                fitted[key] = _fitted(layer, kernel, space, conditions, subject.model is not None)
        if isinstance(found := fitted[key], LeftOut):
            states[layer.name] = f"{LEFT_OUT}{found}"
        else:
            distinct.setdefault(key, found).names.append(layer.name)
            states[layer.name] = NOT_RUN
    return list(distinct.values()), states


def _fitted(
    layer: Layer, kernel: Kernel, space: Space, conditions: Sequence[Condition], is_model: bool
) -> Given | LeftOut:
    try:
        if layer.record:
            case = space.with_facts(from_record(kernel.signature, layer.record))
            if not space.admits(case.facts):
                raise LeftOut(_why_not(space, case.facts, conditions))
            return Given([], case.facts, case)
        facts = _filled_in(layer, kernel, space, conditions)
        return Given([], facts, remark=_other_format(layer, kernel, facts))
    except LeftOut as reason:
        return reason
    except UsageError as error:
        if not is_model:  # then it is the user's own mistake
            raise
        return LeftOut(f"{kernel.name} cannot express it: {error}")


def _other_format(layer: Layer, kernel: Kernel, facts: Facts) -> str:
    """Return a remark if the case's formats differ from the layer's, and otherwise nothing."""
    knob = kernel.signature.dtype_knob
    if knob and layer.dtype not in (None, facts[knob]):
        return f"in {facts[knob]}, not {layer.dtype}"
    if _has_other_weights(layer, facts):
        return f"with weights in {facts['weight_dtype']}, not {layer.weight_dtype}"
    return ""


def _has_other_weights(layer: Layer, facts: Facts) -> bool:
    own = layer.weight_dtype
    return bool(own) and facts.get("weight_dtype", own) != own


def _filled_in(
    layer: Layer, kernel: Kernel, space: Space, conditions: Sequence[Condition]
) -> Facts:
    """Return the facts of a case with the layer's sizes and parameters.

    It has the layer's formats if the target does. What the layer leaves open, such as its zero
    points, is drawn.
    """
    if any(math.prod(shape) > MAX_ELEMENTS for shape in layer.shapes.values()):
        raise LeftOut(f"an input is past the limit of {MAX_ELEMENTS:,} elements")
    own = _knobs_of(layer, kernel)
    whole = space.facts(own)
    if broken := kernel.signature.broken_rules(whole):
        raise UsageError(f"breaks the rule {broken[0].name} ({broken[0].condition[:200]})")
    if (
        whole["work"] > MAX_WORK
        or max(whole["footprint"], kernel.signature.elements(whole)) > MAX_ELEMENTS
    ):
        raise LeftOut(
            f"it is past the limit of {MAX_WORK:,} multiply-adds or {MAX_ELEMENTS:,} elements"
        )
    rng = Random(repr(own))
    if all(value in space.allowed[name] or isinstance(value, float) for name, value in own.items()):
        knob = kernel.signature.dtype_knob
        dtypes = space.allowed[knob] if knob else [None]
        for dtype in sorted(dtypes, key=lambda each: each != layer.dtype):
            typed = space.narrowed(f"{knob} == {dtype!r}") if dtype else space
            if not (facts := _drawn_around(own, kernel, typed, rng)):
                continue
            if layer.dtype in (None, dtype) and _has_other_weights(layer, facts):
                return _with_own_weights(layer, own, kernel, typed, rng) or facts
            return facts
    raise LeftOut(_why_not(space, whole, conditions, own))


def _with_own_weights(
    layer: Layer, own: Facts, kernel: Kernel, space: Space, rng: Random
) -> Facts | None:
    if layer.weight_dtype not in space.allowed.get("weight_format", ()):
        return None
    space = space.narrowed(f"weight_format == {layer.weight_dtype!r}")
    return _drawn_around(own | {"weight_format": layer.weight_dtype}, kernel, space, rng)


def _drawn_around(own: Facts, kernel: Kernel, space: Space, rng: Random) -> Facts | None:
    for drawn in filter(None, (kernel.strategy.sample(space, rng, 2) for _ in range(TRIES))):
        if facts := _solved(space, drawn | _plain_modes(kernel, drawn) | own, own, rng):
            return facts
    return None


def _solved(space: Space, start: Facts, own: Facts, rng: Random) -> Facts | None:
    """Return a valid case that keeps the layer's `own` knobs, or None.

    A float knob, such as an epsilon, may be any number, and not only one of those that are drawn.
    """
    facts = solve(space, start, rng, keep=own)
    floats = {name: value for name, value in own.items() if isinstance(value, float)}
    if facts is None or any(facts[name] != own[name] for name in own.keys() - floats.keys()):
        return None
    facts = space.facts(facts | floats)
    return None if space.broken_rules(facts) else facts


def _plain_modes(kernel: Kernel, drawn: Facts) -> Facts:
    """Return knobs for a case with no extra and no narrow clamp, which the solver starts from."""
    signature = kernel.signature
    is_float = not DTYPES[signature.main_input.dtype_at(drawn)].is_integer
    recipe = (is_float and kernel.exact_recipe) or signature.defaults["data"]
    plain = {
        name: knob.default_at(drawn)
        for name, knob in signature.knobs.items()
        if knob.other_defaults or name in signature.knobs_of_extras - {signature.dtype_knob}
    }
    return plain | {"data": recipe}


def _knobs_of(layer: Layer, kernel: Kernel) -> Facts:
    """Return the knobs that a layer's shapes and parameters decide."""
    signature = kernel.signature
    flags = {
        s.when.name: n in layer.shapes
        for n, s in signature.inputs.items()
        if s.when and s.when.name in signature.knobs
    }
    # A word, such as `mask_kind`, may decide the dtype of an input.
    words = {
        name: value
        for name, value in layer.params.items()
        if isinstance(value, str) and name in signature.knobs
        if value in signature.knobs[name].values
    }
    plainest = signature.completed({name: flag for name, flag in flags.items() if name} | words)
    # What only a quantised case has, such as its multipliers, is made anew. Arrays with strides of
    # 0 take no memory.
    inputs = {
        name: np.broadcast_to(
            np.zeros((), DTYPES[spec.dtype_at(plainest) if spec else "float32"].numpy), shape
        )
        for name, shape in layer.shapes.items()
        if (spec := signature.inputs.get(name)) is None or spec.present(plainest)
    }
    facts = facts_of(signature, Case(kernel.name, layer.params, inputs))
    geometry = Space(signature, Limits())
    sizes = geometry.sources["work"] | geometry.sources["footprint"] | signature.axes
    return {
        name: layer.params.get(name, facts[name])
        if knob.when and name in layer.params
        else facts[name]
        for name, knob in signature.knobs.items()
        if name != signature.dtype_knob
        if name in sizes
        or name in flags
        or name in layer.params
        or knob.role is Role.ITEM
        or (knob.role is Role.SHAPE and knob.is_quantity)
    }


def _why_not(
    space: Space, facts: Facts, conditions: Sequence[Condition], own: Facts | None = None
) -> str:
    """Return the reason why the space has no case with these facts.

    With `own`, only a condition on those knobs counts, since any other could have been met.
    """
    for reason, each in (
        *((_limit_in_words(rule), parse(rule.condition)) for rule in space.limits.rules),
        *((f"the run is limited to {each.text[:200]}", each) for each in conditions),
    ):
        if not each.value(facts) and (own is None or space.support(each) <= own.keys()):
            return reason
    return "the target has it in no format"


def _limit_in_words(rule: Rule) -> str:
    """Describe a target's rule. One that comes from a setting is described by that setting."""
    if rule.name.startswith(NO_EXTRA):
        return f"the target does not list the extra {rule.name.removeprefix(NO_EXTRA)}"
    if rule.name == "same-or-valid":
        return "the target has only TensorFlow Lite's SAME and VALID padding"
    return f"the target supports only {parse(rule.condition).text[:200]}"
