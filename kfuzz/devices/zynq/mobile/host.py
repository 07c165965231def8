"""The host code that V1 and V2 share: allocating buffers, queueing jobs and copying channels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.memory import Image, Memory

# Padding can make a buffer a thousand times larger than its tensor: V2 uses 4 KiB for one weight.
# This limit belongs to the model, and keeps such a case from exhausting the fuzzer's memory.
MEMORY_BYTES = 512 * 2**20


class Tensor(NamedTuple):
    image: Image
    pair: Array  # the scale pair, which is updated in place when the image is written


class Job(NamedTuple):
    pe: str
    fields: dict[str, int]  # every field except the addresses
    addresses: dict[str, int]  # by buffer, "result" included
    inputs: dict[str, type]  # the buffers that a trace shows, and their element types
    result: Tensor


# Makes an image from an address, height, width, channel count and element type.
Layout: TypeAlias = Callable[[int, int, int, int, type], Image]


class Host:
    def __init__(
        self,
        memory: Memory,
        layout: Layout,
        launch: Callable[[Job], Array],
        defects: Defects,
        trace: Trace | None,
    ) -> None:
        """Create a host. `launch` runs a job to completion and returns its output's scale pair."""
        self.memory, self.layout, self.defects = memory, layout, defects
        self._launch, self._trace = launch, trace
        self._queue: list[Job] = []
        self._allocated = 0
        if trace is not None:
            trace["jobs"] = []

    def allocate(self, name: str, size: int, *, zeroed: bool = True) -> int:
        self._allocated += size
        if self._allocated > MEMORY_BYTES:
            raise Refusal(f"the padded buffers exceed the model's {MEMORY_BYTES >> 20} MiB")
        return self.memory.allocate(name, size, zeroed=zeroed)

    def tensor(
        self, name: str, shape: Sequence[int], dtype: type = np.float16, *, zeroed: bool = True
    ) -> Tensor:
        """Allocate an image whose `shape` is (height, width, channels)."""
        height, width, channels = shape
        image = self.layout(0, height, width, channels, dtype)
        address = self.allocate(name, image.nbytes, zeroed=zeroed)
        return Tensor(image._replace(address=address), np.zeros(2, np.float32))

    def place(self, name: str, pixels: Array) -> Image:
        """Copy `pixels`, of shape [height, width, channels], to a new image for a PE."""
        image = self.tensor(name, pixels.shape, pixels.dtype.type).image
        image.pixels(self.memory)[...] = pixels
        return image

    def feed(self, name: str, x: Array) -> Tensor:
        """Place an NCHW input in memory, with the scale pair that the previous PE would give."""
        return Tensor(self.place(name, interleaved(x)), pes.pair(x))

    def queue(self, job: Job) -> None:
        """Queue and trace a job. It runs later, so the trace is complete even if a job faults."""
        self._queue.append(job)
        if self._trace is not None:
            buffers = {
                name: self._contents(job.addresses[name], dtype)
                for name, dtype in job.inputs.items()
            }
            self._trace["jobs"].append({"pe": job.pe, "fields": job.fields, "buffers": buffers})

    def run_queue(self) -> None:
        jobs, self._queue = self._queue, []
        for job in jobs:
            job.result.pair[:] = self._launch(job)

    def concat(self, parts: Sequence[Tensor], out: Tensor) -> None:
        """Concatenate the parts' channels into `out`, leaving its padding unchanged."""
        pixels = [part.image.pixels(self.memory) for part in parts]
        np.concatenate(pixels, axis=2, out=out.image.pixels(self.memory))
        step = np.max([part.pair[0] for part in parts])
        out.pair[:] = step, 1 / step

    def _contents(self, address: int, dtype: type) -> Array:
        count = self.memory.size(address) // np.dtype(dtype).itemsize
        contents: Array = self.memory.view(address, dtype, count).copy()
        return contents


Operator: TypeAlias = Callable[[Host, Case], dict[str, Tensor]]


def interleaved(x: Array) -> Array:
    """Convert an NCHW tensor with a batch of one to [height, width, channels]."""
    return x.squeeze(0).transpose(1, 2, 0)


def concat(host: Host, case: Case) -> dict[str, Tensor]:
    """Run `zynq.concat` on the host. It needs no PE, and is the same in V1 and V2."""
    parts = [host.feed("image", case.inputs[f"x{i}"]) for i in range(len(case.inputs))]
    first = parts[0].image
    channels = sum(part.image.channels for part in parts)
    out = host.tensor("output", (first.height, first.width, channels), zeroed=False)
    host.concat(parts, out)
    return {"y": out}
