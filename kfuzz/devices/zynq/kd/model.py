"""The KD model as a target."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.target import Defects, Model, Trace
from kfuzz.devices.zynq.drivers import KD
from kfuzz.devices.zynq.kd import driver
from kfuzz.devices.zynq.kd.defects import CATALOGUE
from kfuzz.devices.zynq.kd.jobs import Board
from kfuzz.devices.zynq.kd.program import Program

_NAMES = frozenset(defect.name for defect in CATALOGUE)


class ZynqKd(Model):
    name = KD.name
    kernels = tuple(KD.limits)
    arithmetic = asdict(KD.arithmetic)
    catalogue = CATALOGUE

    def __init__(self, defects: Iterable[str] | None = None) -> None:
        """Create a model with only the named `defects`, or by default with all of them."""
        self.defects = Defects(_NAMES if defects is None else defects)
        if unknown_names := self.defects.present - _NAMES:
            raise unknown("defect", min(unknown_names), _NAMES)

    def keeping(self, names: Iterable[str]) -> "ZynqKd":
        return ZynqKd(names)

    def limits(self, kernel: str) -> Limits:
        return KD.limits[kernel]

    @np.errstate(all="ignore")  # the vendor's driver divides by zero and overflows silently
    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if case.kernel not in self.kernels:
            raise Refusal(f"{self.name} has no {case.kernel}")
        board = Board(**{name: case.params[name] for name in Board._fields if name in case.params})
        if board.filter_cap % board.block:
            raise Refusal("filter_cap is not a whole number of filter blocks")
        program = Program(board, self.defects)
        out = driver.lower(program, case)
        if trace is not None:
            trace["jobs"] = program.traced_jobs()
        program.run()
        # Read with padded rows, as the next PE would, whatever layout was written.
        y = program.pixels(out.image).transpose(2, 0, 1)[None].copy()
        return {"y": y, "y.scale": out.pair}
