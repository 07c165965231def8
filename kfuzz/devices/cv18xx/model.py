"""The CV18xx model as a target."""

from collections.abc import Iterable

from kfuzz.core.case import Case, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.target import Model, Trace
from kfuzz.devices.cv18xx import driver
from kfuzz.devices.cv18xx.chips import Chip
from kfuzz.devices.cv18xx.defects import CATALOGUE, defects_named
from kfuzz.devices.cv18xx.device import Device
from kfuzz.devices.cv18xx.limits import driver_limits, kernels_of


class Cv18xx(Model):
    catalogue = CATALOGUE

    def __init__(self, chip: Chip, defects: Iterable[str] | None = None) -> None:
        """Create a model with only the named `defects`, or by default with all of them."""
        self.chip, self.name, self.kernels = chip, chip.name, kernels_of(chip)
        self.defects = defects_named(defects)

    def keeping(self, names: Iterable[str]) -> "Cv18xx":
        return Cv18xx(self.chip, names)

    def limits(self, kernel: str) -> Limits:
        return driver_limits(self.chip, kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        device = Device(self.chip, self.defects)
        return {"y": driver.run(case, self.chip, device, self.defects, trace)}
