"""The four CV18xx chips, as measured on Sophgo's simulator."""

from dataclasses import dataclass

LANE_BYTES = 32768  # the size of one lane's local memory
ALIGNMENT = 16  # each channel of an aligned tensor starts at a multiple of this many bytes
MAX_PAD = 15
MAX_RSHIFT = 31
MAX_MAC_RSHIFT = 15
MAX_EXTENT = 4063  # the largest height or width of an input, a weight or an output
MAX_COUNT = 4095  # the largest batch size or channel count


@dataclass(frozen=True, kw_only=True)
class Chip:
    name: str
    lanes: int
    max_stride: int
    max_ins: int  # applies to both ins and ins_last
    max_dilation: int
    # The three newer chips have min pooling, and can shift left before a multiplier.
    is_newer: bool = True


CHIPS = {
    chip.name: chip
    for chip in (
        Chip(name="cv183x", lanes=32, max_stride=15, max_ins=15, max_dilation=16, is_newer=False),
        Chip(name="cv182x", lanes=8, max_stride=31, max_ins=14, max_dilation=15),
        Chip(name="cv181x", lanes=8, max_stride=31, max_ins=14, max_dilation=15),
        Chip(name="cv180x", lanes=2, max_stride=31, max_ins=14, max_dilation=15),
    )
}
