"""Finds what a test or a script has changed in the user's modules, so that a child can repeat it.

A value that a module's own functions assign is that module's state, such as a device that was
opened on first use. It belongs to this process, and is not repeated.
"""

import ast
import importlib
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from kfuzz.targets.sources import user_modules

_SCALARS = (type(None), bool, int, float, str, bytes)
_MISSING = object()
_GLOBALS = ""  # used in place of a global's name to mean the module itself

# By module and by the name of a global, what that dict, class or object held before any test ran.
_originals: dict[str, dict[str, dict[Any, Any]]] = {}


class Patch(NamedTuple):
    module: str
    holder: str
    key: Any
    value: Any

    def apply(self) -> None:
        holder: Any = importlib.import_module(self.module)
        if self.holder != _GLOBALS:
            holder = getattr(holder, self.holder)
        if type(holder) is dict:
            holder[self.key] = self.value
        else:
            setattr(holder, self.key, self.value)

    @property
    def name(self) -> str:
        return f"{self.module}.{self.holder or self.key}"


def remember_globals() -> None:
    """Note what the user's modules hold now, to compare with later."""
    files = user_modules()
    for module in files:
        _originals[module] = {name: dict(items) for name, items in _holders(module, files).items()}


def changes(files: Mapping[str, str], root: Path) -> tuple[list[Patch], list[Patch]]:
    """Return the changes to repeat in a child, and those that are a module's own state."""
    found: list[tuple[Patch, tuple[int, Any], bool]] = []
    for module, file in files.items():
        if module not in _originals and not Path(file).is_relative_to(root):
            continue
        originals = _originals.get(module) or _literals(file)
        for holder, items in _holders(module, files).items():
            if holder not in originals:
                continue
            owner = vars(sys.modules[module]).get(holder, items)
            is_dict = holder != _GLOBALS and owner is items
            for key, value in list(items.items()):
                old = originals[holder].get(key, _MISSING)
                if (old is _MISSING and not is_dict) or _are_same(old, value):
                    continue
                sources = [file, files.get(_home_of(owner), file)]
                is_state = any({holder, key} & _state_names(source) for source in sources)
                found.append((Patch(module, holder, key, value), (id(owner), key), is_state))
    # Several modules may have imported one object, and only one of them has the code that sets it.
    state = {place for _, place, is_state in found if is_state}
    patches = [patch for patch, place, _ in found if place not in state]
    return patches, [patch for patch, _, is_state in found if is_state]


def _holders(module: str, files: Mapping[str, str]) -> dict[str, Mapping[Any, Any]]:
    """Return a module's globals, and the contents of its dicts and the user's own objects."""
    names = vars(sys.modules[module])
    holders: dict[str, Mapping[Any, Any]] = {_GLOBALS: names}
    for name, value in list(names.items()):
        if name.startswith(("__", "@")):  # added by Python and by pytest
            continue
        if type(value) is dict:
            holders[name] = value
        elif type(value) is SimpleNamespace or _home_of(value) in files:
            holders[name] = getattr(value, "__dict__", {})
    return holders


def _home_of(value: object) -> str:
    """Return the name of the module that defines a class, or an object's class."""
    return (value if issubclass(type(value), type) else type(value)).__module__


def _are_same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _SCALARS and old == new)


@cache
def _parse_file(file: str) -> ast.Module:
    try:
        return ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):  # it was edited after it was imported
        return ast.Module([], [])


@cache
def _literals(file: str) -> dict[str, dict[Any, Any]]:
    """Return the constants that a module sets once, as the baseline if none was recorded."""
    statements = [stmt for stmt in _parse_file(file).body if not isinstance(stmt, ast.FunctionDef)]
    names = (node for stmt in statements for node in ast.walk(stmt) if isinstance(node, ast.Name))
    stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    constants = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(value)
            ) if stores[name] == 1:
                constants[name] = value
    return {_GLOBALS: constants}


@cache
def _state_names(file: str) -> set[str]:
    """Return the globals and attributes that a module's functions assign, other than in tests."""
    functions = (node for node in ast.walk(_parse_file(file)) if isinstance(node, ast.FunctionDef))
    return {
        name
        for function in functions
        if not function.name.startswith(("test", "setup", "__init__"))
        and not any("fixture" in ast.unparse(decorator) for decorator in function.decorator_list)
        for name in _assigned_by(function)
    }


def _assigned_by(function: ast.FunctionDef) -> Iterator[str]:
    """Yield what a function assigns, unless it only stores its argument there, as a setter does."""
    nodes = list(ast.walk(function))
    arguments = {node.arg for node in nodes if isinstance(node, ast.arg)}
    global_names = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    setters = [
        node.targets[0]
        for node in nodes
        if isinstance(node, ast.Assign) and getattr(node.value, "id", None) in arguments
    ]
    for node in (node for node in nodes if node not in setters):
        match node:
            case ast.Name(name, ast.Store()) if name in global_names:
                yield name
            case (
                ast.Attribute(_, name, ast.Store())
                | ast.Subscript(ast.Name(name), _, ast.Store())
                | ast.Attribute(ast.Name(name), "update" | "setdefault")
            ):
                yield name
