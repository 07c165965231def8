"""Runs a target in a child process, so that a crash or a hang is a finding and the run goes on.

The child comes from a fresh interpreter. It is a fork of this process only if the target's key
`start_method` asks for that, or if the key is not given and the target cannot be pickled.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected
from kfuzz.core.packing import Packing
from kfuzz.core.target import Trace
from kfuzz.space.signature import Signature
from kfuzz.targets import patches, sharing, sources, transfer
from kfuzz.targets.child import Worker
from kfuzz.targets.child_process import ABORTED, ChildProcess
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.sharing import Hold
from kfuzz.targets.split import SplitTarget
from kfuzz.targets.supervised import WARM_UP_FACTOR, Supervised, Timeout

PYTHON_TIMEOUT = Timeout(2.0, work=20_000)  # room for a kernel that is written as Python loops
START_SECONDS = 300.0  # the minimum time allowed for imports
SPAWN, FORK = "spawn", "fork"
_T = TypeVar("_T")


class Guarded(Supervised):
    """A target whose worker runs in a child process."""

    compiles = True

    def __init__(
        self,
        inner: SplitTarget,
        signature: Signature | None = None,
        timeout: Timeout = PYTHON_TIMEOUT,
        board: str | None = None,
        start_method: str | None = None,
    ) -> None:
        """Wrap a target. With a `signature`, the timeout grows with a case's work."""
        super().__init__(timeout, board)
        self.name, self.modelled_by = inner.name, inner.modelled_by
        self.inner, self.arithmetic, self.signature = inner, inner.arithmetic, signature
        self.buffers, self.is_given_bytes = inner.buffers, inner.is_given_bytes
        self.jit, self.start_method, inner.outer = inner.jit, start_method, self
        self.work_budget = min(self.work_budget, inner.work_budget)
        self._root = inner.root if isinstance(inner, PythonTarget) else None  # of the user's code
        self._identity: dict[str, str] | None = None
        self._not_picklable = ""  # why it had to be forked, if the user did not ask for that
        self._may_be_exclusive = False  # true until two of its processes have been tried at once
        self._hold = Hold.NONE

    @property
    def kernels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inner.kernels

    def limits(self, kernel: str) -> Limits:
        return self.inner.limits(kernel)

    @contextmanager
    def repacked(self, packing: Packing) -> Iterator[None]:
        """Restart the child, which has its own copy of the packing."""
        with self.inner.repacked(packing):
            self.end_process()
            try:
                yield
            finally:
                self.end_process()

    def build(self) -> dict[str, str]:
        return self.inner.build()

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        return self.inner.script(case, expected)

    def identity(self) -> dict[str, str]:
        return dict(self._identity or {})

    def hang_advice(self) -> str:
        return f"{super().hang_advice()} or kfuzz.add_target" if self._root else ""

    def launch(self) -> ChildProcess:
        worker = self.inner.worker()
        parcel = None if self.start_method == FORK else self._parcel(worker)
        sharing.hold(self, self._hold)
        seconds = max(START_SECONDS, WARM_UP_FACTOR * self.timeout.seconds)
        process = ChildProcess(self.inner, self.signature, parcel)
        identity = process.start(worker, self._identity is None, seconds)
        if self._identity is None:
            self._identity = identity or self.inner.identity()
        return process

    def _parcel(self, worker: Worker) -> transfer.Parcel | None:
        """Pack the worker for a fresh interpreter. Return None if it has to be forked instead."""
        changes: list[patches.Patch] = []
        state: list[patches.Patch] = []
        if self._root:
            changes, state = patches.changes(sources.user_modules(), self._root)
        try:
            parcel = transfer.pack(worker, self._root, changes)
        except transfer.NotPicklable as error:
            if self.start_method == SPAWN:
                raise UsageError(
                    f"the target {self.name} cannot be pickled for a fresh interpreter: {error}. "
                    "Define it at the top level of a module, or leave out start_method"
                ) from None
            self._not_picklable = str(error)
            return None
        self._not_picklable = ""
        if state and not self.start_method and self._identity is None:
            self._warn_of_state(state)
        return parcel

    def _warn_of_state(self, state: list[patches.Patch]) -> None:
        """Warn that the child may run the kernel with other settings than this process would."""
        if not (isinstance(self.inner, PythonTarget) and callable(self.inner.function)):
            return
        files = sources.user_modules()
        behind = sources.files_behind(self.inner.function, self.inner.root)
        names = {patch.name for patch in state if Path(files[patch.module]).resolve() in behind}
        if names:
            warnings.warn(
                f"kfuzz: the target {self.name} runs in a fresh interpreter, without what this "
                f"process has stored in {', '.join(sorted(names))}. If it needs that, give it the "
                'key start_method = "fork". If not, start_method = "spawn" ends this warning.',
                stacklevel=1,
            )

    def start(self) -> None:
        """Start the child for a run, in which other workers may start the same target."""
        if self._root and not self.board and self._identity is None:
            self._may_be_exclusive, self._hold = True, Hold.SHARED
        self._retry_alone(super().start)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        try:
            outputs, first_error = self._retry_alone(lambda: self._run(case, trace))
        except Fault as fault:
            if fault.kind not in ABORTED and self._may_be_exclusive:
                self._try_sharing(case)
            raise
        if self._may_be_exclusive and self._try_sharing(case) and first_error:
            self.end_process()
            raise first_error  # no other process caused it, so the kernel did
        return outputs

    def between_units(self) -> None:
        if self._hold:
            self.reset()
        super().between_units()

    def reset(self) -> None:
        super().reset()
        sharing.hold(self, Hold.NONE)

    def _run(self, case: Case, trace: Trace | None) -> Tensors:
        try:
            return super().run(case, trace)
        except Fault as fault:
            if self._not_picklable and fault.kind in ABORTED:
                raise Fault(
                    f"{fault.reason} (The target ran in a fork, which lacks this process's threads "
                    f"and devices, because it cannot be pickled: {self._not_picklable})",
                    fault.kind,
                    fault.site,
                    fault.stack,
                ) from None
            raise

    def _retry_alone(self, action: Callable[[], _T]) -> tuple[_T, Exception | None]:
        """Run the action, and if it fails, retry it with the device to itself.

        Return its result, and the first error if there was a retry.
        """
        try:
            return action(), None
        except (Fault, UsageError) as error:
            is_aborted = not isinstance(error, Fault) or error.kind in ABORTED
            if self._hold is not Hold.SHARED or not is_aborted:
                raise
            self.end_process()
            self._hold = Hold.ALONE
            return action(), error

    def _try_sharing(self, case: Case) -> bool:
        """Return whether a second process can run the case that the first has just run."""
        self.compilations += self.jit
        try:
            with closing(self.launch()) as second, suppress(Refusal):
                second.call(case, None, lambda work: self._full_limit(self.timeout.timeout(work)))
            can_share = True
        except (Fault, UsageError) as error:
            can_share = isinstance(error, Fault) and error.kind not in ABORTED
        self._may_be_exclusive, self._hold = False, Hold.NONE if can_share else Hold.ALONE
        if not can_share:
            self.end_process()  # the worker that has the lock may be waiting for the device
        sharing.hold(self, self._hold)
        return can_share
