"""What the host and the device agree on: the board's constants and the job descriptors."""

from typing import NamedTuple, TypeAlias

from kfuzz.devices.zynq.memory import up


class Board(NamedTuple):
    """What a board reports at start-up. The defaults are those compiled into the driver."""

    filter_cap: int = 2048
    column: int = 4

    @property
    def block(self) -> int:
        """Each group of a job takes a whole number of blocks of this many filter slots."""
        return 4 * self.column

    def capacity(self, depth: int) -> int:
        """The filter slots of one job, when a filter has `depth` weights."""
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


Fields: TypeAlias = ConvFields | DwconvFields | ScaleFields | AddFields


class Job(NamedTuple):
    """The type of `fields` selects the PE. Everything else is an address."""

    fields: Fields
    buffers: dict[str, int]  # what it reads, by name
    out: int
    out_scale: int
