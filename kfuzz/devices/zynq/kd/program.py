"""The KD host's state for one call: its tensors, its queue of jobs, and the CPU's copies."""

import math
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Refusal
from kfuzz.core.target import Defects
from kfuzz.devices.zynq.device import scale_pair
from kfuzz.devices.zynq.drivers import MAX_JOBS
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.kd.device import KdDevice
from kfuzz.devices.zynq.kd.jobs import PE_NAMES, AddFields, Board, Fields
from kfuzz.devices.zynq.memory import up


class Tensor(NamedTuple):
    image: Image
    pair: Array  # the scale pair, which is updated in place when the image is written


class Job(NamedTuple):
    """One piece of work for a PE, which the type of `fields` selects."""

    fields: Fields
    inputs: dict[str, Any]  # addresses and scale pairs, by name
    out: Tensor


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
    """The host's side of one call. As the vendor's tensors do, it flushes all that it writes."""

    def __init__(self, board: Board, defects: Defects) -> None:
        self.board, self.defects = board, defects
        # A defect must do the harm that it would do on a board, where nothing checks the rules.
        checks = not defects.present
        self.device = KdDevice(filter_cap=board.filter_cap, column=board.column, checks=checks)
        self._steps: list[Job | _Join] = []
        self._constants: dict[int, Array] = {}  # by address, for the trace
        self._inputs: dict[Image, Array] = {}  # read once, however many pieces are cut from them

    def constant(self, name: str, values: Array, size: int | None = None) -> int:
        """Copy `values` to a new buffer, of `size` bytes if given, and return its address."""
        address = self.device.allocate(name, values.nbytes if size is None else size)
        self.device.write(address, values)
        self.device.flush(address)
        self._constants[address] = values
        return address

    def load(self, x: Array) -> Tensor:
        """Place an NCHW input in memory, with the scale pair that the previous layer would give."""
        return Tensor(self.copy(x[0].transpose(1, 2, 0)), scale_pair(x))

    def copy(self, pixels: Array) -> Image:
        """Copy `pixels`, of shape [height, width, channels], to a new input image."""
        height, width, channels = pixels.shape
        # The channel split reads parts of this buffer as images of their own. The row padding of
        # such a part can reach 15 values past the end, so 16 more are allocated.
        address = self._zeros("input", height * up(width * channels, 16) + 16)
        image = self.device.image(address, height, width, channels)
        self.device.write_pixels(image, pixels)
        self.device.flush(address)
        return image

    def input_pixels(self, image: Image) -> Array:
        """Return the pixels of an image that no queued step writes."""
        if image not in self._inputs:
            self._inputs[image] = self.pixels(image)
        return self._inputs[image]

    def pixels(self, image: Image) -> Array:
        self.device.invalidate(image)
        return self.device.read_pixels(image)

    def result(self, height: int, width: int, channels: int, name: str = "output") -> Tensor:
        return Tensor(self.device.output(name, height, width, channels), np.zeros(2, np.float32))

    def scatter(self, x: Tensor, first: int, count: int) -> Tensor:
        """Copy `count` channels to a new image, which keeps the scale pair of `x`."""
        source = x.image
        address = self._zeros("input piece", source.height * up(source.width * count, 16))
        piece = target = self.device.image(address, source.height, source.width, count)
        if (has_row_gaps(source) or has_row_gaps(piece)) and "scatter-rows" in self.defects:
            source, target = dense(source), dense(piece)
        self.device.write_pixels(target, self.input_pixels(source)[:, :, first : first + count])
        self.device.flush(address)
        return Tensor(piece, x.pair)

    def submit(self, job: Job) -> None:
        self._steps.append(job)

    def join(self, pieces: list[Tensor], out: Tensor) -> None:
        """Queue a step in which the CPU concatenates the channels of `pieces` into `out`."""
        self._steps.append(_Join(pieces, out))

    def run(self) -> None:
        for step in self._steps:
            if isinstance(step, Job):
                pe, fields = PE_NAMES[type(step.fields)], step.fields._asdict()
                step.out.pair[:] = self.device.run(
                    pe, **fields, **step.inputs, result=step.out.image
                )
            else:
                self._join(*step)

    def _zeros(self, name: str, count: int) -> int:
        address = self.device.allocate(name, 2 * count)
        self.device.zero(address)
        return address

    def _join(self, pieces: list[Tensor], out: Tensor) -> None:
        pixels = np.concatenate([self.pixels(piece.image) for piece in pieces], axis=2)
        joined = self.device.image(out.image.address, *pixels.shape)
        if has_row_gaps(joined) and "concat-rows" in self.defects:
            joined = dense(joined)
        self.device.write_pixels(joined, pixels)
        self.device.flush(out.image.address)
        step = np.max([piece.pair[0] for piece in pieces])
        out.pair[:] = step, np.float32(1) / step

    def traced_jobs(self) -> list[dict[str, Any]]:
        """Return the jobs and their operands for a trace.

        Additions are left out, because their operands have not been computed yet.
        """
        jobs = (step for step in self._steps if isinstance(step, Job))
        return [self._traced(job) for job in jobs if not isinstance(job.fields, AddFields)]

    def _traced(self, job: Job) -> dict[str, Any]:
        fields = job.fields
        shape = (fields.image_h, up(fields.image_w * fields.image_channels, 16))
        image = self.device.read(job.inputs["image"], np.float16, math.prod(shape))
        buffers = {"image": image.reshape(shape)}
        for name, given in job.inputs.items():
            if name != "image":
                buffers[name] = given if isinstance(given, np.ndarray) else self._constants[given]
        return {"pe": PE_NAMES[type(fields)], "fields": fields._asdict(), "buffers": buffers}
