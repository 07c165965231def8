"""Runs a Python target or a framework in a fresh interpreter, which starts its own threads.

`multiprocessing`'s spawn would not do: it runs the program's main module again, and it finds
modules by name alone, which fails for plugins given by path and for pytest's importlib mode.
"""

import copy
import importlib
import importlib.util
import io
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from multiprocessing.connection import Connection
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from kfuzz.core.errors import Refusal, UsageError
from kfuzz.targets import child
from kfuzz.targets.frameworks.base import Framework
from kfuzz.targets.python import PLUGINS, Operator, PythonTarget, imported
from kfuzz.targets.sources import file_of, is_own, modules_of
from kfuzz.targets.supervised import ProcessGroup

STATE_DEPTH = 3  # how far into containers and objects a module's state is compared
_PROGRAM = "import sys; sys.path[:] = sys.argv[5:]; from kfuzz.targets.fresh import main; main()"


class Unfaithful(UsageError):
    """A fresh interpreter would not run the same function. The message says why."""


class Question(NamedTuple):
    """A call of a method of the parent's `Operator`."""

    method: str
    args: tuple[Any, ...]

    def put_to(self, operator: Operator | Framework) -> tuple[Any, Exception | None]:
        try:
            return getattr(operator, self.method)(*self.args), None
        except (Refusal, UsageError) as error:
            return None, error


class _ParentsOperator:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def ask(*args: Any) -> Any:
            self.pipe.send(Question(method, args))
            answer, error = self.pipe.recv()
            if error:
                raise error
            return answer

        return ask


class _Recipe(NamedTuple):
    plugins: list[tuple[str, Path]]
    modules: dict[str, Path]  # to import, in order
    target: bytes  # pickled apart, since it can be read only after those imports
    state: dict[str, dict[str, Any]]  # of each of the project's modules


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Whatever has a name goes by it. `@jax.jit` would send the function that it hides."""
        if callable(value) and not isinstance(value, type | FunctionType):
            with suppress(KeyError, AttributeError):
                name = value.__qualname__
                if reduce(getattr, name.split("."), sys.modules[value.__module__]) is value:
                    return name
        return NotImplemented


def recipe(target: PythonTarget) -> bytes:
    """What a fresh interpreter needs to make the target again. Raises Unfaithful."""
    bare = copy.copy(target)
    del bare.operator, bare._limits
    bare.arithmetic = {}
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(bare)
    except Exception:  # an object may raise anything as it is pickled
        raise Unfaithful("the function cannot be pickled") from None
    files = {name: file for name, module in list(sys.modules.items()) if (file := file_of(module))}
    own = [name for name, file in files.items() if is_own(name, file, target.root)]
    homes = []
    if callable(target.function):
        homes = [each.__name__ for each in modules_of(target.function)]
    if "__main__" in homes:
        raise Unfaithful("the function is in the main program")
    homes = [name for name in homes if name in files]
    # A conftest.py is where tests set a library up, as with JAX's 64-bit mode.
    needed = [name for name in own if files[name].name == "conftest.py"] + homes
    state = {name: _state(name, own + homes) for name in own + homes if name != "__main__"}
    modules = {name: files[name] for name in needed}
    return pickle.dumps(_Recipe(PLUGINS, modules, pickled.getvalue(), state))


def framework_recipe(target: Framework) -> bytes:
    """It needs none of the user's modules, since the parent writes the lines of each case."""
    return pickle.dumps(_Recipe([], {}, pickle.dumps(type(target)({})), {}))


def _state(module: str, own: list[str]) -> dict[str, Any]:
    def described(value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind is FunctionType:
            return value.__code__.co_qualname, value.__code__.co_firstlineno
        if depth and kind in (list, tuple):
            return [described(each, depth - 1) for each in value]
        if depth and kind is dict:
            # Python adds names such as __warningregistry__, and pytest such as @py_builtins.
            items = ((k, v) for k, v in value.items() if not str(k).startswith(("__", "@")))
            return {str(described(k, 0)): described(v, depth - 1) for k, v in items}
        home = value.__module__ if kind is type else kind.__module__
        if depth and (home in own or kind is SimpleNamespace):
            return described(dict(getattr(value, "__dict__", {})), depth)
        return kind.__qualname__

    state: dict[str, Any] = described(vars(sys.modules[module]), STATE_DEPTH + 1)
    # A package has an attribute for each of its modules that anything has imported.
    return {name: value for name, value in state.items() if value != "module"}


def _import_file(name: str, file: Path) -> None:
    with suppress(ImportError, ValueError):
        found = importlib.util.find_spec(name)
        if found and found.origin and Path(found.origin).resolve() == file:
            importlib.import_module(name)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _load(pipe: Connection) -> PythonTarget | Framework:
    given: _Recipe = pickle.loads(pipe.recv())
    try:
        for name, root in given.plugins:
            imported(name, root, repr(name))
        for name, file in given.modules.items():
            _import_file(name, file)
        target: PythonTarget | Framework = pickle.loads(given.target)
    except BaseException as error:  # pytest's outcomes too
        raise Unfaithful(f"importing it there failed with {error!r}") from None
    # Testing the function without what a test has patched in would give a false verdict.
    for module in sorted(given.state.keys() & sys.modules.keys()):
        ours = _state(module, list(given.state))
        for name, value in given.state[module].items():
            if ours.get(name) != value:
                raise Unfaithful(f"{name} in {module} would have another value there")
    target.operator = _ParentsOperator(pipe)  # type: ignore[assignment]
    return target


def main() -> None:
    pipe, output, stack, identify = map(int, sys.argv[1:5])
    del sys.argv[1:]
    os.set_inheritable(pipe, False)  # or a program that the kernel starts would hide its crash
    ends = child.Ends(Connection(pipe), output, stack)
    child.serve(lambda: _load(ends.pipe), ends, bool(identify))


class Interpreter:
    """A `child.Process` that waits for a recipe."""

    def __init__(self, ends: child.Ends, group: ProcessGroup, identify: bool) -> None:
        files = (ends.pipe.fileno(), ends.output, ends.stack)
        words = map(str, (*files, int(identify), *sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *words],
            stdin=subprocess.DEVNULL,
            stdout=ends.output,
            stderr=ends.output,
            pass_fds=files,
            process_group=group.id,
        )
        self.pid = self._process.pid

    @property
    def exitcode(self) -> int | None:
        return self._process.poll()

    def join(self, timeout: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Nothing is held once the process has been joined."""
