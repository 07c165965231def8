"""V2's alignment: it pads each pixel's channels, where V1 pads each row."""

import numpy as np

from kfuzz.devices.zynq.memory import Image, up

MULTIPLIERS = 1024  # shared out between the lanes of a pixel and the filters that work at once
MAX_LANES = 128
FLOAT16, FLOAT32 = 0, 1  # a bypass's data types
HWC, CHW = 0, 1  # and its layout types


def lanes(channels: int) -> int:
    """How many channels are worked on at once."""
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
