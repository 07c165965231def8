"""Reads kfuzz.toml or [tool.kfuzz] into records. docs/reference/configuration.md gives each key."""

import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import converted, error_context, read_toml
from kfuzz.core.presets import PRESETS
from kfuzz.operators.registry import is_built_in
from kfuzz.targets.rtl.settings import SIMULATORS, RtlSettings

Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]
Bytes = Annotated[int, msgspec.Meta(ge=0, le=4096)]
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
Presets = dict[str, dict[str, Any]]  # the user's own, each with its keys
Entry = TypeVar("Entry", bound=msgspec.Struct)


class TargetEntry(msgspec.Struct, kw_only=True):
    kernels: tuple[str, ...]
    preset: str | None = None  # a built-in one. The user's own are merged in as the file is read.
    supports: tuple[str, ...] = ()
    enforces: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    per_kernel: dict[str, Any] = {}  # by pattern, keys that only some of its kernels have
    limits: str | None = None
    tiles: dict[str, tuple[Size, ...] | Size] = {}
    timeout: Annotated[float, msgspec.Meta(ge=0.01, le=86_400)] | None = None
    exclusive: bool | str = False
    allow_untested: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    jit: bool = False

    python: str | None = None
    arrays: str = "numpy"
    start_method: str | None = None

    rtl: RtlSettings | None = None

    command: tuple[str, ...] = ()
    layout: str = "NCHW"
    weights: str | None = None
    align: dict[str, Bytes] | Bytes = {}
    overread: dict[str, Bytes] | Bytes = {}

    sources: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    compiler: tuple[str, ...] = ()
    cxx: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    sanitize: tuple[str, ...] | bool | None = None
    bare_metal: bool = False
    feedback: bool = True

    settings: dict[str, Any] = {}  # every other key, for the kernels to check
    # The settings that came from a preset, which may be meant for another target's kernels.
    shared: tuple[str, ...] = ()


class KnownEntry(msgspec.Struct, kw_only=True):
    kernel: str
    target: str
    kind: str = "mismatch"
    where: Annotated[str, msgspec.Meta(min_length=1)]
    reason: Annotated[str, msgspec.Meta(min_length=1)]


class BinEntry(msgspec.Struct, kw_only=True):
    kernel: str
    target: str | None = None  # by default, any
    name: str = ""  # by default, its condition
    where: Text


class WaiverEntry(msgspec.Struct, kw_only=True):
    kernel: str
    target: str | None = None
    bins: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    reason: Text


class Config(msgspec.Struct, kw_only=True):
    plugins: tuple[str, ...] = ()
    corpus: str | None = None
    accepted: str | None = None
    targets: dict[str, TargetEntry] = {}
    known: tuple[KnownEntry, ...] = ()
    bins: tuple[BinEntry, ...] = ()
    waivers: tuple[WaiverEntry, ...] = ()


# `rtl` is a target's key only as a table, so a user's kernel may have a setting of that name.
TARGET_KEYS = tuple(
    key for key in TargetEntry.__struct_fields__ if key not in ("settings", "shared", "rtl")
)
# Those that may differ between a target's kernels, as settings may.
KERNEL_KEYS = (
    *("preset", "supports", "enforces", "extras", "views", "limits", "tiles", "timeout"),
    *("jit", "python", "arrays", "start_method", "layout", "weights", "align", "overread"),
)
# One string stands for a list of one or, where it reads as a command line, for its words.
_LISTS = (
    "kernels",
    "supports",
    "enforces",
    "extras",
    "views",
    "sources",
    "include",
    "defines",
    "sanitize",
    "plugins",
)
_WAIVER_LISTS = ("bins", "groups")
_WORDS = ("command", "compiler", "cxx", "flags", "cxx_flags", "link")
_REMOVED_KEYS = {
    "edition": 'was removed in kfuzz 0.3. Delete it. A pattern such as "nn.*" now means every '
    "kernel that it matches, so give full names in `kernels` if your target has only some of them.",
}


class BrokenTarget(NamedTuple):
    """A target whose declaration has a mistake. That stops only what would use the target."""

    problem: str
    kernels: tuple[str, ...]  # its patterns, or none if even they cannot be read


def read_config(path: Path) -> tuple[Config, dict[str, BrokenTarget]]:
    """Return the configuration, and apart from it the targets whose tables cannot be read."""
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
        for each in bins:
            each.name = each.name.strip() or each.where
        config.known, config.bins, config.waivers = known, bins, waivers
    return config, broken


def _patterns_in(table: Any) -> tuple[str, ...]:
    given = table.get("kernels") if isinstance(table, dict) else None
    patterns: list[Any] = given if isinstance(given, list) else [given]
    return tuple(patterns) if all(isinstance(each, str) for each in patterns) else ()


