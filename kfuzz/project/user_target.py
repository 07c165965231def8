"""A target that the user has declared, checked against its kernels and ready to open."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_keys

from kfuzz.core.buffers import Buffers
from kfuzz.core.choices import spelled
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import encode_json, error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.packing import Packing
from kfuzz.core.presets import PRESETS
from kfuzz.core.target import Target
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS
from kfuzz.project.c_keys import buffers_of, build_settings_of
from kfuzz.project.config import TARGET_KEYS, Config, TargetEntry, overridden
from kfuzz.project.patterns import kernels_matching
from kfuzz.project.promises import promise
from kfuzz.project.views import limits_of_views, offered_views, spelled_view
from kfuzz.space.conditions import parse
from kfuzz.space.extras import can_draw_any, extras_asked_by
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition, words_of
from kfuzz.targets import guard
from kfuzz.targets.array_libraries import library_named
from kfuzz.targets.native.build import BuildSettings
from kfuzz.targets.native.target import PROGRAM, Native
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.rtl.settings import RtlSettings
from kfuzz.targets.rtl.target import RTL_TIMEOUT, RtlTarget
from kfuzz.targets.supervised import Timeout

TIMEOUTS = {"C": Timeout(1.0, work=2**20), "Python": guard.PYTHON_TIMEOUT, "RTL": RTL_TIMEOUT}
COMMAND_TIMEOUT = Timeout(5.0, work=2**17)  # room for an emulator, or a slow line

_BUILD_KEYS = TARGET_KEYS[TARGET_KEYS.index("include") :]
_C_KEYS = ("sources", "command", "layout", "weights", "align", "overread", *_BUILD_KEYS)
_NOT_RTL_KEYS = ("python", "views", *(key for key in _C_KEYS if key not in ("layout", "weights")))


@dataclass(frozen=True)
class UserTarget:
    name: str
    entry: TargetEntry
    root: Path
    limits_of: Callable[[str, Kernel], Limits]  # a built-in target's
    function: Callable[..., Any] | None = None
    table: str = ""  # the `per_kernel` table whose keys are being checked

    @cached_property
    def kernels(self) -> tuple[str, ...]:
        with self._at("kernels"):
            names = [name for text in self.entry.kernels for name in kernels_matching(text)]
            if not names:
                raise UsageError("is empty")
        return tuple(dict.fromkeys(names))

    @property
    def language(self) -> str:
        if self.entry.rtl:
            return "RTL"
        tables = self.entry.per_kernel.values()
        is_python = self.function or self.entry.python or any("python" in each for each in tables)
        return "Python" if is_python else "C"

    def of_kernel(self, kernel: str) -> "UserTarget":
        """With the keys of each `per_kernel` table that the kernel matches, the last on top."""
        if not self.entry.per_kernel:
            return self
        entry = replace_keys(self.entry, per_kernel={})
        for pattern, fields in self.entry.per_kernel.items():
            if kernel in self._matching(pattern):
                entry = overridden(entry, fields)
        return replace(self, entry=entry)

    def _matching(self, pattern: str) -> tuple[str, ...]:
        """Which of its kernels the pattern of a `per_kernel` table stands for."""
        with self._at(f'per_kernel."{pattern}"'):
            matched = kernels_matching(pattern)
            if own := tuple(name for name in self.kernels if name in matched):
                return own
            raise UsageError("is none of the target's kernels")

    @property
    def board(self) -> str | None:
        exclusive = self.entry.exclusive
        if isinstance(exclusive, str):
            return exclusive.lower()
        return "board" if exclusive else None

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that the user gave, as JSON holds them."""
        given, blank = (
            json.loads(encode_json(each)) for each in (self.entry, TargetEntry(kernels=()))
        )
        settings: dict[str, Any] = given.pop("settings")
        del given["shared"]
        return {key: value for key, value in given.items() if value != blank[key]} | settings

    def supports(self, kernel: Kernel) -> list[str]:
        """The conditions by which the user has left out a part of this kernel."""
        space = Space(kernel.signature, self.open(kernel).limits(kernel.name))
        entry = self.of_kernel(kernel.name).entry
        texts = (*entry.supports, *entry.enforces)
        return [each for text in texts for each in self._standard(text, space)]

    def check(self) -> None:
        for pattern, fields in self.entry.per_kernel.items():
            self._with_only(pattern, fields).check()
        entry, blank = self.entry, TargetEntry(kernels=())
        self._check_settings()
        self._check_extras()
        self._check_views()
        if self.language == "Python":
            stray, why = _C_KEYS, "is for C targets, and this one is Python"
        elif entry.rtl:
            stray, why = _NOT_RTL_KEYS, "is not for a target with the table rtl"
            self._require(not self.function, "rtl", "cannot go with a Python function")
            self._check_max_cycles(entry.rtl.max_cycles)
        elif entry.sources or entry.command:
            stray, why = () if entry.sources else _BUILD_KEYS, "needs sources to build"
        else:
            raise UsageError(
                f"targets.{self.name}: needs one of python, sources and command, or the table rtl"
            )
        for key in stray:
            self._require(getattr(entry, key) == getattr(blank, key), key, why)
        for key in () if self.language == "Python" else ("arrays", "start_method"):
            why = f"is for Python targets, and this one is {self.language}"
            self._require(getattr(entry, key) == getattr(blank, key), key, why)
        named = any(PROGRAM in word for word in entry.command)
        self._require(":" in (entry.python or ":"), "python", "must be module:function")
        self._require(bool(entry.sources) or not named, "command", f"has {PROGRAM}, but no sources")
        self._require(
            named or not (entry.sources and entry.command),
            "command",
            f"would not run what sources builds. Write {PROGRAM} for that, or leave out sources",
        )
        self._require(bool(entry.command) or not entry.bare_metal, "bare_metal", "needs a command")
        plain = bool(re.fullmatch(r"[\w-]{1,64}", self.board or "board"))
        self._require(plain, "exclusive", "must be true, or a name of letters, digits, - and _")
        limits = {name: self.open(KERNELS[name]).limits(name) for name in self.kernels}
        listed = [*map(str.lower, entry.extras)]
        drawn = (can_draw_any(listed, KERNELS[name].signature, limits[name]) for name in limits)
        self._require(
            not listed or any(drawn),
            "extras",
            f"no case can have {' or '.join(listed)}, which the target's conditions or settings "
            "rule out",
        )

    def _with_only(self, pattern: str, fields: dict[str, Any]) -> "UserTarget":
        """The target as one `per_kernel` table alone declares it, to find that table's mistakes."""
        entry = self.entry
        python = entry.python or ("any:function" if self.language == "Python" else None)
        code = TargetEntry(kernels=self._matching(pattern), python=python, rtl=entry.rtl)
        if self.language == "C":
            code = replace_keys(code, command=("any",))
        elif "python" in fields and (self.function or entry.sources or entry.command):
            raise UsageError(f"targets.{self.name}: has other code than `python` for {pattern}")
        own = overridden(replace_keys(code, limits=entry.limits, preset=entry.preset), fields)
        return replace(self, entry=own, table=f'.per_kernel."{pattern}"')

    def open(self, kernel: Kernel, extras: tuple[str, ...] = ()) -> Target:
        return self.of_kernel(kernel.name)._open(kernel, extras, self.language)

    def _open(self, kernel: Kernel, extras: tuple[str, ...], language: str) -> Target:
        entry = self.entry
        if language == "Python" and not (self.function or entry.python):
            raise UsageError(f"targets.{self.name}: needs the key python for {kernel.name}")
        keys = PRESETS.get(entry.preset or "", {}) | entry.settings
        given = {name: _folded(value) for name, value in keys.items() if name in kernel.settings}
        arithmetic = kernel.default_settings | given
        limits = self._limits(kernel, kernel.configure(arithmetic) + Limits(extras=extras))
        timeout = COMMAND_TIMEOUT if entry.command else TIMEOUTS[self.language]
        timeout = Timeout(entry.timeout, timeout.work) if entry.timeout else timeout
        if function := self.function or entry.python:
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
            return guard.Guarded(inner, kernel.signature, timeout, self.board, method)
        table = f"targets.{self.name}{self.table}"
        buffers = buffers_of(entry, table, kernel, arithmetic, self.kernels)
        common = (self.name, kernel, limits, buffers, self.root)
        target: Target
        if entry.rtl:
            target = RtlTarget(*common, entry.rtl, timeout, self.board)
        else:
            # A second process would disturb a board, and another machine's files are out of reach.
            feedback = entry.feedback and not (entry.command or self.board)
            code = (self.build_settings, entry.command)
            target = Native(*common, *code, timeout, self.board, feedback)
        target.arithmetic, target.jit = arithmetic, entry.jit
        return target

    @cached_property
    def build_settings(self) -> BuildSettings | None:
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
                if strange := parse(given).names - set(signature.names):
                    raise unknown(f"name of {signature.name}", min(strange), signature.names)
                if not isinstance(parse(given).value(signature.completed({})), int | float):
                    raise UsageError("must give a number")

    def _check_settings(self) -> None:
        offered = {n: v for name in self.kernels for n, v in KERNELS[name].settings.items()}
        if clashes := sorted(offered.keys() & set(TARGET_KEYS)):
            raise UsageError(
                f"a kernel's setting cannot be named {clashes[0]}, as a target's key is"
            )
        for key, value in self.entry.settings.items():
            with self._at(f"preset: {key}" if key in self.entry.shared else key):
                if key not in offered:
                    others = [k.name for k in KERNELS.values() if key in k.settings]
                    if others and key in self.entry.shared:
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
                if not any(v == _folded(value) and type(v) is type(value) for v in offered[key]):
                    choices = spelled(offered[key]).lower()
                    raise UsageError(f"is {repr(value)[:80]}, but must be one of {choices}")

    def _check_extras(self) -> None:
        offered = {extra for name in self.kernels for extra in KERNELS[name].signature.extras}
        if unknown_names := set(map(str.lower, self.entry.extras)) - offered:
            self._require(bool(offered), "extras", f"{', '.join(self.kernels)} has none")
            with self._at("extras"):
                raise unknown("extra", min(unknown_names), offered)

    def _extras(
        self, kernel: Kernel, rules: Sequence[Rule], asked: Sequence[str]
    ) -> tuple[str, ...]:
        """Those that it lists, those that they need, and those that its conditions ask for."""
        conditions = [parse(rule.condition) for rule in rules]
        listed = [*map(str.lower, self.entry.extras), *asked]
        space = Space(kernel.signature, Limits())
        return extras_asked_by(conditions, space, listed)

    def _limits(self, kernel: Kernel, more: Limits) -> Limits:
        limits = self._base(kernel) + more
        limits += limits_of_views(kernel, self.entry.views, has_output=self.language == "C")
        space = Space(kernel.signature, limits)
        rules = []
        for key, enforced in (("supports", False), ("enforces", True)):
            for text in getattr(self.entry, key):
                with self._at(key):
                    for each in self._standard(text, space):
                        rules.append(promise(kernel, each) if enforced else Rule(each, each, False))
        if (self.entry.weights or "").upper() == "1HWO":
            rules += _one_input_channel(kernel.signature)
        tiles = {}
        for fact, sizes in self.entry.tiles.items():
            with self._at(f"tiles.{fact}"):
                if self._standard(f"{fact} > 0", space):
                    tiles[fact] = (sizes,) if isinstance(sizes, int) else sizes
        extras = self._extras(kernel, rules, more.extras)
        return limits + Limits(tuple(rules), tiles=tiles, extras=extras)

    def _check_views(self) -> None:
        offered = {view for name in self.kernels for view in offered_views(KERNELS[name])}
        if unknown_names := set(map(spelled_view, self.entry.views)) - offered:
            self._require(bool(offered), "views", f"{', '.join(self.kernels)} has none")
            with self._at("views"):
                raise unknown("view", min(unknown_names), offered)

    def _base(self, kernel: Kernel) -> Limits:
        if not self.entry.limits:
            # The user has said what the target refuses, and has not promised a chip's refusals.
            return kernel.limits.borrowed(enforced=False)
        with self._at("limits"):
            return self.limits_of(self.entry.limits, kernel).borrowed()

    def _standard(self, text: str, space: Space) -> list[str]:
        """Nothing, for a condition that is meant for another of the target's kernels."""
        if any(
            rule.name == text for name in self.kernels for rule in KERNELS[name].signature.rules
        ):
            return [rule.condition for rule in space.signature.rules if rule.name == text]
        words = words_of(KERNELS[name].signature for name in self.kernels)
        try:
            return [read_condition(text, space, words).text]
        except UsageError as error:
            for other in map(KERNELS.__getitem__, self.kernels):
                with suppress(UsageError):
                    standard = read_condition(text, Space(other.signature, other.limits), words)
                    if not space.can_evaluate(standard):
                        return []
            raise UsageError(f"{error} (for {space.signature.name})") from None


def _one_input_channel(signature: Signature) -> Iterator[Rule]:
    """The weight layout 1HWO has no axis for a filter's input channels."""
    for spec in signature.inputs.values():
        if signature.has_images and spec.is_image and "I" in spec.order:
            length = spec.axes_at(signature.defaults)[spec.order.index("I")]
            if length.names:
                yield Rule("1HWO", f"{length} == 1", enforced=False)


def _folded(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value
