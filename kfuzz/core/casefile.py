"""Cases as files hold them."""

import difflib
from dataclasses import dataclass
from typing import Any

import msgspec

from kfuzz.core import tensors
from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.expr import Facts, parse
from kfuzz.core.files import converted
from kfuzz.core.signature import Signature
from kfuzz.core.tensors import TensorRecord
from kfuzz.core.where import MAX_FOOTPRINT, MAX_WORK


@dataclass(frozen=True)
class Specimen:
    """A case, with the facts that hold of it."""

    case: Case
    facts: Facts


class CaseRecord(msgspec.Struct, omit_defaults=True, kw_only=True):
    kernel: str
    target: str | None = None
    params: dict[str, Any]
    inputs: dict[str, TensorRecord]


def to_record(signature: Signature, specimen: Specimen) -> CaseRecord:
    inputs = {name: tensors.encode(array) for name, array in specimen.case.inputs.items()}
    params = signature.stored_params(specimen.facts)
    return CaseRecord(kernel=signature.name, params=params, inputs=inputs)


def parse_record(value: Any) -> CaseRecord:
    """A case from parsed JSON. Other fields, such as `expected`, are left alone."""
    fields = _lower_keys(value, "the case")
    for key in fields.keys() - set(CaseRecord.__struct_fields__):
        # A misspelt "params" would otherwise give a result for the defaults, without a word.
        if difflib.get_close_matches(key, CaseRecord.__struct_fields__, cutoff=0.75):
            raise unknown("field", key, CaseRecord.__struct_fields__)
    fields["params"] = _lower_keys(fields.get("params", {}), "params")
    if "inputs" in fields:
        fields["inputs"] = {
            name: converted(_lower_keys(tensor, f"inputs.{name}"), TensorRecord, f"inputs.{name}")
            for name, tensor in _lower_keys(fields["inputs"], "inputs").items()
        }
    return converted(fields, CaseRecord)


def _lower_keys(value: Any, field: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{field}: must be a JSON object")
    lowered = {key.lower(): item for key, item in value.items() if item is not None}
    if len({key.lower() for key in value}) < len(value):
        raise UsageError(f"{field}: has a name twice, in different letter case")
    return lowered


def from_record(signature: Signature, record: CaseRecord, breaks: str | None = None) -> Specimen:
    """The case, checked against each rule of its kernel but the one that it `breaks`."""
    signature.check_input_names(record.inputs)  # first, so that a flood of tensors is not expanded
    inputs = {name: tensors.decode(each, f"inputs.{name}") for name, each in record.inputs.items()}
    return checked_case(signature, Case(signature.name, record.params, inputs), breaks)


def checked_case(signature: Signature, case: Case, breaks: str | None = None) -> Specimen:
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
    return Specimen(signature.case(facts, case.inputs), facts)
