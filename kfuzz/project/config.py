"""Reads kfuzz.toml or [tool.kfuzz] into the structs of entries.py."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import converted, error_context, read_toml
from kfuzz.core.presets import PRESETS
from kfuzz.operators.registry import is_built_in
from kfuzz.project.chip_key import with_chip
from kfuzz.project.entries import (
    COMMAND_LINE_KEYS,
    KERNEL_KEYS,
    LIST_KEYS,
    TARGET_KEYS,
    WAIVER_LIST_KEYS,
    BinEntry,
    CommandEntry,
    Config,
    KnownEntry,
    PythonEntry,
    RtlEntry,
    SourcesEntry,
    TargetEntry,
    WaiverEntry,
    keys_of,
)
from kfuzz.targets.rtl.settings import SIMULATORS, RtlSettings

Presets = dict[str, dict[str, Any]]  # the keys of each [presets.NAME] table
Entry = TypeVar("Entry", bound=msgspec.Struct)

_REMOVED_KEYS = {
    "edition": 'was removed in kfuzz 0.3. Delete it. A pattern such as "nn.*" now means every '
    "kernel that it matches, so give full names in `kernels` if your target has only some of them.",
}


class BrokenTarget(NamedTuple):
    """A target whose table has a mistake. Only the commands that would use it fail."""

    problem: str
    kernels: tuple[str, ...]  # its patterns, or none if even they cannot be read


def read_config(path: Path) -> tuple[Config, dict[str, BrokenTarget]]:
    """Return the configuration, and separately the targets whose tables are invalid."""
    document = read_toml(path)
    with error_context(path):
        if path.name == "pyproject.toml":
            for key in ("tool", "kfuzz"):
                document = _table(document, "", _lower).get(key, {})
        fields = _fields(document, "", (*Config.__struct_fields__, "presets"))
        tables = _table(fields.pop("presets", {}), "presets", _lower)
        presets = {name: _fields(table, f"presets.{name}") for name, table in tables.items()}
        targets = _table(fields.pop("targets", {}), "targets", _lower)
        known = _entries("known", fields.pop("known", []), KnownEntry)
        bins = _entries("bins", fields.pop("bins", []), BinEntry)
        waivers = _entries("waivers", fields.pop("waivers", []), WaiverEntry)
        config = converted(fields, Config)
        config.targets, broken = {}, {}
        for name, table in targets.items():
            try:
                config.targets[name] = target_entry(name, table, presets)
            except UsageError as error:
                broken[name] = BrokenTarget(f"{path}: {error}", _patterns_in(table))
        for entry in bins:
            entry.name = entry.name.strip() or entry.where
        config.known, config.bins, config.waivers = known, bins, waivers
    return config, broken


def _patterns_in(table: Any) -> tuple[str, ...]:
    given = table.get("kernels") if isinstance(table, dict) else None
    patterns: list[Any] = given if isinstance(given, list) else [given]
    return tuple(patterns) if all(isinstance(pattern, str) for pattern in patterns) else ()


def target_entry(
    name: str, table: Any, presets: Presets | None = None, has_function: bool = False
) -> TargetEntry:
    """Return a target's table as the struct of its kind.

    `has_function` is true for `kfuzz.add_target`, whose function is not among the keys.
    """
    key = f"targets.{name}"
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):  # it becomes a folder's name
        raise UsageError(f"{key}: a target's name may have only letters, digits, - and _")
    own = _fields(table, key)
    fields = _with_presets(own, key, presets or {})
    if "kernels" not in fields:
        hint = ", with an s" if "kernel" in fields else ""
        raise UsageError(f'{key}: needs the key kernels{hint}, such as kernels = ["nn.conv2d"]')
    _lower_tables(fields, key)
    tables = _table(fields.get("per_kernel", {}), f"{key}.per_kernel", _lower)
    fields["per_kernel"] = {
        pattern: _kernel_fields(pattern, table, key, presets or {})
        for pattern, table in tables.items()
    }
    kind = _kind_of(fields, has_function)
    if kind is RtlEntry:
        fields["rtl"] = _rtl_settings(fields["rtl"], f"{key}.rtl")
    settings = {field: fields.pop(field) for field in list(fields) if field not in keys_of(kind)}
    for field, value in settings.items():
        if isinstance(value, dict) and ("." in field or is_built_in(field)):
            example = f'[{key}.per_kernel."{field if "." in field else "nn.add"}"]'
            raise UsageError(f"{key}.{field}: a kernel's own keys go in a table such as {example}")
    entry = converted(fields, kind, key)
    entry.settings = settings
    entry.from_preset = tuple(field for field in settings if field not in own)
    return with_chip(entry, key) if isinstance(entry, SourcesEntry) else entry


def _kind_of(fields: dict[str, Any], has_function: bool) -> type[TargetEntry]:
    """Return the struct for a target, going by the key that says how its code is run."""
    if isinstance(fields.get("rtl"), dict):
        return RtlEntry
    tables = (fields, *fields["per_kernel"].values())
    if has_function or any(table.get("python") for table in tables):
        return PythonEntry
    if fields.get("sources"):
        return SourcesEntry
    # Having no such key is reported later, so that a misspelling of one can be named first.
    return CommandEntry if fields.get("command") else TargetEntry


def _rtl_settings(table: dict[str, Any], key: str) -> RtlSettings:
    for name in map(str.lower, table):
        if name in TARGET_KEYS and name not in RtlSettings.__struct_fields__:
            raise UsageError(f"{key}.{name}: is a key of the target, so it goes above [{key}]")
    fields = _fields(table, key, RtlSettings.__struct_fields__)
    if isinstance(simulator := fields.get("simulator"), str):
        fields["simulator"] = simulator.lower()
        if simulator.lower() not in SIMULATORS:
            raise UsageError(f"{key}.simulator: {unknown('simulator', simulator, SIMULATORS)}")
    settings = converted(fields, RtlSettings, key)
    if not settings.sources:
        raise UsageError(f"{key}.sources: is empty")
    if not re.fullmatch(r"[A-Za-z_][\w$]*", settings.top):
        raise UsageError(f"{key}.top: must be the name of a module")
    if not re.fullmatch(r".+\.py:\w+", settings.testbench):
        raise UsageError(f"{key}.testbench: must be file.py:function")
    return settings


def _lower_tables(fields: dict[str, Any], key: str) -> None:
    for name in ("tiles", "align", "overread"):
        if isinstance(fields.get(name), dict):
            fields[name] = _table(fields[name], f"{key}.{name}", _lower)


def _kernel_fields(pattern: str, table: Any, target_key: str, presets: Presets) -> dict[str, Any]:
    """Return the keys of one `per_kernel` table, each converted to its type."""
    key = f'{target_key}.per_kernel."{pattern}"'
    fields = _with_presets(_fields(table, key), key, presets)
    _lower_tables(fields, key)
    for name, value in fields.items():
        is_design = name == "rtl" and isinstance(value, dict)
        if is_design or (name in TARGET_KEYS and name not in KERNEL_KEYS):
            raise UsageError(f"{key}.{name}: must be the same for all of a target's kernels")
        # TOML splits a name without quotes at its dot.
        if name not in TARGET_KEYS and isinstance(value, dict) and "." not in pattern:
            raise UsageError(
                f'{key}.{name}: is a table. Write a kernel\'s name in quotes, as in "nn.add"'
            )
    return fields | {
        name: converted(value, TARGET_KEYS[name].type, f"{key}.{name}")
        for name, value in fields.items()
        if name in KERNEL_KEYS
    }


def overridden(entry: TargetEntry, fields: dict[str, Any]) -> TargetEntry:
    """Return `entry` with one `per_kernel` table applied.

    Conditions and extras add to the target's own. Every other key replaces the target's.
    """
    allowed = set(KERNEL_KEYS).intersection(keys_of(type(entry)))
    keys = {name: value for name, value in fields.items() if name in allowed}
    for name in keys.keys() & {"supports", "enforces", "extras"}:
        keys[name] = (*getattr(entry, name), *keys[name])
    settings = {name: value for name, value in fields.items() if name not in allowed}
    return msgspec.structs.replace(entry, **keys, settings=entry.settings | settings)


def _with_presets(fields: dict[str, Any], key: str, presets: Presets) -> dict[str, Any]:
    """Return `fields` on top of the user's preset that they name, which may name another."""
    seen: list[str] = []
    while isinstance(name := fields.get("preset"), str):
        name = name.lower()
        if name in presets and name not in seen:
            seen.append(name)
            key = f"presets.{name}"
            fields = presets[name] | {k: value for k, value in fields.items() if k != "preset"}
        elif name.replace("_", "-") in PRESETS:
            return fields | {"preset": name.replace("_", "-")}
        elif name in seen:
            raise UsageError(f"{key}.preset: {name} includes itself")
        else:
            raise UsageError(f"{key}.preset: {unknown('preset', name, [*PRESETS, *presets])}")
    return dict(fields)


