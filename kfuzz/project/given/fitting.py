"""Turns the layers in a user's file into cases for one kernel and target."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.files import error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.results import LEFT_OUT, NOT_ASKED, NOT_RUN, Subject
from kfuzz.core.size_limits import MAX_TOTAL_ELEMENTS
from kfuzz.engine.search.given import Given
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.model_nodes import LeftOut
from kfuzz.project.given import formats
from kfuzz.project.given.files import layers_of
from kfuzz.project.given.layer import Layer
from kfuzz.project.given.own_knobs import own_knobs
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.extras import NO_EXTRA
from kfuzz.space.parts import excess_size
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
    distinct: dict[str, Given] = {}
    fitted: dict[str, Given | LeftOut] = {}  # a network repeats most of its layers
    states = {}
    for layer in layers_of(subject):
        if layer.kernel != kernel.name:
            states[layer.name] = LEFT_OUT + (layer.left_out or f"{layer.kernel} {NOT_ASKED}")
            continue
        key = repr(replace(layer, name=""))
        if key not in fitted:
            with error_context(f"{subject.model or subject.cases_from}, {layer.name}"):
                fitted[key] = _fitted(layer, kernel, space, conditions, subject.model is not None)
        if isinstance(found := fitted[key], LeftOut):
            states[layer.name] = f"{LEFT_OUT}{found}"
        else:
            distinct.setdefault(key, found).names.append(layer.name)
            states[layer.name] = NOT_RUN
    return list(distinct.values()), states


def extras_of_layers(subject: Subject, kernel: Kernel) -> set[str]:
    """Return the extras that a target needs to run the file's layers of this kernel as they are."""
    given, _ = given_cases(subject, kernel, Space(kernel.signature, Limits()), ())
    extras = kernel.signature.extras.items()
    return {name for name, extra in extras if any(extra.holds(case.facts) for case in given)}


def _fitted(
    layer: Layer, kernel: Kernel, space: Space, conditions: Sequence[Condition], is_model: bool
) -> Given | LeftOut:
    try:
        if layer.record:
            case = space.with_facts(from_record(kernel.signature, layer.record))
            if not _admits(space, conditions, case.facts):
                raise LeftOut(_why_not(space, case.facts, conditions))
            return Given([], case.facts, case)
        facts = _Fitting(layer, kernel, space, conditions).facts()
        remarks = [*formats.differences(layer, kernel.signature, facts), *layer.remarks]
        return Given([], facts, remark=", ".join(remarks))
    except LeftOut as reason:
        return reason
    except UsageError as error:
        if not is_model:  # then it is the user's own mistake
            raise
        return LeftOut(f"{kernel.name} cannot express it: {error}")


def _admits(space: Space, conditions: Sequence[Condition], facts: Facts) -> bool:
    """Return whether a case is in the space and meets the conditions.

    A float knob, such as an epsilon, may be any number, and not only one of those that are drawn.
    """
    in_range = all(
        facts[name] in values or isinstance(facts[name], float)
        for name, values in space.allowed.items()
    )
    return in_range and not space.broken_rules(facts) and all(c.value(facts) for c in conditions)


