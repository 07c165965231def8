"""Imports the user's plugins and Python targets, by name or by path."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from kfuzz.core.errors import UsageError, unknown

PLUGINS: list[str] = []  # the modules that the project's configuration has imported


def _import(name: str, root: Path) -> ModuleType:
    if not name.endswith(".py"):
        sys.path.insert(0, str(root))
        return importlib.import_module(name)
    path = (root / name).resolve(strict=True)
    sys.path.insert(0, str(path.parent))  # for its neighbours
    # By path, since its stem may be the name of another module.
    spec = importlib.util.spec_from_file_location(f"kfuzz_target_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def imported(name: str, root: Path, what: str) -> ModuleType:
    """Import a plugin, given as `module` or `path/to/file.py`. It is looked for first in `root`."""
    module = _checked_import(name, root, what)
    if module.__name__ not in PLUGINS:
        PLUGINS.append(module.__name__)
    return module


def _checked_import(name: str, root: Path, what: str) -> ModuleType:
    try:
        return _import(name, root)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = any(part in frames[-1].filename for part in ("<", "importlib", "pathlib"))
        place = "" if ours else f" ({frames[-1].filename}, line {frames[-1].lineno})"
        raise UsageError(f"cannot import {what}: {type(error).__name__}: {error}{place}") from None


def load_function(name: str, root: Path) -> tuple[ModuleType, Callable[..., Any]]:
    module_name, _, attribute = name.rpartition(":")
    module = _checked_import(module_name, root, f"the target {name!r}")
    try:
        function = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise unknown(f"function of {module_name}", attribute, public) from None
    if not callable(function):
        raise UsageError(f"the target {name!r} is not a function")
    return module, function
