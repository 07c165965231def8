"""Builds a kernel's signature from the arguments of `add_kernel`, and checks them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kfuzz.core.buffers import PLAIN
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.size_limits import MAX_RANK
from kfuzz.operators.domain_terms import as_tensor, possible_dtypes, with_domain
from kfuzz.operators.knob_table import KnobTable, is_word
from kfuzz.operators.terms import DomainTerm, InputTerm, KnobTerm, Tensor, TensorTerm, Values
from kfuzz.space.conditions import Condition, Expression, parse, parse_expression
from kfuzz.space.evaluation import FUNCTIONS
from kfuzz.space.knobs import Knob, KnobList, Role
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.tensor_spec import TensorSpec
from kfuzz.space.where import check_types, read_condition, read_expression

_RESERVED = ("data", "kernel", "true", "false", *FUNCTIONS)
ORDERS = ("NCHW", "OIHW", "IOHW", "NCW", "OIW", "NCDHW", "OIDHW", PLAIN)


def signature_of(
    name: str,
    inputs: Mapping[str, InputTerm],
    optional: Collection[str],
    knobs: Mapping[str, KnobTerm],
    recipes: Sequence[str],
    facts: Mapping[str, str],
    rules: Sequence[str | Rule],
    extras: Mapping[str, str],
    outputs: Mapping[str, TensorTerm] | None,
    mutates: Sequence[str],
) -> Signature:
    """Return the signature. Raises UsageError, naming the argument that is wrong."""
    tensors = _tensors(inputs, optional)
    table = KnobTable(_implied_by_inputs(tensors.values()))
    _check_names([*inputs, *knobs, *facts, *(f"has_{tensor}" for tensor in optional)])
    for knob, term in knobs.items():
        with error_context(f"knobs[{knob!r}]"):
            if isinstance(term, Values) and term.when:  # it may name a flag, which must come first
                _add_flags(table, optional)
            table.add(knob, term)
    _add_flags(table, optional)
    if not recipes or not all(map(is_word, recipes)):
        raise UsageError("recipes: must be one or more lower-case words")
    every_knob = [*table.knobs, Knob("data", tuple(recipes), recipes[0], Role.RECIPE)]
    lists = list(table.lists.values())

    # Each part may name what came before it, so the signature grows as it is read.
    expressions = _last_items(Signature(name, every_knob, lists=lists))
    _check_names([*inputs, *table.lists, *(k.name for k in table.knobs), *expressions, *facts])
    for fact, text in facts.items():
        with error_context(f"facts[{fact!r}]"):
            so_far = Signature(name, every_knob, (), expressions, lists=lists)
            expressions[fact] = read_expression(str(text), so_far, so_far.names - {"data"})
    so_far = Signature(name, every_knob, (), expressions, lists=lists)
    specs = []
    for input_name, tensor in tensors.items():
        with error_context(f"inputs[{input_name!r}]"):
            spec, given = _spec(input_name, tensor, so_far), inputs[input_name]
            if isinstance(given, DomainTerm):
                spec = with_domain(spec, given, so_far)
            specs.append(spec)
    elements = " + ".join(_element_count(spec) for spec in specs)
    for fact in ("work", "footprint"):
        expressions.setdefault(fact, parse_expression(elements))
    so_far = Signature(name, every_knob, specs, expressions, lists=lists)
    with error_context("rules"):
        own_rules = [_rule(rule, so_far) for rule in rules]
    conditions = {}
    for extra, text in extras.items():
        with error_context(f"extras[{extra!r}]"):
            conditions[extra] = _extra(extra, text, so_far)
    every_rule = [*table.rules, *_domain_rules(specs), *own_rules]
    with error_context("mutates"):
        _check_mutated(mutates, so_far)
    if outputs is None and mutates:
        raise UsageError("mutates: needs outputs too. Give outputs={} if nothing is returned")
    if not isinstance(outputs, Mapping | None):
        raise UsageError("outputs: must be a dict from each output's name to its (dtype, shape)")
    if outputs is not None and not (outputs or mutates):
        raise UsageError("outputs: is empty, and no input is listed in mutates")
    returned = None if outputs is None else _outputs(outputs, so_far)
    return Signature(
        name, every_knob, specs, expressions, every_rule, lists, conditions, returned, mutates
    )


def _domain_rules(specs: Iterable[TensorSpec]) -> Iterator[Rule]:
    for spec in specs:
        for text in spec.domain.rules(_element_count(spec)) if spec.domain else ():
            condition = parse(f"not ({spec.when}) or {text}" if spec.when else text)
            yield Rule(f"{spec.name}-has-values", Condition(condition.tree).text, enforced=False)


def _check_mutated(names: Sequence[str], signature: Signature) -> None:
    for name in names:
        if name not in signature.inputs:
            raise unknown("input", str(name), signature.inputs)
        if names.count(name) > 1:
            raise UsageError(f"{name} is listed twice")
        if any(dtype.is_packed for dtype in possible_dtypes(signature.inputs[name], signature)):
            raise UsageError(f"{name} has a dtype of under 8 bits, which an output cannot have")


def _outputs(outputs: Mapping[str, TensorTerm], signature: Signature) -> list[TensorSpec]:
    specs = []
    for name, term in outputs.items():
        with error_context(f"outputs[{name!r}]"):
            if name in signature.inputs:
                raise UsageError("is an input. If it is updated in place, list it in mutates alone")
            if isinstance(term, DomainTerm):
                raise UsageError("only an input has a value domain. Give (dtype, shape)")
            _check_names([name])
            tensor = _tensor(term)
            tensor = replace(tensor, order=tensor.order or signature.image_order)
            specs.append(_spec(name, tensor, signature))
            if any(dtype.is_packed for dtype in possible_dtypes(specs[-1], signature)):
                raise UsageError("has a dtype of under 8 bits, which an output cannot have")
    return specs


def _extra(name: str, text: str, signature: Signature) -> Condition:
    condition = read_expression(str(text), signature, signature.knobs)
    subject = condition.conjuncts[0]  # any further ones narrow when it counts as an extra
    if not is_word(name) or len(subject.names) != 1 or subject.value(signature.defaults):
        raise UsageError(
            "must be a lower-case name, with a condition that tests one knob and is false at that "
            'knob\'s default, as in {"bias": "has_bias"}'
        )
    return condition


def _add_flags(table: KnobTable, optional: Collection[str]) -> None:
    for flag in (f"has_{tensor}" for tensor in optional):
        if all(knob.name != flag for knob in table.knobs):
            table.add(flag, (False, True))


def _element_count(spec: TensorSpec) -> str:
    factors = (factor.name or f"({factor})" for factor in spec.factors if factor.text != "1")
    return " * ".join(factors) or "1"


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if name in _RESERVED:
            raise UsageError(f"{name!r} is reserved, as are all of {', '.join(_RESERVED)}")
        if not is_word(name) or names.count(name) > 1:
            raise UsageError(f"{name!r} must be a lower-case name that has no other use")


def _tensors(inputs: Mapping[str, InputTerm], optional: Collection[str]) -> dict[str, Tensor]:
    if not inputs:
        raise UsageError("inputs: is empty, but an operator needs at least one input")
    if unknown_names := set(optional) - set(inputs):
        raise UsageError(f"optional: {unknown('input', min(unknown_names), inputs)}")
    tensors = {}
    for name, term in inputs.items():
        with error_context(f"inputs[{name!r}]"):
            tensor = _tensor(as_tensor(term) if isinstance(term, DomainTerm) else term)
        tensors[name] = replace(tensor, when=f"has_{name}") if name in optional else tensor
    return tensors


def _tensor(term: TensorTerm) -> Tensor:
    match term:
        case Tensor(str(), [*shape]) if len(shape) <= MAX_RANK:
            return term
        case (str(dtype), [*shape]) if len(shape) <= MAX_RANK:
            return Tensor(dtype, shape)
    raise UsageError(
        f"must be a dtype's name and a shape of up to {MAX_RANK} axes, as in ('int8', ('n',))"
    )


def _implied_by_inputs(tensors: Iterable[Tensor]) -> set[str]:
    """Return the knobs whose values can be read from a case's input tensors.

    A required input gives its dtype and its lengths. Of a length that is a product, it gives the
    last factor. An optional input gives its flag and any list of lengths, but no single length.
    """
    names = set()
    for tensor in tensors:
        if tensor.when:
            names.add(tensor.when)
            names |= {str(axis)[1:] for axis in tensor.shape if str(axis).startswith("*")}
        else:
            names.add(tensor.dtype)
            names |= {str(axis).rpartition("*")[2].strip() for axis in tensor.shape}
    return names


def _last_items(signature: Signature) -> dict[str, Expression]:
    """Return a fact such as `shape_last` for each shape, so a trigger can name the last axis."""
    shapes = (shape for shape in signature.lists.values() if not shape.is_parameter)
    return {
        f"{shape.name}_last": read_expression(f"{shape.name}[-1]", signature, signature.names)
        for shape in shapes
        if not shape.from_end
    }


def _spec(name: str, tensor: Tensor, signature: Signature) -> TensorSpec:
    def condition(text: str | None) -> Condition | None:
        return read_expression(text, signature, signature.names) if text else None

    shape = tuple(_axis(term, signature) for term in tensor.shape)
    lists = [axis for axis in shape if isinstance(axis, KnobList)]
    if len(lists) > 1:
        raise UsageError("a shape may have one list at most")
    if lists and len(shape) - 1 + len(lists[0].items) > MAX_RANK:
        raise UsageError(f"a tensor may have at most {MAX_RANK} axes")
    if tensor.transposed and (len(shape) < 2 or any(axis in lists for axis in shape[-2:])):
        raise UsageError("transposed: needs a shape that ends in two single axes")
    order = tensor.order or ("OIHW" if name == "weight" else "NCHW")
    if order not in ORDERS:
        raise unknown("order", order, ORDERS)
    dtype = _dtype(tensor.dtype, signature)
    return TensorSpec(
        name, dtype, shape, condition(tensor.when), order, condition(tensor.transposed)
    )


def _dtype(text: str, signature: Signature) -> Expression:
    if text in signature.knobs:
        if unknown_names := set(map(str, signature.knobs[text].values)) - DTYPES.keys():
            raise unknown("dtype", min(unknown_names), DTYPES)
        return parse_expression(text)
    if text in DTYPES:
        return parse_expression(repr(text))
    if is_word(text) and text not in signature.facts:
        raise unknown("dtype", text, DTYPES)
    expression = read_expression(text, signature, signature.names)
    if (default := expression.value(signature.completed({}))) not in DTYPES:
        raise unknown("dtype", str(default), DTYPES)
    return expression


def _axis(term: int | str, signature: Signature) -> Expression | KnobList:
    text = str(term)
    axis: Expression | KnobList
    if text.startswith("*"):
        shapes = [name for name, knobs in signature.lists.items() if not knobs.is_parameter]
        if text[1:] not in shapes:
            raise unknown("shape", text[1:], shapes)
        axis = signature.lists[text[1:]]
        lengths = signature.knobs[axis.items[0]].values
    elif is_word(text) and text not in signature.names:
        raise unknown("size", text, signature.names)
    else:
        axis = read_expression(text, signature, signature.names)
        # The kernel's rules must keep a computed length positive, so it is not checked here.
        lengths = signature.knobs[text].values if text in signature.knobs else [1]
        lengths = lengths if isinstance(term, str) else [term]
    if not all(type(n) is int and n > 0 for n in (lengths[0], lengths[-1])):
        raise UsageError(f"the length {term} must be a whole number, 1 or more")
    return axis


def _rule(rule: str | Rule, signature: Signature) -> Rule:
    if isinstance(rule, Rule):
        condition = read_expression(rule.condition, signature, signature.names)
        check_types(condition.tree, signature.completed({}))
        return replace(rule, condition=condition.text)
    text = read_condition(rule, Space(signature, Limits())).text
    return Rule(text, text, enforced=False)
