"""Drives a matrix multiplication, in tiles where a case does not fit in local memory."""

from itertools import product

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.devices.cv18xx.chips import ALIGNMENT
from kfuzz.devices.cv18xx.commands import Matmul
from kfuzz.devices.cv18xx.layouts import from_planes, planes
from kfuzz.devices.cv18xx.tensors import BF16, INT8, UINT8, Global, Local, matrix_shape
from kfuzz.devices.cv18xx.tiling import runs, tile_sizes
from kfuzz.devices.cv18xx.tpu import Tpu


def run(case: Case, tpu: Tpu) -> Array:
    job = _Job(case, tpu)
    (m, k), n = job.a.shape[2:], job.b.shape[3]
    lane_columns = tpu.lanes * ALIGNMENT // job.a.format.size  # fewer would take no less memory
    # The command that adds the last terms cannot write 16 bits, so those sums are not cut.
    tile = tile_sizes((m, k, n), (1, k if job.is_wide else 1, lane_columns), job.lane_bytes)
    for rows, columns in product(runs(m, tile[0]), runs(n, tile[2])):
        job.queue_tile(rows, runs(k, tile[1]), columns)
    tpu.submit()
    y = tpu.read(job.y)[0]
    return from_planes(y) if job.is_wide else y[0]


class _Job:
    """A case whose tensors are in global memory."""

    def __init__(self, case: Case, tpu: Tpu) -> None:
        self.tpu, self.params, inputs = tpu, case.params, case.inputs
        self.a, self.b = tpu.input("a", inputs["a"]), tpu.input("b", inputs["b"])
        self.bias = tpu.input("bias", planes(inputs["bias"])) if "bias" in inputs else None
        out_dtype = self.params["out_dtype"]
        format = BF16 if self.a.format is BF16 else UINT8 if out_dtype == "uint8" else INT8
        self.is_wide = format is INT8 and out_dtype == "int16"
        shape = (1 + self.is_wide, self.a.shape[2], self.b.shape[3])
        self.y = tpu.output("y", shape, format.dtype)

    def lane_bytes(self, m: int, k: int, n: int) -> int:
        def size(rows: int, columns: int) -> int:
            shape = matrix_shape(rows, columns, self.a.format, self.tpu.lanes)
            return self.tpu.local_bytes(shape, self.a.dtype)

        y_planes = 4 // self.y.format.size if k < self.a.shape[3] else self.y.shape[1]
        bias_planes = self.bias.shape[2] if self.bias else 0
        return size(m, k) + size(k + y_planes * m + bias_planes, n)

    def queue_tile(self, rows: range, term_runs: list[range], columns: range) -> None:
        """Queue one tile of the output. Each run of terms but the last leaves a partial sum."""
        tpu, params, count = self.tpu, self.params, self.y.shape[1]
        is_bf16 = self.y.format is BF16
        for terms in term_runs:
            is_first, is_last = terms is term_runs[0], terms is term_runs[-1]
            tpu.free_local()
            room = count if is_first and is_last else 4 // self.y.format.size
            # Relu comes last, so a partial sum is signed even if the output is not.
            dtype = self.y.dtype if is_last or is_bf16 else np.dtype(np.int8)
            y = tpu.allocate_matrix(room * len(rows), len(columns), dtype)
            y = y.part(n=range(count * len(rows)))
            a = self._loaded(self.a.part(h=rows, w=terms))
            b = self._loaded(self.b.part(h=terms, w=columns))
            command = Matmul(y, a, b, reads_partial=not is_first, writes_partial=not is_last)
            if is_last:
                command = command._replace(
                    bias=self._loaded(self.bias.part(w=columns)) if self.bias else None,
                    rshift=0 if is_bf16 else params["rshift"],
                    multiplier=0 if is_bf16 else params["multiplier"],
                    relu=params["relu"],
                )
            tpu.queue(command)
        for plane, own_rows in enumerate(runs(count * len(rows), len(rows))):
            tpu.store(y.part(n=own_rows), self.y.part(c=range(plane, plane + 1), h=rows, w=columns))

    def _loaded(self, source: Global) -> Local:
        matrix = self.tpu.allocate_matrix(*source.shape[2:], source.dtype)
        self.tpu.load(source, matrix)
        return matrix
