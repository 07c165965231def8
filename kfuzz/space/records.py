"""Between a case and its record in a file, checked against the kernel's signature."""

from kfuzz.core import tensors
from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.space.conditions import parse
from kfuzz.space.signature import Signature
from kfuzz.space.where import MAX_FOOTPRINT, MAX_WORK


def to_record(signature: Signature, specimen: CaseWithFacts) -> CaseRecord:
    inputs = {name: tensors.encode(array) for name, array in specimen.case.inputs.items()}
    params = signature.stored_params(specimen.facts)
    return CaseRecord(kernel=signature.name, params=params, inputs=inputs)


def from_record(
    signature: Signature, record: CaseRecord, breaks: str | None = None
) -> CaseWithFacts:
    """The case, checked against each rule of its kernel but the one that it `breaks`."""
    signature.check_input_names(record.inputs)  # first, so that a flood of tensors is not expanded
    inputs = {name: tensors.decode(each, f"inputs.{name}") for name, each in record.inputs.items()}
    return checked_case(signature, Case(signature.name, record.params, inputs), breaks)


def checked_case(signature: Signature, case: Case, breaks: str | None = None) -> CaseWithFacts:
    facts = signature.read(case.params, case.inputs)
    for rule in signature.rules:
        condition = parse(rule.condition)
        if rule.name != breaks and not condition.value(facts):
            values = ", ".join(f"{name} is {facts[name]}" for name in sorted(condition.names))
            raise UsageError(f"params: breaks the rule {rule.name} ({rule.condition}): {values}")
    for fact, most, unit in (
        ("work", MAX_WORK, "multiply-adds"),
        ("footprint", MAX_FOOTPRINT, "elements once padded"),
    ):
        if facts[fact] > most:
            raise UsageError(
                f"inputs and params: the case is too large, at {facts[fact]} {unit}; "
                f"the limit is {most}"
            )
    return CaseWithFacts(signature.case(facts, case.inputs), facts)
