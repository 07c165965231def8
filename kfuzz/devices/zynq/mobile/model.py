"""The V1 and V2 models as targets."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Self

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.target import Defects, Model, Trace
from kfuzz.devices.zynq.drivers import V1, V2, Driver
from kfuzz.devices.zynq.mobile import v1_driver, v2_driver
from kfuzz.devices.zynq.mobile.defects import V1_CATALOGUE, V2_CATALOGUE
from kfuzz.devices.zynq.mobile.host import Host, Operator
from kfuzz.devices.zynq.mobile.v1_device import V1Device
from kfuzz.devices.zynq.mobile.v1_host import V1Host
from kfuzz.devices.zynq.mobile.v2_device import V2Device


class _Mobile(Model):
    driver: Driver
    operators: Mapping[str, Operator]

    def __init__(self, defects: Iterable[str] | None = None) -> None:
        """Create a model with only the named `defects`, or by default with all of them."""
        self.name, self.arithmetic = self.driver.name, asdict(self.driver.arithmetic)
        self.kernels = tuple(self.driver.limits)
        names = frozenset(defect.name for defect in self.catalogue)
        self.defects = Defects(names if defects is None else defects)
        if unknown_names := self.defects.present - names:
            raise unknown("defect", min(unknown_names), names)

    def keeping(self, names: Iterable[str]) -> Self:
        return type(self)(names)

    def limits(self, kernel: str) -> Limits:
        return self.driver.limits[kernel]

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        # A defect must do the harm that it would do on a board, where nothing checks the rules.
        host = self._host(case, trace, checks=not self.defects.present)
        if case.kernel not in self.operators:
            raise Refusal(f"{self.name} has no {case.kernel}")
        with np.errstate(all="ignore"):  # an all-zero tensor has the pair (0, inf)
            results = self.operators[case.kernel](host, case)
        outputs = {}
        for name, tensor in results.items():
            outputs[name] = host.load(tensor.image).transpose(2, 0, 1)[None].copy()
            outputs[f"{name}.scale"] = tensor.pair
        return outputs

    @abstractmethod
    def _host(self, case: Case, trace: Trace | None, checks: bool) -> Host: ...


class ZynqV1(_Mobile):
    driver, operators, catalogue = V1, v1_driver.OPERATORS, V1_CATALOGUE

    def __init__(self, defects: Iterable[str] | None = None) -> None:
        super().__init__(defects)
        self.keeps_state = "pe-stays-failed" in self.defects.present
        self.reset()

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        self._earlier, failed_before = tuple(self._timed_out), len(self._failed)
        try:
            return super().run(case, trace)
        finally:
            if len(self._failed) > failed_before:
                self._timed_out.append(case)

    def earlier_calls(self) -> Sequence[Case]:
        """Return the earlier calls in which a PE failed. No other leaves anything behind."""
        return self._earlier

    def reset(self) -> None:
        self._failed: set[str] = set()
        self._timed_out: list[Case] = []
        self._earlier = ()

    def _host(self, case: Case, trace: Trace | None, checks: bool) -> Host:
        return V1Host(V1Device(checks=checks), case, self.defects, trace, self._failed)


class ZynqV2(_Mobile):
    driver, operators, catalogue = V2, v2_driver.OPERATORS, V2_CATALOGUE

    def _host(self, case: Case, trace: Trace | None, checks: bool) -> Host:
        return Host(V2Device(checks=checks), case, self.defects, trace)
