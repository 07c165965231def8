"""A target that the user has declared, checked against its kernels and ready to open."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import asdict
from msgspec.structs import replace as replace_keys

from kfuzz.core.buffers import Buffers
from kfuzz.core.choices import spelled
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import encode_json, error_context
from kfuzz.core.limits import Limits
from kfuzz.core.packing import Packing
from kfuzz.core.presets import PRESETS
from kfuzz.core.target import Target
from kfuzz.operators.kernel import Kernel, Settings
from kfuzz.operators.registry import KERNELS
from kfuzz.project.c_keys import buffers_of, build_settings_of
from kfuzz.project.chip_key import chip_of, simulate
from kfuzz.project.config import overridden
from kfuzz.project.entries import (
    TARGET_KEYS,
    TARGET_KINDS,
    CommandEntry,
    Config,
    PythonEntry,
    RtlEntry,
    SourcesEntry,
    TargetEntry,
    keys_of,
)
from kfuzz.project.patterns import kernels_matching
from kfuzz.project.shared_limits import CannotRun, LimitsOf, SharedLimits
from kfuzz.project.target_limits import conditions_in, limits_of_keys, views_of
from kfuzz.project.views import canonical_view, offered_views
from kfuzz.space.conditions import parse
from kfuzz.space.extras import can_draw_any
from kfuzz.space.space import Space
from kfuzz.targets import guard
from kfuzz.targets.array_libraries import library_named
from kfuzz.targets.native.build import BuildSettings
from kfuzz.targets.native.target import PROGRAM, Native
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.rtl.settings import RtlSettings
from kfuzz.targets.rtl.target import RTL_TIMEOUT, RtlTarget
from kfuzz.targets.supervised import Timeout

C_TIMEOUT = Timeout(1.0, work=2**20)
COMMAND_TIMEOUT = Timeout(5.0, work=2**17)  # allows for an emulator, or a slow connection
_DEFAULTS = asdict(PythonEntry(kernels=())) | asdict(SourcesEntry(kernels=()))


@dataclass(frozen=True)
class UserTarget:
    """A target from kfuzz.toml or `kfuzz.add_target`."""

    name: str
    entry: TargetEntry
    root: Path
    limits_of: LimitsOf
    function: Callable[..., Any] | None = None
    table: str = ""  # the `per_kernel` table whose keys are being checked

    @cached_property
    def kernels(self) -> tuple[str, ...]:
        with self._at("kernels"):
            names = [name for text in self.entry.kernels for name in self._kernels_of(text)]
            if not names:
                raise UsageError("is empty")
        return tuple(dict.fromkeys(names))

    def _kernels_of(self, pattern: str) -> list[str]:
        """Return the kernels that match, less those that the target's `limits` do not cover.

        If that leaves none, all are kept, so that `check` says why they cannot run.
        """
        matched = kernels_matching(pattern)
        return [name for name in matched if self._limits_cover(name)] or matched

    def _limits_cover(self, kernel: str) -> bool:
        limits = self.entry.limits or chip_of(self.entry)
        for pattern, fields in self.entry.per_kernel.items():
            if fnmatchcase(kernel, pattern):
                limits = fields.get("limits", limits)
        try:
            if limits:
                self.limits_of(limits, KERNELS[kernel], {})
        except UsageError as error:  # `check` reports any other mistake, under the right key
            return not isinstance(error, CannotRun)
        return True

    @property
    def language(self) -> str:
        return self.entry.language

    @property
    def python(self) -> str | None:
        """The function that the key `python` names, if this is a Python target."""
        return self.entry.python if isinstance(self.entry, PythonEntry) else None

    def of_kernel(self, kernel: str) -> "UserTarget":
        """Return this target with each matching `per_kernel` table applied, in order."""
        if not self.entry.per_kernel:
            return self
        entry = replace_keys(self.entry, per_kernel={})
        for pattern, fields in self.entry.per_kernel.items():
            if kernel in self._matching(pattern):
                entry = overridden(entry, fields)
        return replace(self, entry=entry)

    def _matching(self, pattern: str) -> tuple[str, ...]:
        """Return the target's kernels that the pattern of a `per_kernel` table matches."""
        with self._at(f'per_kernel."{pattern}"'):
            matched = kernels_matching(pattern)
            if own := tuple(name for name in self.kernels if name in matched):
                return own
            raise UsageError("matches none of the target's kernels")

    @property
    def board(self) -> str | None:
        exclusive = self.entry.exclusive
        if isinstance(exclusive, str):
            return exclusive.lower()
        return "board" if exclusive else None

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that differ from their defaults, and the settings, as JSON values."""
        given = {key: getattr(self.entry, key) for key in keys_of(type(self.entry))}
        given |= self.entry.settings
        changed = {key: value for key, value in given.items() if not _is_default(key, value)}
        settings: dict[str, Any] = json.loads(encode_json(changed))
        return settings

    def supports(self, kernel: Kernel) -> list[str]:
        """Return the conditions under `supports` and `enforces` that apply to this kernel."""
        space = Space(kernel.signature, self.open(kernel).limits(kernel.name))
        entry = self.of_kernel(kernel.name).entry
        texts = (*entry.supports, *entry.enforces)
        return [part for text in texts for part in conditions_in(text, space, self.kernels)]

    def check(self) -> None:
        """Raise UsageError for the first mistake in the target's keys, naming the key."""
        for pattern, fields in self.entry.per_kernel.items():
            self._with_only(pattern, fields).check()
        self._check_settings()
        self._check_extras()
        self._check_views()
        self._check_kind()
        self._check_code()
        is_name = bool(re.fullmatch(r"[\w-]{1,64}", self.board or "board"))
        self._require(is_name, "exclusive", "must be true, or a name of letters, digits, - and _")
        limits = {name: self.open(KERNELS[name]).limits(name) for name in self.kernels}
        listed = [*map(str.lower, self.entry.extras)]
        drawn = (can_draw_any(listed, KERNELS[name].signature, limits[name]) for name in limits)
        self._require(
            not listed or any(drawn),
            "extras",
            f"no case can have {' or '.join(listed)}, which the target's conditions or settings "
            "rule out",
        )

    def _check_kind(self) -> None:
        """Check that the target is of some kind, and sets no key of another kind."""
        if type(self.entry) not in TARGET_KINDS:
            raise UsageError(
                f"targets.{self.name}: needs one of python, sources and command, or the table rtl"
            )
        for key, value in self.entry.settings.items():
            # A default is harmless, and lets targets of several kinds share a preset.
            if key in TARGET_KEYS and not _is_default(key, value):
                languages = dict.fromkeys(k.language for k in TARGET_KINDS if key in keys_of(k))
                with self._at(key):
                    if self.language in languages:
                        raise UsageError("needs sources to build")
                    raise UsageError(
                        f"is for {' and '.join(languages)} targets, and this one is {self.language}"
                    )

    def _check_code(self) -> None:
        """Check the keys that say how the target's code is run."""
        match self.entry:
            case PythonEntry(python=python):
                self._require(":" in (python or ":"), "python", "must be module:function")
            case RtlEntry(rtl=rtl):
                self._require(not self.function, "rtl", "cannot be used with a Python function")
                self._check_max_cycles(rtl.max_cycles)
            case SourcesEntry(command=command, bare_metal=bare_metal):
                self._require(
                    not command or any(PROGRAM in word for word in command),
                    "command",
                    f"would not run what sources builds. Write {PROGRAM} for that, "
                    "or leave out sources",
                )
                self._require(bool(command) or not bare_metal, "bare_metal", "needs a command")
            case CommandEntry(command=command):
                has_program = any(PROGRAM in word for word in command)
                self._require(not has_program, "command", f"has {PROGRAM}, but no sources")

    def _with_only(self, pattern: str, fields: dict[str, Any]) -> "UserTarget":
        """Return a target with only one `per_kernel` table, so that its errors name that table."""
        entry, kernels = self.entry, self._matching(pattern)
        bare: TargetEntry
        if isinstance(entry, RtlEntry):
            bare = RtlEntry(kernels=kernels, rtl=entry.rtl)
        elif isinstance(entry, PythonEntry):
            has_c = entry.settings.get("sources") or entry.settings.get("command")
            if "python" in fields and (self.function or has_c):
                raise UsageError(
                    f"targets.{self.name}: cannot set `python` for {pattern}, because the target "
                    "already has other code"
                )
            bare = PythonEntry(kernels=kernels, python=entry.python or "any:function")
        elif chip := chip_of(entry):
            bare = SourcesEntry(kernels=kernels, sources=("any",), chip=chip, memory=entry.memory)
        else:
            bare = CommandEntry(kernels=kernels, command=("any",))
        own = overridden(replace_keys(bare, limits=entry.limits, preset=entry.preset), fields)
        return replace(self, entry=own, table=f'.per_kernel."{pattern}"')

    def open(self, kernel: Kernel, extras: tuple[str, ...] = ()) -> Target:
        """Return the target for one kernel. Nothing is built or started yet."""
        return self.of_kernel(kernel.name)._open(kernel, extras)

    def _open(self, kernel: Kernel, extras: tuple[str, ...]) -> Target:
        entry = self.entry
        keys = PRESETS.get(entry.preset or "", {}) | entry.settings
        given = {name: _lowered(value) for name, value in keys.items() if name in kernel.settings}
        shared, table = self._shared_limits(kernel, given), f"targets.{self.name}{self.table}"
        arithmetic = {**kernel.default_settings, **shared.settings, **given}
        base = shared.limits + kernel.configure(arithmetic) + Limits(extras=extras)
        limits = limits_of_keys(entry, table, kernel, self.kernels, base)
        if isinstance(entry, PythonEntry):
            if not (function := self.function or entry.python):
                raise UsageError(f"targets.{self.name}: needs the key python for {kernel.name}")
            inner = PythonTarget(self.name, function, kernel, limits, self.root)
            inner.arithmetic, inner.jit = arithmetic, entry.jit
            with self._at("arrays"):
                inner.array_library = library_named(entry.arrays, has_views=bool(entry.views))
            if given.keys() & Packing().settings.keys():
                inner.buffers = Buffers(packing=Packing.of_settings(arithmetic))
                inner.is_given_bytes = True
            method = entry.start_method and entry.start_method.lower()
            is_known = method in (None, guard.SPAWN, guard.FORK)
            self._require(is_known, "start_method", 'must be "spawn" or "fork"')
            timeout = self._timeout(guard.PYTHON_TIMEOUT)
            return guard.Guarded(inner, kernel.signature, timeout, self.board, method)
        assert isinstance(entry, CommandEntry | RtlEntry)  # `check` rejects a target of no kind
        buffers = buffers_of(entry, table, kernel, arithmetic, self.kernels)
        common = (self.name, kernel, limits, buffers, self.root)
        target: Target
        if isinstance(entry, RtlEntry):
            target = RtlTarget(*common, entry.rtl, self._timeout(RTL_TIMEOUT), self.board)
        else:
            # Feedback needs a second process and its files. That would disturb a board, and the
            # files of a command may be on another machine.
            is_local = not (entry.command or self.board)
            feedback = isinstance(entry, SourcesEntry) and entry.feedback and is_local
            timeout = self._timeout(COMMAND_TIMEOUT if entry.command else C_TIMEOUT)
            code = (self.build_settings, entry.command)
            target = Native(*common, *code, timeout, self.board, feedback)
            if chip := chip_of(entry):
                simulate(target, chip, kernel.name)
        target.arithmetic, target.jit = arithmetic, entry.jit
        return target

    def _timeout(self, default: Timeout) -> Timeout:
        return Timeout(self.entry.timeout, default.work) if self.entry.timeout else default

    @cached_property
    def build_settings(self) -> BuildSettings | None:
        """How kfuzz builds the target, or None if it has no C sources."""
        if not isinstance(self.entry, SourcesEntry):
            return None
        return build_settings_of(self.name, self.entry, self.root)

    def _at(self, key: str) -> Any:
        return error_context(f"targets.{self.name}{self.table}.{key}")

    def _require(self, holds: bool, key: str, problem: str) -> None:
        if not holds:
            raise UsageError(f"targets.{self.name}{self.table}.{key}: {problem}")

    def _check_max_cycles(self, given: int | str | None) -> None:
        if not isinstance(given, str):
            return
        with self._at("rtl.max_cycles"):
            for signature in (KERNELS[name].signature for name in self.kernels):
                if unknown_names := parse(given).names - set(signature.names):
                    raise unknown(f"name of {signature.name}", min(unknown_names), signature.names)
                if not isinstance(parse(given).value(signature.completed({})), int | float):
                    raise UsageError("must give a number")

    def _check_settings(self) -> None:
        offered = {n: v for name in self.kernels for n, v in KERNELS[name].settings.items()}
        if clashes := sorted(offered.keys() & set(TARGET_KEYS)):
            raise UsageError(
                f"a kernel's setting cannot be named {clashes[0]}, because a target has that key"
            )
        for key, value in self.entry.settings.items():
            if key in TARGET_KEYS:  # it is of another kind of target, which `_check_kind` reports
                continue
            with self._at(f"preset: {key}" if key in self.entry.from_preset else key):
                if key not in offered:
                    others = [k.name for k in KERNELS.values() if key in k.settings]
                    if others and key in self.entry.from_preset:
                        continue
                    if others:
                        raise UsageError(f"applies only to {', '.join(others)}")
                    if key == "rtl":
                        raise UsageError(f"must be a table, under [targets.{self.name}.rtl]")
                    if key in RtlSettings.__struct_fields__:
                        raise UsageError(f"belongs under [targets.{self.name}.rtl]")
                    if key in Config.__struct_fields__:
                        raise UsageError("belongs at the top of the file, above every table")
                    raise unknown("key", key, [*TARGET_KEYS, *offered])
                if not any(v == _lowered(value) and type(v) is type(value) for v in offered[key]):
                    choices = spelled(offered[key]).lower()
                    raise UsageError(f"is {repr(value)[:80]}, but must be one of {choices}")

    def _check_extras(self) -> None:
        offered = {extra for name in self.kernels for extra in KERNELS[name].signature.extras}
        if unknown_names := set(map(str.lower, self.entry.extras)) - offered:
            self._require(bool(offered), "extras", f"{', '.join(self.kernels)} has none")
            with self._at("extras"):
                raise unknown("extra", min(unknown_names), offered)

    def _check_views(self) -> None:
        offered = {view for name in self.kernels for view in offered_views(KERNELS[name])}
        if unknown_names := set(map(canonical_view, views_of(self.entry))) - offered:
            self._require(bool(offered), "views", f"{', '.join(self.kernels)} has none")
            with self._at("views"):
                raise unknown("view", min(unknown_names), offered)

    def _shared_limits(self, kernel: Kernel, given: Settings) -> SharedLimits:
        if not self.entry.limits:
            # Only `enforces` says what the target must refuse, and not the default limits.
            if chip := chip_of(self.entry):
                with suppress(CannotRun):  # a driver may build any operator from the instructions
                    limits, settings = self.limits_of(chip, kernel, given)
                    rules = tuple(replace(rule, enforced=False) for rule in limits.rules)
                    return SharedLimits(replace(limits, rules=rules), settings)
            return SharedLimits(kernel.limits.borrowed(enforced=False), {})
        with self._at("limits"):
            return self.limits_of(self.entry.limits, kernel, given)


def _is_default(key: str, value: Any) -> bool:
    return key in _DEFAULTS and _DEFAULTS[key] == (tuple(value) if type(value) is list else value)


def _lowered(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value
