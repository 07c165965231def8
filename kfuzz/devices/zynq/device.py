"""What a driver sees of any Zynq accelerator: memory, cache maintenance and a queue of jobs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, unknown
from kfuzz.devices.zynq import arguments, pes
from kfuzz.devices.zynq.arguments import JobForm, as_address, as_integer
from kfuzz.devices.zynq.image import Image, bytes_of, check_layout, pixels_of
from kfuzz.devices.zynq.memory import Memory, broken_rule, with_padded_rows

# The kinds of fault in which a PE gives no interrupt, and so is left in its error state.
_HANGS = ("invalid-job", "hardware-limit", "timeout")


def scale_pair(values: Array) -> Array:
    """Return the scale pair (m / 127, 127 / m) in float32, where m is the largest magnitude."""
    array = arguments.as_array("values", values)
    return pes.pair(array if array.size else np.zeros(1))


class Device(ABC):
    """An accelerator and the memory that it shares with the host.

    A driver that breaks one of the device's rules gets a `Fault`, and a wrong call a `UsageError`.
    """

    _forms: ClassVar[Mapping[str, JobForm]]  # by PE
    _field_bits = 32
    _layout = staticmethod(with_padded_rows)

    def __init__(self, *, checks: bool = True) -> None:
        """Without `checks`, a misuse of the cache only gives stale data, as it does on a board."""
        self._memory = Memory(checks)
        self._pairs: list[Array] = []  # of the jobs that the host has not waited for
        self._failed: set[str] = set()

    def allocate(self, name: str, size: int) -> int:
        """Allocate `size` bytes of poison, and return their address.

        `name` tells the faults in this buffer from others, so it should not vary with the case.
        """
        return self._memory.allocate(arguments.as_name("name", name), as_integer("size", size))

    def free(self, address: int | Image) -> None:
        self._memory.free(as_address("address", address))

    def size(self, address: int | Image) -> int:
        """Return the number of bytes from an address to the end of its buffer."""
        return self._memory.size(as_address("address", address))

    def write(self, address: int | Image, array: Array) -> None:
        """Copy an array's bytes, in C order, to the cache. A job sees them only after `flush`."""
        data = arguments.as_array("array", array).flatten().view(np.uint8)
        self._memory.host_write(as_address("address", address), data)

    def zero(self, address: int | Image, size: int | None = None) -> None:
        """`write` zeros. `size` is as for `flush`."""
        start, size = _range(address, size)
        # The machine gives these zeros memory only where something is later written over them.
        self._memory.host_write(start, np.zeros(self._memory.size(start, size), np.uint8))

    def read(self, address: int | Image, dtype: npt.DTypeLike, count: int) -> Array:
        """Return a copy of `count` elements. A job's result shows only after `invalidate`."""
        element = arguments.as_dtype(dtype)
        size = as_integer("count", count) * element.itemsize
        return self._memory.host_read(as_address("address", address), size).view(element)

    def flush(self, address: int | Image, size: int | None = None) -> None:
        """Write the cache's copy of some bytes to memory.

        `size` defaults to the size of an `Image`, and otherwise to the rest of the buffer.
        """
        self._memory.flush(*_range(address, size))

    def invalidate(self, address: int | Image, size: int | None = None) -> None:
        """Drop the cache's copy of some bytes, flushed or not. `size` is as for `flush`."""
        self._memory.invalidate(*_range(address, size))

    def evict(self) -> None:
        """Write everything that is unflushed to memory, as a real cache may do at any time."""
        self._memory.evict()

    def image(
        self, address: int, height: int, width: int, channels: int, dtype: npt.DTypeLike = "float16"
    ) -> Image:
        """Describe an image at an address, in this device's layout. It allocates nothing."""
        return self._layout(
            as_address("address", address),
            as_integer("height", height),
            as_integer("width", width),
            as_integer("channels", channels),
            arguments.as_image_dtype(dtype),
        )

    def input(self, name: str, pixels: Array) -> Image:
        """Place an operator's input as the layer before would leave it: flushed, and read-only."""
        height, width, channels = arguments.as_pixels(pixels).shape
        image = self.output(name, height, width, channels, pixels.dtype)
        self.write_pixels(image, pixels)
        self.flush(image)
        self._memory.protect(image.address)
        return image

    def output(
        self, name: str, height: int, width: int, channels: int, dtype: npt.DTypeLike = "float16"
    ) -> Image:
        """Allocate an image that holds poison."""
        size = self.image(0, height, width, channels, dtype).nbytes
        return self.image(self.allocate(name, size), height, width, channels, dtype)

    def write_pixels(self, image: Image, pixels: Array) -> None:
        """`write` an array of shape [height, width, channels], with zeros as the padding."""
        self._memory.check_fits(arguments.as_image(image))
        self._memory.host_write(image.address, bytes_of(image, arguments.as_pixels(pixels, image)))

    def read_pixels(self, image: Image) -> Array:
        """`read` an image without its padding, as an array of shape [height, width, channels]."""
        check_layout(arguments.as_image(image))
        seen = self._memory.host_read(image.address, image.nbytes, image)
        return pixels_of(image, seen.view(image.dtype))

    def submit(self, pe: str, /, **job: Any) -> None:
        """Queue a job. Jobs run in order, and each has the use of its buffers until `wait`."""
        pe = arguments.as_name("the PE", pe).lower()
        if pe not in self._forms:
            raise unknown(f"PE of {type(self).__name__}", pe, self._forms)
        job = arguments.as_job(pe, self._forms[pe], job)
        if pe in self._failed:
            reason = f"the {pe} PE is given a job while an earlier one has left it in error"
            raise broken_rule("reset-failed-pe", reason)
        # The job runs at once. The host cannot tell, since it may not touch the buffers yet.
        self._memory.start_job()
        try:
            for name in self._forms[pe].fields:
                pes.check_field(name, job[name], self._field_bits)
            self._pairs.append(self._compute(pe, job))
        except Fault as fault:
            if fault.kind in _HANGS:
                self._failed.add(pe)
            raise

    def wait(self) -> list[Array]:
        """Wait for every queued job, and return the scale pair of each one's result."""
        pairs, self._pairs = self._pairs, []
        self._memory.finish_jobs()
        return pairs

    def run(self, pe: str, /, **job: Any) -> Array:
        """`submit` a job and `wait`. Return the scale pair of its result."""
        self.submit(pe, **job)
        return self.wait()[-1]

    def reset(self) -> None:
        """Take every PE out of its error state, and empty the queue. Memory keeps its contents."""
        self.wait()
        self._failed.clear()

    @abstractmethod
    def _compute(self, pe: str, job: Mapping[str, Any]) -> Array:
        """Decode and run a job, and return the scale pair of its result."""


def _range(address: int | Image, size: int | None) -> tuple[int, int | None]:
    if size is not None:
        return as_address("address", address), as_integer("size", size)
    return as_address("address", address), address.nbytes if isinstance(address, Image) else None
