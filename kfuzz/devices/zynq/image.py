"""Where an image lies in device memory, and how its rows and pixels are padded."""

from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault


class Image(NamedTuple):
    """The address and layout of an image in HWC order. Pitches are in elements."""

    address: int
    height: int
    width: int
    channels: int
    row_pitch: int
    pixel_pitch: int
    dtype: type = np.float16

    @property
    def row_bytes(self) -> int:
        return self.row_pitch * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.height * self.row_bytes


def check_layout(image: Image) -> None:
    if min(image.height, image.width, image.channels) < 1:
        shape = f"{image.channels}x{image.height}x{image.width}"
        raise Fault(f"a job has an image of {shape}", "invalid-job", "empty image")
    if image.row_pitch < image.width * image.pixel_pitch or image.pixel_pitch < image.channels:
        raise Fault("a job's pitch is less than what it holds", "invalid-job", "pitch")


def pixels_of(image: Image, elements: Array) -> Array:
    """Return a view of an image's elements without the padding, as [height, width, channels]."""
    used = elements.reshape(image.height, image.row_pitch)[:, : image.width * image.pixel_pitch]
    return used.reshape(image.height, image.width, image.pixel_pitch)[:, :, : image.channels]


def bytes_of(image: Image, pixels: Array) -> Array:
    """Lay out `pixels`, of shape [height, width, channels], with zeros as the padding."""
    elements: Array = np.zeros(image.height * image.row_pitch, image.dtype)
    pixels_of(image, elements)[...] = pixels
    return elements.view(np.uint8)