def _entries(name: str, tables: Any, record: type[Entry]) -> tuple[Entry, ...]:
    if not isinstance(tables, list):
        raise UsageError(f"{name}: must be a list of tables, each under [[{name}]]")
    entries = []
    for number, table in enumerate(tables):
        key = f"{name}[{number}]"
        fields = _fields(table, key, record.__struct_fields__)
        for field in WAIVER_LIST_KEYS:
            if isinstance(fields.get(field), str):
                fields[field] = [fields[field]]
        entries.append(converted(fields, record, key))
    return tuple(entries)


def _lower(name: str) -> str:
    return name.lower()


def _table(value: Any, key: str, spelling: Callable[[str], str]) -> dict[str, Any]:
    """Return a TOML table with each key normalised by `spelling`."""
    if not isinstance(value, dict):
        raise UsageError(f"{key or 'tool.kfuzz'}: must be a table")
    table: dict[str, Any] = {}
    for name, item in value.items():
        if spelling(name) in table:
            raise UsageError(f"{key}.{name}: is given twice, spelt in two ways".lstrip("."))
        table[spelling(name)] = item
    return table


def _fields(value: Any, key: str, allowed: Iterable[str] | None = None) -> dict[str, Any]:
    """Return a table's keys in snake case, with each string that stands for a list expanded."""
    fields = _table(value, key, lambda name: name.lower().replace("-", "_"))
    for name, item in fields.items():
        with error_context(f"{key}.{name}".lstrip(".")):
            if name in _REMOVED_KEYS:
                raise UsageError(_REMOVED_KEYS[name])
            if allowed and name not in allowed:
                raise unknown("key", name, allowed)
            if isinstance(item, str) and name in LIST_KEYS:
                fields[name] = [item]
            elif isinstance(item, str) and name in COMMAND_LINE_KEYS:
                fields[name] = _words(item)
            if "\\x00" in repr(item):
                raise UsageError("holds a NUL character")
    return fields


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot be split into words: {error}") from None
