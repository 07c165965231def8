"""A Python function as a target, called as `function(**inputs, **params)`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.memory import is_too_large_to_copy
from kfuzz.core.packing import Packing
from kfuzz.core.target import Trace
from kfuzz.core.views import views_of
from kfuzz.operators.kernel import Kernel
from kfuzz.space.extras import parameters_of_other_extras
from kfuzz.space.reading import facts_of
from kfuzz.targets import array_libraries, poison
from kfuzz.targets.python_worker import PythonWorker, Request
from kfuzz.targets.sources import identity_of
from kfuzz.targets.split import Call, SplitTarget


class PythonTarget(SplitTarget):
    """Prepares each call in kfuzz's process, for a `PythonWorker` to make in the child."""

    buffers = Buffers(packing=Packing("none"))  # by default, sub-byte types are not packed
    array_library = array_libraries.NUMPY

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | str,
        kernel: Kernel,
        limits: Limits,
        root: Path = Path(),
    ) -> None:
        """Set up the target. A `function` given by name is imported only in the child process."""
        super().__init__()
        self.name, self.kernels, self.kernel = name, (kernel.name,), kernel
        self.function, self._limits, self.root = function, limits, root.absolute()

    def limits(self, kernel: str) -> Limits:
        return self._limits

    def identity(self) -> dict[str, str]:
        return identity_of(self.function, self.root) if callable(self.function) else {}

    def worker(self) -> PythonWorker:
        signature = self.kernel.signature
        return PythonWorker(
            self.name,
            self.function,
            self.root,
            signature.name,
            list(signature.inputs),
            list(signature.argument_names),
            "view" in self._limits.options,
            self.array_library,
            self.buffers.packing if self.is_given_bytes else None,
        )

    def run_with(self, call: Call, case: Case, trace: Trace | None) -> Tensors:
        request = self._request(case)

        def run(fill: int, tight: bool) -> Tensors:
            results: list[Tensors] = call(request._replace(calls=[(fill, tight)]), None)
            return results[0]

        if is_too_large_to_copy(case.inputs):
            return run(poison.FIRST, False)
        first, second = call(request, None)
        return poison.settle(first, second, run, partial(self._weigh, case))

    def _request(self, case: Case) -> Request:
        signature = self.kernel.signature
        facts = facts_of(signature, case)
        used = [name for name, extra in signature.extras.items() if extra.value(facts)]
        stored, defaults = signature.stored_params(facts), signature.defaults_at(facts)
        return Request(
            case.inputs,
            dict(signature.arguments(case)),
            signature.returned_at(facts),
            signature.mutated_at(facts),
            views_of(case, self._limits.options, signature.main_output),
            parameters_of_other_extras(signature, (*self._limits.extras, *used)),
            [name for name, value in stored.items() if value != defaults.get(name)],
        )

    def _weigh(self, case: Case, first: Tensors, second: Tensors) -> poison.Weighed:
        if not self.kernel.signature.admits(facts_of(self.kernel.signature, case)):
            return poison.Weighed(True, True, False)
        return poison.weigh_case(self.kernel, case, self.outer, first, second)
