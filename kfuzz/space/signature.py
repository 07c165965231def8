"""What a kernel takes and gives, declared so that the engine can check, vary and shrink its cases.

A *fact* is a knob, or an expression over knobs such as `out_h`.
"""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from kfuzz.core.buffers import PLAIN
from kfuzz.core.case import Case, CaseWithFacts, Facts, Params, Tensors
from kfuzz.core.limits import Rule
from kfuzz.core.outputs import DEFAULT_OUTPUT
from kfuzz.space.conditions import Condition, Expression, parse
from kfuzz.space.domains import Domain
from kfuzz.space.knobs import Knob, KnobList, Role
from kfuzz.space.sizes import KernelSizes
from kfuzz.space.tensor_spec import TensorSpec


class Signature:
    def __init__(
        self,
        name: str,
        knobs: Sequence[Knob],
        inputs: Sequence[TensorSpec] = (),
        facts: Mapping[str, Expression] | None = None,
        rules: Sequence[Rule] = (),
        lists: Sequence[KnobList] = (),
        extras: Mapping[str, Condition] | None = None,
        outputs: Sequence[TensorSpec] | None = None,
        mutated: Sequence[str] = (),
    ) -> None:
        """`facts` must include `work`, such as multiply-adds, and `footprint`, in elements.

        `outputs` are those that the kernel returns, or None if only its oracle knows them. The
        `mutated` inputs are updated in place, and each is also an output of the same name.
        """
        self.name = name
        self.knobs = {knob.name: knob for knob in knobs}
        self.inputs = {spec.name: spec for spec in inputs}
        self.mutated = tuple(mutated)
        self.declares_outputs = outputs is not None
        self.outputs = {spec.name: spec for spec in outputs or ()}
        self.returned = tuple(self.outputs) if self.declares_outputs else (DEFAULT_OUTPUT,)
        self.outputs |= {name: self.inputs[name] for name in mutated}
        self.facts = dict(facts or {})
        self.rules = tuple(rules)
        self.lists = {knob_list.name: knob_list for knob_list in lists}
        self.extras = dict(extras or {})
        self.names = frozenset(self.knobs) | frozenset(self.facts)
        self.params = {k.name: k for k in knobs if k.role in (Role.PARAM, Role.OPTION)}
        self.list_params = {
            knob_list.name: knob_list for knob_list in lists if knob_list.is_parameter
        }
        self.defaults = {knob.name: knob.default for knob in knobs}
        self.sizes = KernelSizes()  # `add_kernel` sets it, once it can read conditions

    @property
    def main_output(self) -> str:
        """The name of the first output, to which views, batch parts and axis names apply."""
        return (*self.returned, *self.mutated)[0]

    def returned_at(self, facts: Facts) -> tuple[str, ...]:
        """Return the names of the outputs that a function returns in this case, in order."""
        return tuple(n for n in self.returned if n not in self.outputs or self._has(n, facts))

    def mutated_at(self, facts: Facts) -> tuple[str, ...]:
        return tuple(name for name in self.mutated if self._has(name, facts))

    def _has(self, output: str, facts: Facts) -> bool:
        return self.outputs[output].present(facts)

    @cached_property
    def domains(self) -> dict[str, Domain]:
        return {name: spec.domain for name, spec in self.inputs.items() if spec.domain}

    @cached_property
    def main_input(self) -> TensorSpec:
        """The first input whose dtype is a knob, or else the first. It gives a layer's format."""
        inputs = list(self.inputs.values())
        return next((spec for spec in inputs if spec.dtype.name in self.knobs), inputs[0])

    @cached_property
    def dtype_knob(self) -> str | None:
        """The first knob that is an input's dtype. Reports count cases by its values."""
        names = (spec.dtype.name for spec in self.inputs.values())
        return next((name for name in names if name in self.knobs), None)

    @cached_property
    def axes(self) -> frozenset[str]:
        """The names of the knobs that are axis lengths of inputs."""
        factors = (factor for spec in self.inputs.values() for factor in spec.factors)
        return frozenset(
            factor.name for factor in factors if factor.name and factor.name in self.knobs
        )

    @cached_property
    def knobs_of_extras(self) -> frozenset[str]:
        return frozenset().union(*(extra.conjuncts[0].names for extra in self.extras.values()))

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The facts that a C adapter can ask for."""
        knobs = (
            knob.name
            for knob in self.knobs.values()
            if knob.role not in (Role.OPTION, Role.RECIPE) or knob.name in ("view", "view_of")
        )
        return (*knobs, *self.facts)

    @property
    def has_images(self) -> bool:
        """Whether a 4-D output is NCHW, so that a target's layout applies to it.

        False if any input has a variable rank. Otherwise outputs are assumed to be images, unless
        an input is declared plain and no other is an image.
        """
        inputs = self.inputs.values()
        if any(spec.varying_axes for spec in inputs):
            return False
        return any(spec.is_image for spec in inputs) or all(spec.order != PLAIN for spec in inputs)

    @property
    def image_order(self) -> str:
        """The axis order of an image output, which is that of the first image input."""
        images = (spec.order for spec in self.inputs.values() if spec.is_image)
        return next((order for order in images if order.startswith("NC")), "NCHW")

    @property
    def output_orders(self) -> dict[str, str]:
        return {name: spec.order for name, spec in self.outputs.items()}

    def admits(self, facts: Facts) -> bool:
        return not self.broken_rules(facts)

    def broken_rules(self, facts: Facts) -> list[Rule]:
        return [rule for rule in self.rules if not parse(rule.condition).value(facts)]

    def elements(self, facts: Facts) -> int:
        return sum(math.prod(s.shape_at(facts)) for s in self.inputs.values() if s.present(facts))

    def case(self, facts: Facts, inputs: Tensors) -> CaseWithFacts:
        """Return a case. Values that lie outside their input's domain are repaired."""
        for name, domain in self.domains.items():
            if name in inputs:
                inputs = inputs | {name: domain.repair(inputs[name], facts)}
        params = {name: facts[name] for name in self.params}
        return CaseWithFacts(self.name, params | self._list_values(facts), inputs, facts)

    @cached_property
    def argument_names(self) -> tuple[str, ...]:
        """The parameters passed to a Python function. Options are left out."""
        plain = (name for name, knob in self.params.items() if knob.role is Role.PARAM)
        return (*plain, *self.list_params)

    def arguments(self, case: Case) -> Params:
        return {name: copy.copy(case.params[name]) for name in self.argument_names}

    def stored_params(self, facts: Facts) -> Params:
        """Return the parameters that a file stores: those with an effect, less unused extras."""
        params = {
            name: facts[name]
            for name, knob in self.params.items()
            if knob.is_stored(facts)
            if name not in self.knobs_of_extras or facts[name] != knob.default
        }
        return self._list_values(facts) | params

    def _list_values(self, facts: Facts) -> Params:
        return {name: knob_list.values_at(facts) for name, knob_list in self.list_params.items()}

    def completed(self, point: Facts) -> Facts:
        """Return all facts for these knob values, with the other knobs at their defaults."""
        facts = self.defaults | point
        for knob in self.knobs.values():
            if not knob.has_effect(facts):
                facts[knob.name] = knob.default
            elif knob.name not in point:
                facts[knob.name] = knob.default_at(facts)
        for name, expression in self.facts.items():
            facts[name] = expression.value(facts)
        return facts

    def resized(self, facts: Facts, lengths: Facts) -> Facts:
        """Return the facts with these lengths changed. A target's own facts stay as they are."""
        facts = facts | lengths
        for name, expression in self.facts.items():
            facts[name] = expression.value(facts)
        return facts

    def defaults_at(self, facts: Facts) -> Facts:
        """Return each knob's default in this case. `facts` may omit knobs at their default."""
        whole = self.defaults | facts
        return {name: knob.default_at(whole) for name, knob in self.knobs.items()}

    def without_axis(self, facts: Facts, shape: KnobList, index: int) -> Facts:
        """Return the knob changes that remove one axis from a shape.

        Lists that line up with the shape lose the matching item, and later axis indices drop by
        one.
        """
        changes: Facts = {}
        for knob_list in self.lists.values():
            values = [facts[name] for name in knob_list.items[: facts[knob_list.length]]]
            if knob_list.axes_of == shape.name:
                values = [axis - 1 if axis > index else axis for axis in values if axis != index]
            elif knob_list.length == shape.length or (knob_list.from_end and shape.from_end):
                del values[index : index + 1]
            else:
                continue
            changes |= {name: self.defaults[name] for name in knob_list.items}
            changes |= dict(zip(knob_list.items, values, strict=False))
            changes[knob_list.length] = len(values)
        for knob in self.knobs.values():
            if knob.axis_of == shape.name and facts[knob.name] > index:
                changes[knob.name] = facts[knob.name] - 1
        return changes
