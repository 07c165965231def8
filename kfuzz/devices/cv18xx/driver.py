"""Our host driver, which turns a case into commands for the model or the simulator."""

from collections.abc import Callable, Sequence

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal, unknown
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.cv18xx import elementwise_driver, matrix_driver, packed_driver, window_driver
from kfuzz.devices.cv18xx.chips import Chip
from kfuzz.devices.cv18xx.commands import Backend, Command, trace_fields
from kfuzz.devices.cv18xx.rules import BrokenRule
from kfuzz.devices.cv18xx.tpu import Tpu

_DRIVERS: dict[str, Callable[[Case, Tpu], Array]] = {
    **dict.fromkeys(window_driver.UNITS, window_driver.run),
    **dict.fromkeys(elementwise_driver.UNITS, elementwise_driver.run),
    "cv18xx.matmul": matrix_driver.run,
}


def run(case: Case, chip: Chip, backend: Backend, defects: Defects, trace: Trace | None) -> Array:
    """Return a case's output. Only the packed kernels have `defects` on the host's side."""
    tpu = Tpu(chip.name, backend=backend if trace is None else _Traced(backend, trace))
    try:
        if case.kernel in packed_driver.PACKINGS:
            return packed_driver.run(case, tpu, defects, trace)
        if case.kernel not in _DRIVERS:
            raise unknown("CV18xx kernel", case.kernel, [*_DRIVERS, *packed_driver.PACKINGS])
        return _DRIVERS[case.kernel](case, tpu)
    except BrokenRule as broken:  # the driver passes a case's values on, so the case is illegal
        raise Refusal(broken.reason) from None


class _Traced:
    """A backend that records the commands before another runs them."""

    def __init__(self, backend: Backend, trace: Trace) -> None:
        self._backend, self._trace = backend, trace

    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        self._trace["commands"] = [trace_fields(command) for command in commands]
        self._backend.submit(commands, memory)