def target_entry(name: str, table: Any, presets: Presets | None = None) -> TargetEntry:
    key = f"targets.{name}"
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):  # it names folders
        raise UsageError(f"{key}: a target's name is letters, digits, - and _")
    own = _fields(table, key)
    fields = _with_presets(own, key, presets or {})
    rtl = fields.pop("rtl") if isinstance(fields.get("rtl"), dict) else None
    settings = {each: fields.pop(each) for each in list(fields) if each not in TARGET_KEYS}
    if "kernels" not in fields:
        hint = ", with an s" if "kernel" in settings else ""
        raise UsageError(f'{key}: needs the key kernels{hint}, such as kernels = ["nn.conv2d"]')
    for each, value in settings.items():
        if isinstance(value, dict) and ("." in each or is_built_in(each)):
            example = f'[{key}.per_kernel."{each if "." in each else "nn.add"}"]'
            raise UsageError(f"{key}.{each}: a kernel's own keys go in a table such as {example}")
    _lower_tables(fields, key)
    entry = converted(fields, TargetEntry, key)
    if rtl is not None:
        entry.rtl = _rtl_settings(rtl, f"{key}.rtl")
    entry.settings, entry.shared = settings, tuple(each for each in settings if each not in own)
    tables = _table(entry.per_kernel, f"{key}.per_kernel", _lower)
    entry.per_kernel = {
        pattern: _kernel_fields(pattern, table, key, presets or {})
        for pattern, table in tables.items()
    }
    return entry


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
    for each in ("tiles", "align", "overread"):
        if isinstance(fields.get(each), dict):
            fields[each] = _table(fields[each], f"{key}.{each}", _lower)


def _kernel_fields(pattern: str, table: Any, target_key: str, presets: Presets) -> dict[str, Any]:
    key = f'{target_key}.per_kernel."{pattern}"'
    fields = _with_presets(_fields(table, key), key, presets)
    _lower_tables(fields, key)
    for name, value in fields.items():
        is_design = name == "rtl" and isinstance(value, dict)
        if is_design or (name in TARGET_KEYS and name not in KERNEL_KEYS):
            raise UsageError(f"{key}.{name}: is the same for all of a target's kernels")
        # TOML splits a name without quotes at its dot.
        if name not in TARGET_KEYS and isinstance(value, dict) and "." not in pattern:
            raise UsageError(
                f'{key}.{name}: is a table. Write a kernel\'s name in quotes, as in "nn.add"'
            )
    keys = {name: value for name, value in fields.items() if name in KERNEL_KEYS}
    checked = converted({"kernels": (), **keys}, TargetEntry, key)
    return fields | {name: getattr(checked, name) for name in keys}


def overridden(entry: TargetEntry, fields: dict[str, Any]) -> TargetEntry:
    """With the keys of one `per_kernel` table. Conditions and extras add to the target's own."""
    keys = {name: value for name, value in fields.items() if name in KERNEL_KEYS}
    for name in keys.keys() & {"supports", "enforces", "extras"}:
        keys[name] = (*getattr(entry, name), *keys[name])
    settings = {name: value for name, value in fields.items() if name not in KERNEL_KEYS}
    return msgspec.structs.replace(entry, **keys, settings=entry.settings | settings)


def _with_presets(fields: dict[str, Any], key: str, presets: Presets) -> dict[str, Any]:
    """The keys, over those of the user's preset, which may name a further one."""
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
            raise UsageError(f"{key}.preset: leads back to {name}")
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
        for each in _WAIVER_LISTS:
            if isinstance(fields.get(each), str):
                fields[each] = [fields[each]]
        entries.append(converted(fields, record, key))
    return tuple(entries)


def _lower(name: str) -> str:
    return name.lower()


def _table(value: Any, key: str, spelling: Callable[[str], str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{key or 'tool.kfuzz'}: must be a table")
    table: dict[str, Any] = {}
    for name, item in value.items():
        if spelling(name) in table:
            raise UsageError(f"{key}.{name}: is given twice, spelt in two ways".lstrip("."))
        table[spelling(name)] = item
    return table


def _fields(value: Any, key: str, allowed: Iterable[str] | None = None) -> dict[str, Any]:
    fields = _table(value, key, lambda name: name.lower().replace("-", "_"))
    for name, item in fields.items():
        with error_context(f"{key}.{name}".lstrip(".")):
            if name in _REMOVED_KEYS:
                raise UsageError(_REMOVED_KEYS[name])
            if allowed and name not in allowed:
                raise unknown("key", name, allowed)
            if isinstance(item, str) and name in _LISTS:
                fields[name] = [item]
            elif isinstance(item, str) and name in _WORDS:
                fields[name] = _words(item)
            if "\\x00" in repr(item):
                raise UsageError("holds a NUL character")
    return fields


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot be split into words: {error}") from None
