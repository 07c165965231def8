"""The interface between the KD host and device: the board's constants and the job descriptors."""

from typing import NamedTuple, TypeAlias

from kfuzz.devices.zynq.memory import up


class Board(NamedTuple):
    """The constants that a board reports at start-up. The defaults are the driver's own."""

    filter_cap: int = 2048
    column: int = 4

    @property
    def block(self) -> int:
        """The number of filter slots in a block. Each group of a job takes whole blocks."""
        return 4 * self.column

    def capacity(self, depth: int) -> int:
        """Return how many filters of `depth` weights one job can hold."""
        return min(self.filter_cap, self.filter_cap // (up(depth, 16) // 16) * self.block)


class ConvFields(NamedTuple):
    filter_num: int
    group_num: int
    dilation: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    image_channels: int
    image_h: int
    image_w: int
    pad_h: int
    pad_w: int
    relu: int


class DwconvFields(NamedTuple):
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    image_channels: int
    image_h: int
    image_w: int
    pad_h: int
    pad_w: int
    out_h: int
    out_w: int
    sub_conv_num: int
    relu: int


class ScaleFields(NamedTuple):
    wc_alignment: int
    channel_alignment: int
    image_channels: int
    image_h: int
    image_w: int
    pad_h: int = 0
    pad_w: int = 0


class AddFields(NamedTuple):
    image_channels: int
    image_h: int
    image_w: int
    relu: int
    const0: int = 0x3C00  # the float16 bits of 1
    const1: int = 0x3C00


Fields: TypeAlias = ConvFields | DwconvFields | ScaleFields | AddFields


PE_NAMES = {ConvFields: "conv", DwconvFields: "dwconv", ScaleFields: "scale", AddFields: "ew"}
