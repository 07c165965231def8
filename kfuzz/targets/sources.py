"""Finds the user's own code behind a Python target, and makes a digest of it."""

import ast
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"


class _Source(NamedTuple):
    file: Path
    package: str  # where its relative imports start


def file_of(module: object) -> Path | None:
    # Not getattr, which makes a lazy module import itself.
    file = inspect.getattr_static(module, "__file__", None)
    return Path(file).resolve() if isinstance(file, str) else None


def is_own(name: str, file: Path, root: Path) -> bool:
    """Whether a module belongs to the project, and not to a virtual environment under `root`."""
    if name.partition(".")[0] == "kfuzz" or not file.is_relative_to(root.resolve()):
        return False
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return not installed and name.partition(".")[0] not in sys.stdlib_module_names


def user_modules() -> dict[str, str]:
    """Return the source file of each imported module that is neither installed nor standard."""
    files = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("kfuzz", "__main__") or type(module) is not ModuleType:
            continue
        file = vars(module).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and vars(module)["__name__"] == name:
            is_installed = "/site-packages/" in file or "/dist-packages/" in file
            if not (is_installed or file.startswith(_STANDARD_LIBRARY)):
                files[name] = file
    return files


def modules_of(function: Callable[..., Any]) -> list[ModuleType]:
    """Return the modules that define a function and any function that it wraps."""
    while isinstance(function, partial):
        function = function.func
    names = [getattr(layer, "__module__", "") for layer in (function, inspect.unwrap(function))]
    return [sys.modules[name] for name in dict.fromkeys(names) if name in sys.modules]


def identity_of(
    function: Callable[..., Any], root: Path, named_in: ModuleType | None = None
) -> dict[str, str]:
    """Return digests of a target's code. `named_in` is the module that it was imported from."""
    modules = [*([named_in] if named_in else []), *modules_of(function)]
    identity = {"code": code_digest(modules, root)} if modules else {}
    if definition := definition_of(function):
        identity["function"] = definition
    return identity


def code_digest(modules: Sequence[ModuleType], root: Path) -> str:
    """Return a digest of these modules, and of all that they import from under `root`."""
    digests = _file_digests(modules, root).values()
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def files_behind(function: Callable[..., Any], root: Path) -> set[Path]:
    """Return the files that define a function, and all that they import from under `root`."""
    return set(_file_digests(modules_of(function), root))


def _file_digests(modules: Sequence[ModuleType], root: Path) -> dict[Path, bytes]:
    """Return a digest of each module's file, and of each file under `root` that they import.

    It follows the import statements. `sys.modules` would not do, as it also holds whichever other
    tests pytest happened to collect.
    """
    waiting = [
        _Source(file, module.__package__ or "") for module in modules if (file := file_of(module))
    ]
    digests: dict[Path, bytes] = {}
    while waiting:
        file, package = waiting.pop()
        if file in digests or not file.is_file():
            continue
        data = file.read_bytes()
        digests[file] = hashlib.sha256(data).digest()
        for name in _imported_names(data, package) if file.suffix == ".py" else ():
            waiting += [source for source in _sources(name) if is_own(name, source.file, root)]
    return digests


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it fails when it is imported, if it ever is
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _sources(name: str) -> Iterator[_Source]:
    """Yield the sources of `a`, `a.b` and `a.b.c`, where they are modules, without importing."""
    parts = name.split(".")
    folders = sys.path
    for count, part in enumerate(parts, 1):
        module = sys.modules.get(".".join(parts[:count]))
        if module:
            file, inside = file_of(module), inspect.getattr_static(module, "__path__", None)
        elif spec := PathFinder.find_spec(part, folders):
            file = Path(spec.origin).resolve() if spec.origin else None
            inside = spec.submodule_search_locations
        else:
            return
        if file:
            yield _Source(file, ".".join(parts[: count if inside else count - 1]))
        if not inside:
            return
        folders = list(inside)


def definition_of(function: object) -> str | None:
    """Return a key for a function's definition that does not depend on how it was imported.

    Return None for any callable but a plain top-level function.
    """
    if not inspect.isfunction(function):
        return None
    module = sys.modules.get(function.__module__)
    file = Path(function.__code__.co_filename)
    # Only a top-level function is uniquely identified by its file and name.
    is_at_top = getattr(module, function.__qualname__, None) is function
    if function.__closure__ or not is_at_top or not file.is_file():
        return None
    return (
        f"{file.name}:{function.__qualname__} {hashlib.sha256(file.read_bytes()).hexdigest()[:8]}"
    )
