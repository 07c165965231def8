"""How a C kernel expects its tensors: axis order, alignment and allowed over-reads."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.core.packing import Packing

LAYOUTS = ("NCHW", "NHWC")
WEIGHT_LAYOUTS = ("OIHW", "OHWI", "1HWO", "IOHW", "HWIO")
PLAIN = "plain"  # the axis order of a tensor that is not an image, which no layout rearranges
SCRATCH_ALIGN = 16


@dataclass(frozen=True)
class Buffers:
    layout: str = "NCHW"
    weights: str | None = None  # the weights' layout; None keeps the case's own
    # One number for all buffers, or a number by buffer name, including "scratch". A tensor that is
    # not listed is aligned only to its element size.
    align: Mapping[str, int] | int = field(default_factory=dict)
    overread: Mapping[str, int] | int = field(default_factory=dict)  # bytes past the end
    packing: Packing = field(default_factory=Packing)
    image_order: str = "NCHW"  # axis order of the case's outputs; NCW or NCDHW for some kernels
    output_orders: Mapping[str, str] = field(default_factory=dict)  # of those that declare one

    @property
    def scratch(self) -> tuple[int, int]:
        """The scratch buffer's alignment and allowed over-read, in bytes."""
        return self.align_of("scratch", SCRATCH_ALIGN), self.overread_of("scratch")

    def align_of(self, name: str, default: int) -> int:
        return self.align if isinstance(self.align, int) else self.align.get(name, default)

    def overread_of(self, name: str) -> int:
        return self.overread if isinstance(self.overread, int) else self.overread.get(name, 0)

    def order_of(self, output: str) -> str:
        return self.output_orders.get(output, self.image_order)

    def axes(self, order: str, rank: int) -> tuple[int, ...]:
        """Return the permutation from a tensor's axis order in the case to the kernel's."""
        if order == PLAIN or rank != len(order):
            return tuple(range(rank))
        wanted = self.layout if order.startswith("NC") else self.weights
        if wanted is None:
            return tuple(range(rank))
        # In a layout's name, HW stands for however many spatial axes there are.
        return tuple(map(order.index, wanted.replace("1", "I").replace("HW", order[2:])))

    def arranged(self, array: Array, order: str) -> Array:
        """Return the array as it lies in the kernel's memory: transposed, then packed."""
        moved = np.asarray(array.transpose(self.axes(order, array.ndim)), order="C")
        return self.packing.packed(moved)

    def restored(self, output: str, flat: Array, shape: tuple[int, ...]) -> Array:
        """Convert an output from the kernel's flat layout to the case's shape and axis order."""
        axes = self.axes(self.order_of(output), len(shape))
        written = flat.reshape([shape[axis] for axis in axes])
        return np.asarray(written.transpose(np.argsort(axes).tolist()), order="C")


def c_values(kernel: str, names: Iterable[str], facts: Facts) -> str:
    """Encode a case's parameters and sizes as the text that `kfuzz_int` and the like parse."""
    return " ".join([f"kernel={kernel}", *(f"{name}={_c_value(facts[name])}" for name in names)])


def _c_value(value: str | float) -> str | int:
    if isinstance(value, str):
        return value
    return f"#{struct.pack('>d', value).hex()}" if isinstance(value, float) else int(value)
