"""An input or output tensor of a kernel: its dtype and shape, in terms of the knobs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kfuzz.core.buffers import PLAIN
from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import Condition, Expression, parse_expression
from kfuzz.space.domains import Domain
from kfuzz.space.knobs import KnobList


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: Expression
    # Each item is one axis length, or a list of lengths if the rank varies. At most one is a list.
    shape: tuple[Expression | KnobList, ...]
    when: Condition | None = None  # for an optional input, when it is present
    order: str = "NCHW"  # the axis order of an image or a weight of that rank, or PLAIN
    transposed: Condition | None = None  # when its last two axes are swapped
    domain: Domain | None = None  # the values that it may hold, if not all those of its dtype

    @cached_property
    def varying_axes(self) -> KnobList | None:
        return next((axis for axis in self.shape if isinstance(axis, KnobList)), None)

    @property
    def is_image(self) -> bool:
        """Whether it has the axes that `order` names, as images and convolution weights do."""
        return self.order != PLAIN and len(self.shape) == len(self.order) and not self.varying_axes

    @cached_property
    def has_product(self) -> bool:
        return any(isinstance(axis, Expression) and len(axis.factors) > 1 for axis in self.shape)

    @property
    def written_shape(self) -> str:
        """The shape as messages print it, such as `[*batch, m, k]`."""
        axes = (f"*{axis.name}" if isinstance(axis, KnobList) else axis.text for axis in self.shape)
        return f"[{', '.join(axes)}]"

    def present(self, facts: Facts) -> bool:
        return self.when is None or bool(self.when.value(facts))

    def is_transposed(self, facts: Facts) -> bool:
        return self.transposed is not None and bool(self.transposed.value(facts))

    def dtype_at(self, facts: Facts) -> str:
        return str(self.dtype.value(facts))

    def axes_at(self, facts: Facts) -> list[Expression]:
        """Return the expression for each axis length in this case, outermost first."""
        axes: list[Expression] = []
        for axis in self.shape:
            if isinstance(axis, KnobList):
                axes += map(parse_expression, axis.names_at(facts))
            else:
                axes.append(axis)
        if self.is_transposed(facts):
            axes[-2:] = axes[-1], axes[-2]
        return axes

    def shape_at(self, facts: Facts) -> tuple[int, ...]:
        return tuple(axis.value(facts) for axis in self.axes_at(facts))

    # The *factored* form has an axis for each factor of a product such as `groups * group_channels`
    # and for each item that a list may have, and is never transposed. It has the same axes in every
    # case, which lets the data of one case be cut to fit another.

    @cached_property
    def factors(self) -> tuple[Expression, ...]:
        factors: list[Expression] = []
        for axis in self.shape:
            if isinstance(axis, KnobList):
                factors += map(parse_expression, axis.items[::-1] if axis.from_end else axis.items)
            else:
                factors += axis.factors
        return tuple(factors)

    def factored_shape(self, facts: Facts) -> tuple[int, ...]:
        varying = self.varying_axes
        absent = varying.items[facts[varying.length] :] if varying else ()
        return tuple(1 if factor.name in absent else factor.value(facts) for factor in self.factors)

    def factored(self, array: Array, facts: Facts) -> Array:
        plain = array.swapaxes(-2, -1) if self.is_transposed(facts) else array
        return plain.reshape(self.factored_shape(facts))

    def unfactored(self, array: Array, facts: Facts) -> Array:
        shape = self.shape_at(facts)
        if self.is_transposed(facts):
            return array.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-2, -1).copy()
        return np.asarray(array.reshape(shape), order="C")
