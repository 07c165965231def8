"""The KD host's state for one call: its tensors, its queue of jobs, and the CPU's copies."""

from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.kd import device
from kfuzz.devices.zynq.kd.jobs import AddFields, Board, ConvFields, DwconvFields, Job, ScaleFields
from kfuzz.devices.zynq.memory import Image, Memory, up

# A limit of the model, not of the driver. A depthwise split of a prime number of channels has a
# job for each, and a hundred thousand jobs would stall a fuzzing run for half a minute.
MAX_JOBS = 4096

_PE_NAMES = {ConvFields: "conv", DwconvFields: "dwconv", ScaleFields: "scale"}


class Tensor(NamedTuple):
    image: Image
    pair: int  # the address of its scale pair


class _Join(NamedTuple):
    pieces: list[Tensor]
    out: Tensor


def check_job_count(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise Refusal(f"the model runs at most {MAX_JOBS} jobs for one call")


def dense(image: Image) -> Image:
    """Return the same image, reinterpreted as having no padding after its rows."""
    return image._replace(row_pitch=image.width * image.channels)


def has_row_gaps(image: Image) -> bool:
    """Return True if ignoring the row padding would move the start of any row."""
    return image.height > 1 and image.row_pitch != image.width * image.channels


class Program:
    def __init__(self, board: Board, defects: Defects) -> None:
        self.board, self.defects = board, defects
        self.memory = Memory()
        self._steps: list[Job | _Join] = []
        self._constants: dict[int, Array] = {}  # by address, for the trace

    def constant(self, name: str, values: Array, size: int | None = None) -> int:
        """Copy `values` to a new buffer, of `size` bytes if given, and return its address."""
        address = self.memory.allocate(name, values.nbytes if size is None else size)
        self.memory.write(address, values)
        self._constants[address] = values
        return address

    def load(self, x: Array) -> Tensor:
        """Place an NCHW input in memory, with the scale pair that the previous layer would give."""
        pair = self.constant("input scale", pes.pair(x))
        return Tensor(self.copy(x[0].transpose(1, 2, 0)), pair)

    def copy(self, pixels: Array) -> Image:
        """Copy `pixels`, of shape [height, width, channels], to a new input image."""
        height, width, channels = pixels.shape
        # The channel split reads parts of this buffer as images of their own. The row padding of
        # such a part can reach 15 values past the end, so 16 more are allocated.
        size = 2 * (height * up(width * channels, 16) + 16)
        address = self.memory.allocate("input", size, zeroed=True)
        image = Image.with_padded_rows(address, height, width, channels)
        image.pixels(self.memory)[...] = pixels
        return image

    def result(self, height: int, width: int, channels: int, name: str = "output") -> Tensor:
        address = self.memory.allocate(name, 2 * height * up(width * channels, 16))
        image = Image.with_padded_rows(address, height, width, channels)
        return Tensor(image, self.memory.allocate("output scale", 8))

    def scatter(self, x: Tensor, first: int, count: int) -> Tensor:
        """Copy `count` channels to a new image, which keeps the scale pair of `x`."""
        memory, source = self.memory, x.image
        address = memory.allocate(
            "input piece", 2 * source.height * up(source.width * count, 16), zeroed=True
        )
        piece = target = Image.with_padded_rows(address, source.height, source.width, count)
        if (has_row_gaps(source) or has_row_gaps(piece)) and "scatter-rows" in self.defects:
            source, target = dense(source), dense(piece)
        target.pixels(memory)[...] = source.pixels(memory)[:, :, first : first + count]
        return Tensor(piece, x.pair)

    def submit(self, job: Job) -> None:
        self._steps.append(job)

    def join(self, pieces: list[Tensor], out: Tensor) -> None:
        """Queue a step in which the CPU concatenates the channels of `pieces` into `out`."""
        self._steps.append(_Join(pieces, out))

    def run(self) -> None:
        for step in self._steps:
            if isinstance(step, Job):
                device.run(step, self.memory, self.board)
            else:
                self._join(*step)

    def _join(self, pieces: list[Tensor], out: Tensor) -> None:
        memory = self.memory
        pixels = np.concatenate([piece.image.pixels(memory) for piece in pieces], axis=2)
        joined = Image.with_padded_rows(out.image.address, *pixels.shape)
        if has_row_gaps(joined) and "concat-rows" in self.defects:
            joined = dense(joined)
        joined.store(memory, pixels)
        step = np.max([memory.view(piece.pair, np.float32, 1) for piece in pieces])
        memory.write(out.pair, np.array([step, np.float32(1) / step]))

    def traced_jobs(self) -> list[dict[str, Any]]:
        """Return the jobs and their operands for a trace.

        Additions are left out, because their operands have not been computed yet.
        """
        jobs = (step for step in self._steps if isinstance(step, Job))
        return [self._traced(job) for job in jobs if not isinstance(job.fields, AddFields)]

    def _traced(self, job: Job) -> dict[str, Any]:
        buffers = {"image": device.input_image(job).rows(self.memory).copy()}
        buffers |= {
            name: self._constants[at] for name, at in job.buffers.items() if name != "image"
        }
        return {
            "pe": _PE_NAMES[type(job.fields)],
            "fields": job.fields._asdict(),
            "buffers": buffers,
        }
