"""The CV18xx model as a target."""

from collections.abc import Iterable

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import unknown
from kfuzz.core.limits import Limits
from kfuzz.core.target import Defects, Model, Trace
from kfuzz.devices.cv18xx import driver
from kfuzz.devices.cv18xx.chips import Chip
from kfuzz.devices.cv18xx.defects import CATALOGUE
from kfuzz.devices.cv18xx.device import Device
from kfuzz.devices.cv18xx.limits import CHIP_KERNELS, chip_limits

_NAMES = frozenset(defect.name for defect in CATALOGUE)


class Cv18xx(Model):
    kernels = CHIP_KERNELS
    catalogue = CATALOGUE

    def __init__(self, chip: Chip, defects: Iterable[str] | None = None) -> None:
        """Create a model with only the named `defects`, or by default with all of them."""
        self.chip, self.name = chip, chip.name
        self.defects = Defects(_NAMES if defects is None else defects)
        if unknown_names := self.defects.present - _NAMES:
            raise unknown("defect", min(unknown_names), _NAMES)

    def keeping(self, names: Iterable[str]) -> "Cv18xx":
        return Cv18xx(self.chip, names)

    def limits(self, kernel: str) -> Limits:
        return chip_limits(self.chip, kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        device = Device(self.chip, self.defects)
        return {"y": driver.run(case, device, self.chip.lanes, self.defects, trace)}
