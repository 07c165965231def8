"""The V1 and V2 models as targets."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Self

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.target import Defects, Model, Trace
from kfuzz.devices.zynq.drivers import V1, V2, Driver
from kfuzz.devices.zynq.memory import Image, Memory
from kfuzz.devices.zynq.mobile import v1_device, v1_driver, v2_device, v2_driver, v2_layout
from kfuzz.devices.zynq.mobile.defects import V1_CATALOGUE, V2_CATALOGUE
from kfuzz.devices.zynq.mobile.host import Host, Operator
from kfuzz.devices.zynq.mobile.v1_link import Link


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
        # Each case reopens the device, so that no result depends on an earlier case.
        host = self._open(Memory(), trace)
        if case.kernel not in self.operators:
            raise Refusal(f"{self.name} has no {case.kernel}")
        with np.errstate(all="ignore"):  # an all-zero tensor has the pair (0, inf)
            results = self.operators[case.kernel](host, case)
        outputs = {}
        for name, tensor in results.items():
            outputs[name], outputs[f"{name}.scale"] = tensor.image.nchw(host.memory), tensor.pair
        return outputs

    @abstractmethod
    def _open(self, memory: Memory, trace: Trace | None) -> Host: ...


class ZynqV1(_Mobile):
    driver, operators, catalogue = V1, v1_driver.OPERATORS, V1_CATALOGUE

    def _open(self, memory: Memory, trace: Trace | None) -> Host:
        link = Link(v1_device.Device(memory))
        return Host(memory, Image.with_padded_rows, link.launch, self.defects, trace)


class ZynqV2(_Mobile):
    driver, operators, catalogue = V2, v2_driver.OPERATORS, V2_CATALOGUE

    def _open(self, memory: Memory, trace: Trace | None) -> Host:
        device = v2_device.Device(memory)
        return Host(
            memory,
            v2_layout.image,
            lambda job: device.run(job.pe, job.fields, job.addresses),
            self.defects,
            trace,
        )
