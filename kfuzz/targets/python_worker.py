"""The half of a Python target that runs in the child, and calls the user's function."""

import errno
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Fault, Refusal, UsageError, unknown
from kfuzz.core.memory import is_too_large_to_copy
from kfuzz.core.oracle import bits
from kfuzz.core.outputs import by_name
from kfuzz.core.packing import Packing
from kfuzz.core.views import DENSE, IN_PLACE
from kfuzz.targets import array_libraries, poison
from kfuzz.targets.arrays import Arrays, OutOfMemory, poison_empty_arrays
from kfuzz.targets.importing import load_function
from kfuzz.targets.parameters import parameters_of
from kfuzz.targets.sources import identity_of

MAX_MESSAGE = 1990  # characters that are kept of an exception's text
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Request(NamedTuple):
    """A case, with all that the child process needs to know about its operator."""

    inputs: Tensors
    arguments: dict[str, Any]
    returned: tuple[str, ...]  # the names of what the function returns, in order
    mutated: tuple[str, ...]  # the inputs that it updates in place
    views: Mapping[str, str]
    unasked: frozenset[str]  # parameters of extras that neither the target nor the case uses
    params_set: list[str]  # those that are not at their defaults
    # For each call, the poison and whether inputs get the minimum alignment.
    calls: Sequence[tuple[int, bool]] = ((poison.FIRST, False), (poison.SECOND, True))


@dataclass
class PythonWorker:
    name: str
    function: Callable[..., Any] | str
    root: Path
    kernel: str
    inputs: list[str]
    params: list[str]
    has_views: bool
    array_library: str
    packing: Packing | None  # set if the function takes packed bytes

    def start(self) -> None:
        poison_empty_arrays()
        self._module: ModuleType | None = None
        if isinstance(self.function, str):
            self._module, self.function = load_function(self.function, self.root)
        array_libraries.load(self.array_library)
        shapes = [f"{name}_shape" for name in self.inputs]
        offered = [*self.inputs, *self.params, *(shapes if self.packing else ())]
        optional = [*self.inputs, *shapes]
        if self.has_views:
            offered.append("out")
            optional.append("out")
        self._parameters = parameters_of(self.function, offered)
        # Passed only if it has no default, since a function may have a `kernel` of its own.
        self._wants_kernel = "kernel" in self._parameters.required
        # These are passed as None if a case lacks them.
        self._optional_inputs = [name for name in optional if name in self._parameters.required]
        if unknown_names := self._parameters.required - {*offered, "kernel"}:
            raise self._unknown_argument(min(unknown_names))

    def identity(self) -> dict[str, str]:
        """Return a digest of a function that was given by name, which only the child imports."""
        assert callable(self.function)
        return identity_of(self.function, self.root, self._module) if self._module else {}

    def call(self, request: Request, trace: object) -> list[Tensors]:
        results = [self._call(request, Arrays(*setting)) for setting in request.calls]
        # Pickle sends one object once, however often it is listed.
        are_same = all(poison.same(results[0], result) for result in results[1:])
        return results[:1] * len(results) if are_same else results

    def _unknown_argument(self, name: str) -> UsageError:
        problem = unknown(f"argument of {self.kernel}", name, [*self.inputs, *self.params])
        return UsageError(f"the target {self.name} requires an {problem}")

    def _call(self, request: Request, arrays: Arrays) -> Tensors:
        assert callable(self.function)
        given = {
            name: self.packing.packed(array) if self.packing else array
            for name, array in request.inputs.items()
        }
        views = request.views
        inputs, is_copied = given, bool(views) or not is_too_large_to_copy(request.inputs)
        if is_copied:
            inputs = {n: arrays.copy(n, array, views.get(n, DENSE)) for n, array in given.items()}
        out = next(iter(inputs.values())) if IN_PLACE in views.values() else None
        convert = partial(array_libraries.to_library, self.array_library)
        tensors = {name: convert(name, array) for name, array in inputs.items()}
        own_out = None if out is None else next(iter(tensors.values()))
        args, kwargs = self._parameters.split(self._arguments(request, tensors, own_out))
        Arrays.current, ours = arrays, os.getpid()
        try:
            result = self.function(*args, **kwargs)
            outputs = self._outputs(request, result if out is None else out, inputs)
        except Refusal as refusal:
            raise Refusal(str(refusal)) from None  # a subclass might not unpickle in the parent
        except (Fault, OutOfMemory):
            raise
        except BaseException as error:  # SystemExit and pytest's outcomes too
            if os.getpid() != ours:  # a process that the kernel forked is exiting
                code = error.code if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else int(code is not None))
            if arrays.guards_empty and "does not own its data" in str(error):
                Arrays.guards_empty = False  # a guarded array is a view, which cannot be resized
                return self._call(request, arrays)
            if name := self._parameters.not_supplied(error):
                raise self._unknown_argument(name) from None
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                # The kernel's output goes to a temporary file, so even `print` can fail this way.
                place = error.filename or "a file, or what it prints to the temporary folder"
                problem = f"the target {self.name} cannot write {place}: {error.strerror}"
                raise UsageError(problem) from None
            raise _fault(error) from None
        finally:
            Arrays.current = None
        arrays.check_guards()
        for name, array in inputs.items():
            is_read_only = is_copied and array is not out and name not in request.mutated
            if is_read_only and not np.array_equal(bits(array), bits(given[name])):
                raise Fault(f"the target wrote to its input {name}", "modified-input", name)
        return outputs

    def _outputs(self, request: Request, result: Any, inputs: Tensors) -> Tensors:
        if self.array_library == array_libraries.JAX:  # its arrays cannot be updated in place
            return _tensors(by_name(result, request.returned + request.mutated))
        returned = by_name(result, request.returned, request.mutated)
        return _tensors(returned | {name: inputs[name] for name in request.mutated})

    def _arguments(self, request: Request, inputs: Tensors, out: Array | None) -> dict[str, Any]:
        arguments = dict.fromkeys(self._optional_inputs) | inputs | request.arguments
        if self._wants_kernel:
            arguments["kernel"] = self.kernel
        if out is not None:
            arguments["out"] = out
        if self.packing:  # packed bytes do not show the shapes
            narrow = {
                name: array for name, array in request.inputs.items() if dtype_of(array).is_packed
            }
            arguments |= {f"{name}_shape": array.shape for name, array in narrow.items()}
        takes = self._parameters.takes
        if takes is None:
            withheld = request.unasked - self._parameters.required
            return {name: value for name, value in arguments.items() if name not in withheld}
        matter = [*inputs, *request.params_set, *([] if out is None else ["out"])]
        if missing := [name for name in matter if name in arguments and name not in takes]:
            raise UsageError(
                f"the target {self.name} does not take {', '.join(missing)}. Give it that "
                "argument or **params, or leave such cases out with --where."
            )
        return {name: value for name, value in arguments.items() if name in takes}


def _tensors(outputs: Mapping[str, Any]) -> Tensors:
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
    frames = traceback.extract_tb(error.__traceback__)[1:]  # without kfuzz's own frame
    name = type(error).__name__
    # The function rather than the line, so that an edit nearby leaves the finding's id alone.
    site = f"{name} in {frames[-1].name}" if frames else name
    stack = "".join(traceback.format_list(frames[-20:]))
    message = f"{name}: {error}"
    if len(message) > MAX_MESSAGE:  # JAX puts a callback's traceback before its reason
        message = f"{message[: MAX_MESSAGE // 2]} ... {message[-MAX_MESSAGE // 2 :]}"
    return Fault(message, "exception", site, stack.rstrip())
