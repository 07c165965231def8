"""A Python function as a target, called as `function(**inputs, **params)`."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import compare
from kfuzz.core.target import Target, Trace
from kfuzz.operators.kernel import Kernel, expectation
from kfuzz.space.reading import facts_of
from kfuzz.targets import poison
from kfuzz.targets.arrays import Arrays, poison_empty_arrays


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
    """`module` or `path/to/file.py`, looked for first in `root`."""
    try:
        return _import(name, root)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = any(part in frames[-1].filename for part in ("<", "importlib", "pathlib"))
        place = "" if ours else f" ({frames[-1].filename}, line {frames[-1].lineno})"
        raise UsageError(f"cannot import {what}: {type(error).__name__}: {error}{place}") from None


def _load(name: str, root: Path) -> Callable[..., Any]:
    module_name, _, attribute = name.rpartition(":")
    module = imported(module_name, root, f"the target {name!r}")
    try:
        function = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise unknown(f"function of {module_name}", attribute, public) from None
    if not callable(function):
        raise UsageError(f"the target {name!r} is not a function")
    return function


class PythonTarget(Target):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | str,
        kernel: Kernel,
        limits: Limits,
        root: Path = Path(),
    ) -> None:
        """`start` imports a `function` that is given by name. That is done in the guarded child, so
        that threads which the import starts are alive where the function runs."""
        signature = kernel.signature
        self.name, self.kernels, self.kernel = name, (kernel.name,), kernel
        self.function, self.signature, self._limits = function, signature, limits
        self.root = root.absolute()
        self.takes: set[str] | None = None  # None for a function with **kwargs
        self.required: set[str] = set()

    def start(self) -> None:
        poison_empty_arrays()
        if isinstance(self.function, str):
            self.function = _load(self.function, self.root)
        with contextlib.suppress(ValueError, TypeError):  # a compiled function may not say
            self._read_parameters(inspect.signature(self.function))

    def _read_parameters(self, python: inspect.Signature) -> None:
        named = [p for p in python.parameters.values() if p.kind < p.VAR_KEYWORD]
        named = [p for p in named if p.kind is not p.VAR_POSITIONAL]
        if all(p.kind is not p.VAR_KEYWORD for p in python.parameters.values()):
            self.takes = {p.name for p in named}
        self.required = {p.name for p in named if p.default is p.empty}
        offered = [*self.signature.inputs, *self.signature.argument_names]
        if strangers := self.required - set(offered):
            problem = unknown(f"argument of {self.signature.name}", min(strangers), offered)
            raise UsageError(f"the target {self.name} requires an {problem}")

    def limits(self, kernel: str) -> Limits:
        return self._limits

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        arrays = Arrays(poison.FIRST)
        first = self._call(case, arrays)
        if not arrays.left_empty:
            return first

        def again(fill: int, tight: bool) -> Tensors:
            return self._call(case, Arrays(fill))

        def right(outputs: Tensors) -> bool:
            valid = self.signature.admits(facts_of(self.signature, case))
            return not valid or not compare(expectation(self.kernel, case, self).outputs, outputs)

        return poison.settle(first, again(poison.SECOND, False), again, right)

    def _call(self, case: Case, arrays: Arrays) -> Tensors:
        assert callable(self.function)
        inputs = {name: arrays.copy(name, array) for name, array in case.inputs.items()}
        arguments = self._arguments(case, inputs)
        Arrays.current, ours = arrays, os.getpid()
        try:
            result = self.function(**arguments)
            outputs = _tensors(result)
        except Refusal as refusal:
            raise Refusal(str(refusal)) from None  # a subclass might not cross to the parent
        except Fault:
            raise
        except BaseException as error:  # SystemExit and pytest's outcomes too
            if os.getpid() != ours:  # a fork of the kernel's own is ending
                code = error.code if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else int(code is not None))
            if arrays.guards_empty and "does not own its data" in str(error):
                Arrays.guards_empty = False  # a guarded array is a view, which cannot be resized
                return self._call(case, arrays)
            raise _fault(error) from None
        finally:
            Arrays.current = None
        arrays.check_guards()
        for name, array in inputs.items():
            if array.tobytes() != case.inputs[name].tobytes():
                raise Fault(f"the target wrote to its input {name}", "modified-input", name)
        return outputs

    def _arguments(self, case: Case, inputs: Tensors) -> dict[str, Any]:
        absent = dict.fromkeys(self.required & self.signature.inputs.keys())
        arguments = absent | inputs | self.signature.arguments(case)
        if self.takes is None:
            return arguments
        facts = facts_of(self.signature, case)
        stored = self.signature.stored_params(facts)
        matter = [*inputs, *(n for n, v in stored.items() if v != self.signature.defaults.get(n))]
        if missing := [name for name in matter if name in arguments and name not in self.takes]:
            raise UsageError(
                f"the target {self.name} does not take {', '.join(missing)}. Give it that "
                "argument or **params, or leave such cases out with --where."
            )
        return {name: value for name, value in arguments.items() if name in self.takes}


def _tensors(result: Any) -> Tensors:
    outputs = result if isinstance(result, dict) else {"y": result}
    arrays = {str(name): np.array(value, order="C") for name, value in outputs.items()}
    for name, array in arrays.items():
        if array.dtype.kind in "OSU":
            what = type(outputs[name]).__name__
            raise Fault(f"returned {what} for {name}, not an array of numbers", "missing-output")
    return arrays


def _fault(error: BaseException) -> Fault:
    frames = traceback.extract_tb(error.__traceback__)[1:]  # less our own call
    name = type(error).__name__
    # The function rather than the line, so that an edit nearby leaves the finding's id alone.
    site = f"{name} in {frames[-1].name}" if frames else name
    stack = "".join(traceback.format_list(frames[-20:]))
    return Fault(f"{name}: {error}"[:2000], "exception", site, stack.rstrip())