class _Fitting:
    """The search for a case with one layer's sizes, parameters and formats."""

    def __init__(
        self, layer: Layer, kernel: Kernel, space: Space, conditions: Sequence[Condition]
    ) -> None:
        if any(math.prod(shape) > MAX_TOTAL_ELEMENTS for shape in layer.shapes.values()):
            raise LeftOut(f"an input is past the limit of {MAX_TOTAL_ELEMENTS:,} elements")
        self.layer, self.kernel, self.space, self.conditions = layer, kernel, space, conditions
        self.own = own_knobs(layer, kernel.signature)
        self.rng = Random(repr(self.own))

    def facts(self) -> Facts:
        """Return the facts of the case. What the layer leaves open, such as a scale, is drawn.

        It is in the layer's dtype if the target has that at these sizes, and otherwise in another.
        """
        signature, whole = self.kernel.signature, self.space.facts(self.own)
        self._check_valid(whole)
        choices: list[Facts] = [{}]
        if knob := signature.dtype_knob:
            allowed = self.space.narrowed(*self.conditions).allowed[knob]
            dtypes = formats.candidate_dtypes(self.layer, allowed)
            choices = [{knob: dtype} for dtype in dtypes]
        reasons = []
        for chosen in choices:
            if not (plain := self._case_with(chosen)):
                continue
            try:
                return self._with_formats(chosen, plain)
            except LeftOut as reason:
                if self.layer.dtype in chosen.values():
                    raise
                reasons.append(reason)
        if reasons:
            raise reasons[0]
        raise LeftOut(_why_not(self.space, whole, self.conditions, self.own))

    def _check_valid(self, whole: Facts) -> None:
        signature = self.kernel.signature
        if broken := signature.broken_rules(whole):
            raise UsageError(f"breaks the rule {broken[0].name} ({broken[0].condition[:200]})")
        if excess := excess_size(signature, whole):
            raise LeftOut(f"it is too large, at {excess}")

    def _with_formats(self, chosen: Facts, plain: Facts) -> Facts:
        """Move a case to the layer's output type and activation, and toward its other formats."""
        layer, signature = self.layer, self.kernel.signature
        needed = formats.required(layer, signature, plain)
        if not (facts := self._case_with(chosen | needed, plain)):
            wanted = {name: value for name, value in needed.items() if plain[name] != value}
            if any(value not in signature.knobs[name].values for name, value in wanted.items()):
                raise LeftOut(f"{signature.name} has no output in {layer.output_dtype}")
            listed = ", ".join(f"{name} == {value}" for name, value in wanted.items())
            why = _why_not(self.space, self.space.facts(plain | needed), self.conditions)
            raise LeftOut(f"it needs {listed}, but {why}")
        chosen = chosen | needed
        for wish in formats.preferred(layer, signature, facts):
            is_open = wish.keys() <= signature.knobs.keys() - chosen.keys() - self.own.keys()
            if is_open and (better := self._case_with(chosen | wish, facts)):
                chosen, facts = chosen | wish, better
        return self._with_plain_defaults(facts, chosen)

    def _with_plain_defaults(self, facts: Facts, chosen: Facts) -> Facts:
        """Reset each open knob whose default follows the formats, if the target allows that.

        On its way to a format, the solver may have narrowed the clamp to a single code.
        """
        defaults = {
            name: knob.default_at(facts)
            for name, knob in self.space.knobs.items()
            if knob.other_defaults and name not in chosen and name not in self.own
        }
        for reset in (defaults, *({name: value} for name, value in defaults.items())):
            plain = self.space.facts(facts | reset)
            if _admits(self.space, self.conditions, plain):
                facts = plain
        return facts

    def _case_with(self, chosen: Facts, start: Facts | None = None) -> Facts | None:
        """Return a case with the layer's own knobs and these, trying near `start` first."""
        if start and chosen.items() <= start.items():
            return start
        kept = self.own | chosen
        floats = {name: value for name, value in kept.items() if isinstance(value, float)}
        pins = (f"{name} == {value!r}" for name, value in chosen.items())
        space = self.space.narrowed(*self.conditions, *pins)
        exact = {name: value for name, value in kept.items() if name not in floats}
        if space.plainly_empty or any(v not in space.allowed[name] for name, v in exact.items()):
            return None
        for attempt in range(TRIES):
            drawn = start if start and not attempt else self._drawn(space)
            facts = drawn and solve(space, drawn | kept, self.rng, keep=kept)
            if facts and exact.items() <= facts.items():
                facts = space.facts(facts | floats)
                if _admits(self.space, self.conditions, facts):
                    return facts
        return None

    def _drawn(self, space: Space) -> Facts | None:
        drawn = self.kernel.strategy.sample(space, self.rng, 2)
        return drawn and drawn | _plain_modes(self.kernel, drawn)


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
