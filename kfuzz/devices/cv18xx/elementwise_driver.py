"""Drives the element-wise kernels, in tiles where a case does not fit in local memory."""

from itertools import product
from typing import Any

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.devices.cv18xx import rules
from kfuzz.devices.cv18xx.commands import ARITHMETIC_UNITS, Arithmetic, Unit
from kfuzz.devices.cv18xx.layouts import from_planes, planes
from kfuzz.devices.cv18xx.tensors import BF16, INT8, UINT8, Global, Local, format_of
from kfuzz.devices.cv18xx.tiling import runs, tile_sizes
from kfuzz.devices.cv18xx.tpu import Tpu

UNITS = {f"cv18xx.{unit.value}": unit for unit in ARITHMETIC_UNITS}


def run(case: Case, tpu: Tpu) -> Array:
    job = _Job(case, tpu)
    tile = tile_sizes(job.shape, (1, tpu.lanes, 1, 1), job.lane_bytes)
    if tuple(tile) != job.shape:
        # Its tiles might be legal, although the case is not.
        for violation in rules.shapes(input=tpu.allocate(job.shape, np.int8, at=0)):
            raise Refusal(str(violation))
    for box in product(*map(runs, job.shape, tile)):
        job.queue_tile(dict(zip("nchw", box, strict=True)))
    tpu.submit()
    results = [tpu.read(plane) for plane in job.outputs.values()]
    return from_planes(np.array(results)) if len(results) > 1 else results[0]


class _Job:
    """A case whose tensors are in global memory. Each has the name of its field in the command."""

    def __init__(self, case: Case, tpu: Tpu) -> None:
        self.tpu, self.unit, self.params = tpu, UNITS[case.kernel], case.params
        inputs = {{"x": "a", "c": "y"}.get(name, name): each for name, each in case.inputs.items()}
        a, table = inputs["a"], inputs.pop("table", None)
        self.table = None if table is None else self._place_table(table)
        self.inputs = {
            field: tpu.input(field, plane)
            for name, array in inputs.items()
            for field, plane in zip((name, f"{name}_high"), self._planes(array), strict=False)
        }
        self.shape = self.inputs["a"].shape
        out_dtype = a.dtype if a.dtype == BF16.dtype else self.params.get("out_dtype", a.dtype)
        fields = ("y", "y_high") if out_dtype == "int16" else ("y",)
        dtype = np.int8 if out_dtype == "int16" else out_dtype
        self.outputs = {field: tpu.output(f"output {field}", a.shape, dtype) for field in fields}
        # A mac updates its addend in place.
        self.dtypes = {name: each.dtype for name, each in (self.inputs | self.outputs).items()}

    def _planes(self, array: Array) -> list[Array]:
        """Return a tensor in the device's formats. Add and sub take only 16-bit integers."""
        is_widened = self.unit in (Unit.ADD, Unit.SUB) and array.itemsize == 1
        if array.dtype == np.int16 or is_widened:
            format = UINT8 if array.dtype == np.uint8 else INT8
            return list(planes(array.astype(np.int16)).view(format.dtype))
        return [array]

    def _place_table(self, table: Array) -> Global:
        """Return the table as a tensor that gives every lane a copy."""
        height, width = rules.table_size(format_of(table.dtype))
        shape = (1, self.tpu.lanes, height, width)
        return self.tpu.input("table", table).view(shape, (0, 0, width * table.itemsize))

    def lane_bytes(self, *shape: int) -> int:
        size = self.tpu.local_bytes
        table = size(self.table.shape, self.table.dtype) if self.table else 0
        return table + sum(size(shape, dtype) for dtype in self.dtypes.values())

    def queue_tile(self, box: dict[str, range]) -> None:
        tpu, shape = self.tpu, [len(indices) for indices in box.values()]
        tpu.free_local()
        tensors = {name: tpu.allocate(shape, dtype) for name, dtype in self.dtypes.items()}
        for name, source in self.inputs.items():
            tpu.load(source.part(**box), tensors[name]._replace(format=source.format))
        if self.table:
            tensors["b"] = tpu.allocate(self.table.shape, self.table.dtype)
            tpu.load(self.table, tensors["b"])
        tpu.queue(self._command(tensors))
        for name, destination in self.outputs.items():
            tpu.store(tensors[name], destination.part(**box))

    def _command(self, tensors: dict[str, Local]) -> Arithmetic:
        params, format = self.params, tensors["a"].format
        fields: dict[str, Any] = {"relu": params.get("relu", False), **tensors}
        if format is BF16:
            return Arithmetic(self.unit, constant=params.get("b_const_fp", 0), **fields)
        fields |= {name: params.get(name, 0) for name in ("lshift", "rshift", "multiplier")}
        return Arithmetic(
            self.unit,
            constant=params.get("b_const", 0),
            constant_signed=params.get("b_signed", format is INT8),
            narrows=self.unit is Unit.MAC and "y_high" not in self.outputs,
            **fields,
        )
