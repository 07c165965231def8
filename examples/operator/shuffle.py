"""An operator that kfuzz does not have, and a model of a device that runs it with a fault."""

import numpy as np

import kfuzz

LANES = 4


def reference(x, block):
    """Depth to space: each block * block channels become a square of pixels."""
    batch, channels, height, width = x.shape
    split = x.reshape(batch, channels // block**2, block, block, height, width)
    return split.transpose(0, 1, 4, 2, 5, 3).reshape(batch, -1, height * block, width * block)


def device(x, block):
    """Its DMA engine copies a row at a time, in bursts of LANES elements."""
    batch, channels, height, width = x.shape
    y = np.zeros((batch, channels // block**2, height * block, width * block), x.dtype)
    for channel in range(channels):
        plane, (row, column) = channel // block**2, divmod(channel % block**2, block)
        for start in range(0, width, LANES):
            burst = x[:, channel, :, start : start + LANES]
            first = start * min(block, 2) + column  # the address unit's multiplier is too narrow
            y[:, plane, row::block, first : first + burst.shape[-1] * block : block] = burst
    return y


kfuzz.add_kernel(
    "my.depth_to_space",
    reference,
    inputs={"x": ("dtype", ("batch", "channels", "height", "width"))},
    knobs={
        "dtype": ("int8", "float16"),
        "batch": range(1, 4),
        "channels": range(1, 129),
        "height": range(1, 33),
        "width": range(1, 33),
        "block": range(1, 5),
    },
    rules=["channels % (block * block) == 0"],
)
kfuzz.add_target("dma", device, kernels=["my.depth_to_space"], tiles={"width": LANES})
