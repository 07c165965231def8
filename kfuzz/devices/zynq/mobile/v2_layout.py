"""V2's memory layout, which pads each pixel's channels where V1 pads each row."""

import numpy as np

from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import up

MULTIPLIERS = 1024  # the number of lanes times the number of filters computed in parallel
MAX_LANES = 128
FLOAT16, FLOAT32 = 0, 1  # a bypass's data types
HWC, CHW = 0, 1  # a bypass's layout types


def lanes(channels: int) -> int:
    """Return how many channels the PE processes in parallel."""
    for count in (16, 32, 64):
        if channels <= count:
            return count
    return MAX_LANES


def stored_channels(channels: int) -> int:
    return up(channels, lanes(channels))


def stored_filters(filters: int, channels: int) -> int:
    return up(filters, MULTIPLIERS // lanes(channels))


def image(address: int, height: int, width: int, channels: int, dtype: type = np.float16) -> Image:
    pitch = stored_channels(channels)
    return Image(address, height, width, channels, width * pitch, pitch, dtype)
