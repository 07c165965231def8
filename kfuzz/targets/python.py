"""A Python function as a target, called as `function(**inputs, **params)`."""

import errno
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Array, Case, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Fault, Refusal, UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import bits
from kfuzz.core.packing import Packing
from kfuzz.core.target import Target, Trace
from kfuzz.core.views import DENSE, IN_PLACE, views_of
from kfuzz.operators.kernel import Kernel, expectation
from kfuzz.space.extras import parameters_of_other_extras
from kfuzz.space.reading import facts_of
from kfuzz.targets import array_libraries, poison
from kfuzz.targets.arrays import Arrays, OutOfMemory, poison_empty_arrays
from kfuzz.targets.parameters import Parameters, parameters_of
from kfuzz.targets.sources import code_digest, definition_of, modules_of

# The name and root of each plugin that this process has imported.
PLUGINS: list[tuple[str, Path]] = []
MOST_MESSAGE = 1990  # characters that are kept of an exception's text
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    module = _checked_import(name, root, what)
    if (name, root) not in PLUGINS:
        PLUGINS.append((name, root))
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


def _load(name: str, root: Path) -> tuple[ModuleType, Callable[..., Any]]:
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


class Operator:
    """All that a Python target asks of its kernel.

    A kernel holds closures and cannot be sent to a fresh process, which asks its parent instead.
    """

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.signature, self.target = kernel, kernel.signature, target

    def names(self) -> tuple[list[str], list[str]]:
        """Those of the inputs, and those of the other arguments."""
        return list(self.signature.inputs), list(self.signature.argument_names)

    def arguments(self, case: Case) -> dict[str, Any]:
        return dict(self.signature.arguments(case))

    def unasked(self, case: Case) -> frozenset[str]:
        """The parameters of extras that the target did not ask for, and that this case lacks."""
        if not self.signature.extras:
            return frozenset()
        facts = facts_of(self.signature, case)
        used = [name for name, extra in self.signature.extras.items() if extra.value(facts)]
        asked = self.target.limits(self.kernel.name).extras
        return parameters_of_other_extras(self.signature, (*asked, *used))

    def params_set(self, case: Case) -> list[str]:
        """The parameters that are not at their defaults."""
        facts = facts_of(self.signature, case)
        stored, defaults = self.signature.stored_params(facts), self.signature.defaults_at(facts)
        return [name for name, value in stored.items() if value != defaults.get(name)]

    def weigh(self, case: Case, first: Tensors, second: Tensors) -> poison.Weighed:
        if not self.signature.admits(facts_of(self.signature, case)):
            return poison.Weighed(True, True, False)
        return poison.weigh(expectation(self.kernel, case, self.target).outputs, first, second)


