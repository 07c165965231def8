"""Sends a worker, with the user's function in it, to a child in a fresh interpreter.

The child imports the user's modules again, and any object that has a global name in one of them is
pickled by that name. So thread pools, ctypes libraries and device handles are recreated there, not
copied.
"""

import importlib
import importlib.util
import io
import os
import pickle
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from kfuzz.core.errors import UsageError
from kfuzz.targets.child import Worker
from kfuzz.targets.importing import PLUGINS
from kfuzz.targets.patches import Patch
from kfuzz.targets.sources import user_modules

_loading: list["Parcel"] = []  # the parcel that this process is loading, if any
# Types that are never pickled by their global name.
_SHARED = (type(None), bool, int, float, str, bytes, tuple, type, ModuleType)


class NotPicklable(Exception):
    """The worker holds something that cannot be sent. The message says what."""


class Parcel(NamedTuple):
    """Everything that a child needs to make the worker."""

    folder: str
    path: list[str]
    files: dict[str, str]  # of the user's modules, many of which cannot be found by name
    hidden: list[str]  # modules that a None in sys.modules keeps from being imported
    setup: tuple[str, ...]  # modules to import first
    patches: bytes
    worker: bytes

    def load(self) -> Worker:
        os.chdir(self.folder)
        sys.path[:] = self.path
        sys.modules.update(dict.fromkeys(self.hidden))  # type: ignore[arg-type]
        sys.meta_path.insert(0, self)
        # A test module is imported only for its functions, and its tests need the whole project.
        vars(sys.modules["kfuzz"])["fuzz_test"] = lambda *_, **__: lambda: None
        _loading.append(self)
        try:
            for name in self.setup:
                importlib.import_module(name)
            for patch in pickle.loads(self.patches):
                patch.apply()
            worker: Worker = pickle.loads(self.worker)
        except BaseException as error:  # pytest's outcomes too
            raise UsageError(
                f"the target cannot be loaded in a fresh interpreter: {error!r}. To run it in a "
                'fork of this process, give it the key start_method = "fork". If this process '
                "holds a device that only one can hold, see the key exclusive"
            ) from None
        _loading.clear()
        return worker

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        """Find a module for `sys.meta_path`. A package may exist only as a name made by pytest."""
        if name in self.files:
            return importlib.util.spec_from_file_location(name, self.files[name])
        if any(module.startswith(f"{name}.") for module in self.files):
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


def pack(worker: Worker, root: Path | None, patches: Sequence[Patch]) -> Parcel:
    """Pickle a worker, or raise NotPicklable. `root` is None if it runs no code of the user's."""
    if _loading:  # every child would import the module again, and start another child
        raise NotPicklable("it is called while its module is being imported")
    files = {} if root is None else user_modules()
    names = {
        id(value): (module, name)
        for module in reversed(files)  # so that the module that defines a value wins
        for name, value in list(vars(sys.modules[module]).items())
        if not (issubclass(type(value), _SHARED) or name.startswith(("__", "@")))
    }
    for patch in patches:
        if names.get(id(patch.value)) == (patch.module, patch.key):
            del names[id(patch.value)]
    setup = () if root is None else (*PLUGINS, *_test_modules(files, root))
    pickles = _dumps(patches, files, names), _dumps(worker, files, names)
    hidden = [name for name, module in list(sys.modules.items()) if module is None]
    return Parcel(str(Path.cwd()), list(sys.path), files, hidden, setup, *pickles)


def _test_modules(files: dict[str, str], root: Path) -> list[str]:
    """Return the running test's module and those of conftest.py, which may set a library up."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0]
    found = [name for name, file in files.items() if file.endswith("/conftest.py")]
    found += [name for name, file in files.items() if file.endswith(f"/{test}")]
    return [name for name in found if Path(files[name]).is_relative_to(root)]


def _dumps(value: object, files: dict[str, str], names: dict[int, tuple[str, str]]) -> bytes:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if id(item) in names:
                return _global, names[id(item)]
            if type(item) is FunctionType and (module := item.__globals__.get("__name__")) in files:
                # cloudpickle would give a lambda or a closure copies of its module's globals.
                bare = FunctionType(item.__code__, {}, None, item.__defaults__, item.__closure__)
                bare.__module__ = "__main__"  # which it pickles by value
                helpers = {n: v for n, v in item.__globals__.items() if n.startswith("@")}
                return _in_module, (bare, module, helpers, item.__kwdefaults__, vars(item))
            return super().reducer_override(item)

    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:  # an object may raise anything as it is pickled
        raise NotPicklable(str(error)) from None
    return file.getvalue()


def _global(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _in_module(
    bare: FunctionType, module: str, helpers: dict[str, Any], keywords: Any, attributes: Any
) -> FunctionType:
    """Remake a function in its module. pytest's rewritten assertions need the `helpers`."""
    names = vars(importlib.import_module(module))
    names.update(helpers)
    function = FunctionType(bare.__code__, names, None, bare.__defaults__, bare.__closure__)
    function.__kwdefaults__, function.__dict__ = keywords, attributes
    return function
