"""Generates the JSON Schema of kfuzz.toml from its structs, for editors."""

from collections.abc import Iterable
from typing import Any

import msgspec

from kfuzz.operators.kernel import Kernel
from kfuzz.project import entries
from kfuzz.targets.rtl.settings import SIMULATORS

Schema = dict[str, Any]
_STRING_FOR_LIST = (*entries.LIST_KEYS, *entries.WAIVER_LIST_KEYS, *entries.COMMAND_LINE_KEYS)


def json_schema(kernels: Iterable[Kernel]) -> Schema:
    """Return the schema of a configuration whose targets may have the settings of `kernels`.

    It has only the documented spelling of each key and value, although the reader ignores case.
    """
    _, structs = msgspec.json.schema_components(
        (entries.Config, *entries.TARGET_KINDS), ref_template="#/definitions/{name}"
    )
    config = structs.pop("Config")
    for struct in structs.values():
        _allow_strings(struct["properties"])
    _allow_strings(config["properties"], only=entries.LIST_KEYS)
    structs["RtlSettings"]["additionalProperties"] = False
    structs["RtlSettings"]["properties"]["simulator"]["enum"] = list(SIMULATORS)

    # The kinds share one table of keys, and each forbids those of the others. An editor can then
    # name a misspelt key, where four separate tables would only say that none of them fits.
    keys: Schema = {}
    descriptions = {}
    for kind in entries.TARGET_KINDS:
        struct = structs.pop(kind.__name__)
        keys |= {key: struct["properties"][key] for key in entries.keys_of(kind)}
        descriptions[kind] = struct["description"]
    per_kernel = _keys_and(_forbidding(keys.keys() - set(entries.KERNEL_KEYS)))
    keys["per_kernel"]["additionalProperties"] = per_kernel
    structs["TargetKeys"] = {
        "type": "object",
        "properties": _settings(kernels) | keys,
        "additionalProperties": False,
    }
    kinds = [
        {"description": text, **_forbidding(keys.keys() - set(entries.keys_of(kind)))}
        for kind, text in descriptions.items()
    ]
    has_kernels = [{"required": ["kernels"]}, {"required": ["preset"]}]  # a preset may give them
    structs["TargetEntry"] = _keys_and({"anyOf": kinds}, {"anyOf": has_kernels})
    config["properties"]["presets"] = {
        "description": "Keys that several targets share.",
        "type": "object",
        "additionalProperties": _keys_and(),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **config,
        "title": "kfuzz.toml",
        "definitions": dict(sorted(structs.items())),
    }


def _allow_strings(properties: Schema, only: Iterable[str] = _STRING_FOR_LIST) -> None:
    """Let one string stand for a list, in the keys for which the reader does."""
    for key in properties.keys() & set(only):
        for choice in properties[key].get("anyOf", [properties[key]]):
            if choice["type"] == "array":
                choice["type"] = ["array", "string"]


def _settings(kernels: Iterable[Kernel]) -> Schema:
    """Return each setting with the values that any of the kernels allows."""
    values: dict[str, list[Any]] = {}
    for kernel in sorted(kernels, key=lambda kernel: kernel.name):
        for name, allowed in kernel.settings.items():
            values.setdefault(name, []).extend(allowed)
    return {name: _one_of(values[name]) for name in sorted(values)}


def _one_of(values: list[Any]) -> Schema:
    """Return a schema for these values, with a run of integers as a range."""
    # Keyed by repr, since True and 1 are equal in Python but not in JSON.
    distinct = list({repr(value): value for value in values}.values())
    numbers = [value for value in distinct if type(value) is int]
    if len(numbers) <= 2 or max(numbers) - min(numbers) >= len(numbers):
        return {"enum": distinct}
    span = {"type": "integer", "minimum": min(numbers), "maximum": max(numbers)}
    others = [value for value in distinct if type(value) is not int]
    return {"anyOf": [{"enum": others}, span]} if others else span


def _keys_and(*more: Schema) -> Schema:
    return {"allOf": [{"$ref": "#/definitions/TargetKeys"}, *more]}


def _forbidding(keys: Iterable[str]) -> Schema:
    return {"properties": dict.fromkeys(sorted(keys), False)}
