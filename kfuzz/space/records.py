"""Converts between a case and its stored record, checking it against the kernel's signature."""

from kfuzz.core import tensors
from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.space.conditions import parse
from kfuzz.space.parts import excess_size
from kfuzz.space.reading import check_input_names, check_values, facts_of
from kfuzz.space.signature import Signature


def to_record(signature: Signature, case: CaseWithFacts) -> CaseRecord:
    inputs = {name: tensors.encode(array) for name, array in case.inputs.items()}
    return CaseRecord(kernel=case.kernel, params=signature.stored_params(case.facts), inputs=inputs)


def from_record(
    signature: Signature, record: CaseRecord, breaks: str | None = None
) -> CaseWithFacts:
    """Decode a record, and check it against every rule of its kernel except `breaks`."""
    check_input_names(signature, record.inputs)  # first, so unknown tensors are never expanded
    inputs = {
        name: tensors.decode(tensor, f"inputs.{name}") for name, tensor in record.inputs.items()
    }
    return checked_case(signature, Case(signature.name, record.params, inputs), breaks)


def checked_case(signature: Signature, case: Case, breaks: str | None = None) -> CaseWithFacts:
    facts = facts_of(signature, Case(case.kernel, case.params, case.inputs))
    for rule in signature.broken_rules(facts):
        if rule.name != breaks:
            names = sorted(parse(rule.condition).names)
            values = ", ".join(f"{name} is {facts[name]}" for name in names)
            # A table of formats is too long to read as one condition.
            spelled = f" ({rule.condition})" if len(rule.condition) <= 200 else ""
            raise UsageError(f"params: breaks the rule {rule.name}{spelled}: {values}")
    if excess := excess_size(signature, facts):
        raise UsageError(f"inputs and params: the case is too large, at {excess}")
    check_values(signature, case.inputs, facts)
    return signature.case(facts, case.inputs)
