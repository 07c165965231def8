"""How a C kernel takes its tensors: the order of their axes, their alignment, and over-reads."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.core.packing import Packing

LAYOUTS = ("NCHW", "NHWC")
WEIGHT_LAYOUTS = ("OIHW", "OHWI", "1HWO", "IOHW", "HWIO")
PLAIN = "plain"  # the order of a tensor that is no image, and that no layout rearranges
SCRATCH_ALIGN = 16


@dataclass(frozen=True)
class Buffers:
    layout: str = "NCHW"
    weights: str | None = None  # by default, as the case has them
    # One number for every buffer, or a number by buffer, "scratch" included. One that is left out
    # is aligned to its element and no more.
    align: Mapping[str, int] | int = field(default_factory=dict)
    overread: Mapping[str, int] | int = field(default_factory=dict)  # bytes past its end
    packing: Packing = field(default_factory=Packing)
    image_order: str = "NCHW"  # of the case's outputs, which is NCW or NCDHW for some kernels

    @property
    def scratch(self) -> tuple[int, int]:
        """The alignment of scratch, and its over-read."""
        return self.align_of("scratch", SCRATCH_ALIGN), self.overread_of("scratch")

    def align_of(self, name: str, default: int) -> int:
        return self.align if isinstance(self.align, int) else self.align.get(name, default)

    def overread_of(self, name: str) -> int:
        return self.overread if isinstance(self.overread, int) else self.overread.get(name, 0)

    def axes(self, order: str | None, rank: int) -> tuple[int, ...]:
        """Which of the case's axes each of the kernel's is.

        `order` is that of an `Input`, or None for an output.
        """
        order = order or self.image_order
        if order == PLAIN or rank != len(order):
            return tuple(range(rank))
        wanted = self.layout if order.startswith("NC") else self.weights
        if wanted is None:
            return tuple(range(rank))
        # In a layout's name, HW stands for however many spatial axes there are.
        return tuple(map(order.index, wanted.replace("1", "I").replace("HW", order[2:])))

    def arranged(self, array: Array, order: str | None = None) -> Array:
        """As the kernel's memory holds it: in its layout, and then packed."""
        moved = np.asarray(array.transpose(self.axes(order, array.ndim)), order="C")
        return self.packing.packed(moved)

    def restored(self, flat: Array, shape: tuple[int, ...]) -> Array:
        """An output of the case's shape, from its elements as the kernel wrote them."""
        axes = self.axes(None, len(shape))
        written = flat.reshape([shape[axis] for axis in axes])
        return np.asarray(written.transpose(np.argsort(axes).tolist()), order="C")


def c_values(kernel: str, names: Iterable[str], facts: Facts) -> str:
    """A case's parameters and sizes, as `kfuzz_int` and its siblings read them."""
    return " ".join([f"kernel={kernel}", *(f"{name}={_c_value(facts[name])}" for name in names)])


def _c_value(value: str | float) -> str | int:
    if isinstance(value, str):
        return value
    return f"#{struct.pack('>d', value).hex()}" if isinstance(value, float) else int(value)