class PythonTarget(Target):
    buffers = Buffers(
        packing=Packing("none")
    )  # unless it says otherwise, it gets ml_dtypes' arrays
    array_library = array_libraries.NUMPY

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
        self.name, self.kernels, self.operator = name, (kernel.name,), Operator(kernel, self)
        self.function, self._limits, self.root = function, limits, root.absolute()
        self._options = limits.options
        self._parameters = Parameters()
        self._optional_inputs: list[str] = []  # those that are passed as None if a case lacks them
        self._wants_kernel = False
        self._modules: list[ModuleType] = []

    def start(self) -> None:
        poison_empty_arrays()
        if isinstance(self.function, str):
            module, self.function = _load(self.function, self.root)
            self._modules.append(module)
        array_libraries.load(self.array_library)
        self._modules += modules_of(self.function)
        inputs, params = self.operator.names()
        offered = [*inputs, *params, *(f"{name}_shape" for name in inputs if self.is_given_bytes)]
        optional = [*inputs, *(f"{name}_shape" for name in inputs)]
        if "view" in self._options:
            offered.append("out")
            optional.append("out")
        self._parameters = parameters_of(self.function, offered)
        # Only where it has no default, since a function of release 0.1 may have its own `kernel`.
        self._wants_kernel = "kernel" in self._parameters.required
        self._optional_inputs = [name for name in optional if name in self._parameters.required]
        if unknown_names := self._parameters.required - {*offered, "kernel"}:
            raise self._unknown_argument(min(unknown_names))

    def identity(self) -> dict[str, str]:
        """A digest of the function's source, once `start` has imported it."""
        identity = {"code": code_digest(self._modules, self.root)} if self._modules else {}
        if definition := definition_of(self.function):
            identity["function"] = definition
        return identity

    def _unknown_argument(self, name: str) -> UsageError:
        inputs, params = self.operator.names()
        problem = unknown(f"argument of {self.kernels[0]}", name, [*inputs, *params])
        return UsageError(f"the target {self.name} requires an {problem}")

    def limits(self, kernel: str) -> Limits:
        return self._limits

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        def run(fill: int, tight: bool) -> Tensors:
            return self._call(case, Arrays(fill, tight))

        first, second = run(poison.FIRST, False), run(poison.SECOND, True)
        return poison.settle(first, second, run, partial(self.operator.weigh, case))

    def _call(self, case: Case, arrays: Arrays) -> Tensors:
        assert callable(self.function)
        packed = self.buffers.packing.packed
        given = {
            name: packed(each) if self.is_given_bytes else each
            for name, each in case.inputs.items()
        }
        views = views_of(case, self._options)
        inputs = {n: arrays.copy(n, array, views.get(n, DENSE)) for n, array in given.items()}
        out = next(iter(inputs.values())) if views.get("y") == IN_PLACE else None
        convert = partial(array_libraries.to_library, self.array_library)
        tensors = {name: convert(name, array) for name, array in inputs.items()}
        own_out = None if out is None else next(iter(tensors.values()))
        args, kwargs = self._parameters.split(self._arguments(case, tensors, own_out))
        Arrays.current, ours = arrays, os.getpid()
        try:
            result = self.function(*args, **kwargs)
            outputs = _tensors(result if out is None else out)
        except Refusal as refusal:
            raise Refusal(str(refusal)) from None  # a subclass might not cross to the parent
        except (Fault, OutOfMemory):
            raise
        except BaseException as error:  # SystemExit and pytest's outcomes too
            if os.getpid() != ours:  # a fork of the kernel's own is ending
                code = error.code if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else int(code is not None))
            if arrays.guards_empty and "does not own its data" in str(error):
                Arrays.guards_empty = False  # a guarded array is a view, which cannot be resized
                return self._call(case, arrays)
            if name := self._parameters.not_supplied(error):
                raise self._unknown_argument(name) from None
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                # What it prints goes to a temporary file, so even `print` can fail in this way.
                place = error.filename or "a file, or what it prints to the temporary folder"
                problem = f"the target {self.name} cannot write {place}: {error.strerror}"
                raise UsageError(problem) from None
            raise _fault(error) from None
        finally:
            Arrays.current = None
        arrays.check_guards()
        for name, array in inputs.items():
            if array is not out and not np.array_equal(bits(array), bits(given[name])):
                raise Fault(f"the target wrote to its input {name}", "modified-input", name)
        return outputs

    def _arguments(self, case: Case, inputs: Tensors, out: Array | None) -> dict[str, Any]:
        arguments = dict.fromkeys(self._optional_inputs) | inputs | self.operator.arguments(case)
        if self._wants_kernel:
            arguments["kernel"] = case.kernel
        if out is not None:
            arguments["out"] = out
        if self.is_given_bytes:  # the bytes no longer show these
            narrow = {name: each for name, each in case.inputs.items() if dtype_of(each).is_packed}
            arguments |= {f"{name}_shape": each.shape for name, each in narrow.items()}
        takes = self._parameters.takes
        if takes is None:
            withheld = self.operator.unasked(case) - self._parameters.required
            return {name: value for name, value in arguments.items() if name not in withheld}
        matter = [*inputs, *self.operator.params_set(case), *([] if out is None else ["out"])]
        if missing := [name for name in matter if name in arguments and name not in takes]:
            raise UsageError(
                f"the target {self.name} does not take {', '.join(missing)}. Give it that "
                "argument or **params, or leave such cases out with --where."
            )
        return {name: value for name, value in arguments.items() if name in takes}


def _tensors(result: Any) -> Tensors:
    outputs = result if isinstance(result, dict) else {"y": result}
    try:
        arrays = {str(name): array_libraries.to_numpy(value) for name, value in outputs.items()}
    except MemoryError:
        raise OutOfMemory("out of memory: no room for a copy of the target's outputs") from None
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
    message = f"{name}: {error}"
    if len(message) > MOST_MESSAGE:  # JAX puts a callback's traceback before its reason
        message = f"{message[: MOST_MESSAGE // 2]} ... {message[-MOST_MESSAGE // 2 :]}"
    return Fault(message, "exception", site, stack.rstrip())
