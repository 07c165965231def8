"""The host code that V1 and V2 share: allocating buffers, queueing jobs and copying channels."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.zynq.device import Device, scale_pair
from kfuzz.devices.zynq.image import Image

# Padding can make a buffer a thousand times larger than its tensor: V2 uses 4 KiB for one weight.
# These limits belong to the model, and keep such a case from exhausting the fuzzer's memory. The
# first is on what the host fills, and the second on a buffer whose end stays zero.
MEMORY_BYTES, MAX_PADDED_BYTES = 512 * 2**20, 2 * 2**30


class Tensor(NamedTuple):
    image: Image
    pair: Array  # the scale pair, which is updated in place when the image is written


class Job(NamedTuple):
    pe: str
    fields: dict[str, int]  # every field except the addresses
    addresses: dict[str, int]  # by buffer, "result" included
    inputs: dict[str, type]  # the buffers that a trace shows, and their element types
    result: Tensor
    pairs: Mapping[str, Array] = MappingProxyType({})  # V2's launcher takes these by value


# What a trace shows among a job's fields, although the job does not have it.
_ONLY_TRACED = ("scale_parameter", "output_bytes", "free_space_bytes")


class Host:
    """The host's side of one call. It flushes and invalidates where the vendor's code does."""

    def __init__(self, device: Device, case: Case, defects: Defects, trace: Trace | None) -> None:
        self.device, self.defects = device, defects
        self._evicts = case.params.get("evict", False)
        self._trace = trace
        self._queue: list[Job] = []
        self._allocated = 0
        if trace is not None:
            trace["jobs"] = []

    def reserve(self, size: int) -> None:
        """Count a buffer against the model's limit, before any array of its size is made."""
        self._allocated += size
        if self._allocated > MEMORY_BYTES:
            raise Refusal(f"the padded buffers exceed the model's {MEMORY_BYTES >> 20} MiB")

    def constant(self, name: str, values: Array) -> int:
        """Copy `values` to a new buffer for a PE, and return its address."""
        address = self.device.allocate(name, values.nbytes)
        self.device.write(address, values)
        self.device.flush(address)
        return address

    def padded_constant(self, name: str, values: Array, size: int) -> int:
        """Copy `values` to the start of a new buffer of `size` bytes, which is otherwise zero."""
        if size > MAX_PADDED_BYTES:
            raise Refusal(f"a padded buffer exceeds the model's {MAX_PADDED_BYTES >> 30} GiB")
        if self._trace is not None:  # only a trace's copy makes the zeros take memory
            self.reserve(size - values.nbytes)
        address = self.device.allocate(name, size)
        self.device.zero(address)
        self.device.flush(address)
        self.device.write(address, values)
        self.device.flush(address)
        return address

    def tensor(
        self, name: str, shape: Sequence[int], dtype: type = np.float16, size: int | None = None
    ) -> Tensor:
        """Allocate an image of shape (height, width, channels), in `size` bytes if given."""
        height, width, channels = shape
        image = self.device.image(0, height, width, channels, dtype)
        self.reserve(size or image.nbytes)
        address = self.device.allocate(name, size or image.nbytes)
        return Tensor(image._replace(address=address), np.zeros(2, np.float32))

    def output(
        self, shape: Sequence[int], dtype: type = np.float16, size: int | None = None
    ) -> Tensor:
        """Allocate an operator's output, and fill it with zeros."""
        out = self.tensor("output", shape, dtype, size)
        address = out.image.address
        self.device.zero(address)
        # Without an eviction, the vendor's unflushed zeros do what flushed ones would.
        if not (self._evicts and "output-not-flushed" in self.defects):
            self.device.flush(address)
        return out

    def place(self, name: str, pixels: Array) -> Image:
        """Copy `pixels`, of shape [height, width, channels], to a new image for a PE."""
        height, width, channels = pixels.shape
        self.reserve(self.device.image(0, height, width, channels, pixels.dtype).nbytes)
        return self.device.input(name, pixels)

    def feed(self, name: str, x: Array) -> Tensor:
        """Place an NCHW input in memory, with the scale pair that the previous PE would give."""
        return Tensor(self.place(name, interleaved(x)), scale_pair(x))

    def load(self, image: Image) -> Array:
        """Return an image's pixels as they are in memory, which is also what a PE would read."""
        self.device.invalidate(image)
        return self.device.read_pixels(image)

    def store(self, image: Image, pixels: Array) -> None:
        self.device.write_pixels(image, pixels)
        self.device.flush(image)

    def queue(self, job: Job) -> None:
        """Queue and trace a job. It runs later, so the trace is complete even if a job faults."""
        self._queue.append(job)
        if self._trace is not None:
            buffers = {
                name: self._contents(job.addresses[name], dtype)
                for name, dtype in job.inputs.items()
            }
            traced = {"pe": job.pe, "fields": job.fields, "buffers": {**buffers, **job.pairs}}
            self._trace["jobs"].append(traced)

    def run_queue(self) -> None:
        jobs, self._queue = self._queue, []
        for job in jobs:
            self._run(job, is_last=job is jobs[-1])
        if self._evicts:
            self.device.evict()

    def concat(self, parts: Sequence[Tensor], out: Tensor) -> None:
        """Concatenate the parts' channels into `out`."""
        self.store(out.image, np.concatenate([self.load(part.image) for part in parts], axis=2))
        step = np.max([part.pair[0] for part in parts])
        out.pair[:] = step, 1 / step

    def _run(self, job: Job, is_last: bool) -> None:
        fields = {name: value for name, value in job.fields.items() if name not in _ONLY_TRACED}
        job.result.pair[:] = self.device.run(job.pe, **fields, **job.addresses, **job.pairs)

    def _contents(self, address: int, dtype: type) -> Array:
        count = self.device.size(address) // np.dtype(dtype).itemsize
        return self.device.read(address, dtype, count)


Operator: TypeAlias = Callable[[Host, Case], dict[str, Tensor]]


def interleaved(x: Array) -> Array:
    """Convert an NCHW tensor with a batch of one to [height, width, channels]."""
    return x.squeeze(0).transpose(1, 2, 0)


def concat(host: Host, case: Case) -> dict[str, Tensor]:
    """Run `zynq.concat` on the host. It needs no PE, and is the same in V1 and V2."""
    parts = [host.feed("image", case.inputs[f"x{i}"]) for i in range(len(case.inputs))]
    first = parts[0].image
    channels = sum(part.image.channels for part in parts)
    out = host.tensor("output", (first.height, first.width, channels))
    host.concat(parts, out)
    return {"y": out}
