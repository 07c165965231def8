"""The base of targets that `guard.Guarded` runs in a child process."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.target import Target, Trace

if TYPE_CHECKING:
    from kfuzz.targets.child import Worker

Call = Callable[[Any, Trace | None], Any]  # `Worker.call`, in whichever process the worker is


class SplitTarget(Target):
    """A target in two halves. Kernels cannot be pickled, so only the parent's half uses them."""

    def __init__(self) -> None:
        # The target that the engine sees. Expected outputs are cached under it.
        self.outer: Target = self

    @abstractmethod
    def worker(self) -> "Worker":
        """Return the child's half, not yet started."""

    def run_with(self, call: Call, case: Case, trace: Trace | None) -> Tensors:
        """Run a case through the worker."""
        outputs: Tensors = call(case, trace)
        return outputs

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        return self.run_with(self._local_worker.call, case, trace)

    @cached_property
    def _local_worker(self) -> "Worker":
        worker = self.worker()
        worker.start()
        return worker
