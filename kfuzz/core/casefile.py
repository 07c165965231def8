"""The stored form of a case, and its parser."""

import difflib
from typing import Any

import msgspec

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import converted
from kfuzz.core.tensors import TensorRecord


class CaseRecord(msgspec.Struct, omit_defaults=True, kw_only=True):
    kernel: str
    target: str | None = None
    params: dict[str, Any]
    inputs: dict[str, TensorRecord]


def parse_record(value: Any) -> CaseRecord:
    """Build a case record from parsed JSON, ignoring other fields such as `expected`."""
    fields = _lower_keys(value, "the case")
    for key in fields.keys() - set(CaseRecord.__struct_fields__):
        # A misspelt "params" would otherwise silently give the result for the defaults.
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
