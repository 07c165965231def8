"""One node of an ONNX or TensorFlow Lite graph, as an operator's model reader sees it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.size_limits import MAX_RANK

Shape: TypeAlias = tuple[int, ...]
# What a reader returns: a kernel's name, the shapes of its inputs, and its parameters.
Operation: TypeAlias = tuple[str, dict[str, Shape], dict[str, Any]]


class LeftOut(Exception):
    """A layer that no kernel can express. The message gives the reason."""


@dataclass(frozen=True)
class OnnxNode:
    """One node of an ONNX graph. Its inputs are numbered from 0.

    The tables that are keyed by tensor name cover the whole graph.
    """

    inputs: list[str]
    output: str  # the name of the first output
    attributes: dict[str, Any]
    shapes: dict[str, Shape]
    dtypes: dict[str, str | None]
    constants: dict[str, list[Any]]
    opset: int

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and bool(self.inputs[index])

    def shape(self, index: int) -> Shape:
        if not self.has(index) or self.inputs[index] not in self.shapes:
            raise LeftOut("the shape of an input is not fixed")
        return self.shapes[self.inputs[index]]

    def output_shape(self) -> Shape:
        if self.output not in self.shapes:
            raise LeftOut("the shape of its output is not fixed")
        return self.shapes[self.output]

    def operands(self, *names: str) -> dict[str, Shape]:
        """Return the inputs' shapes under these names. All but the first may be absent."""
        return {name: self.shape(i) for i, name in enumerate(names) if i == 0 or self.has(i)}

    def constant(self, index: int) -> list[Any]:
        if not self.has(index) or self.inputs[index] not in self.constants:
            raise LeftOut("a parameter is not a constant")
        return self.constants[self.inputs[index]]

    def axis(self, default: int) -> int:
        """Return the attribute `axis`, counted from the start of the first input's shape."""
        return int(self.attributes.get("axis", default) % len(self.shape(0)))

    def keeps_dims(self) -> bool:
        return bool(self.attributes.get("keepdims", 1))


@dataclass(frozen=True)
class TfliteNode:
    """An operator in a flat buffer, whose inputs are numbered from 0."""

    schema: Any
    model: Any
    graph: Any
    operator: Any

    def has(self, index: int) -> bool:
        return bool(index < self.operator.InputsLength() and self.operator.Inputs(index) >= 0)

    def tensor(self, index: int) -> Any:
        return self.graph.Tensors(self.operator.Inputs(index))

    def shape(self, index: int) -> Shape:
        tensor = self.tensor(index)
        if tensor.ShapeLength() > MAX_RANK:
            raise LeftOut(f"an input has more than {MAX_RANK} axes")
        shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
        if min(shape, default=1) < 1:
            raise LeftOut("the shape of an input is not fixed")
        return shape

    def image(self, index: int) -> Shape:
        """Return the shape of an NHWC input in kfuzz's order, which is NCHW."""
        batch, height, width, channels = self.shape(index)
        return batch, channels, height, width

    def constant(self, index: int) -> list[int]:
        buffer = self.model.Buffers(self.tensor(index).Buffer())
        if not 0 < buffer.DataLength() <= 2 * 8 * MAX_RANK:  # at most two int64 pads for each axis
            raise LeftOut("a parameter is not a constant")
        is_int64 = self.tensor(index).Type() == self.schema.TensorType.INT64
        return list(np.frombuffer(buffer.DataAsNumpy(), "<i8" if is_int64 else "<i4").tolist())

    def options(self, name: str) -> Any:
        options, table = getattr(self.schema, f"{name}Options")(), self.operator.BuiltinOptions()
        if table is None:
            raise LeftOut("it has no options")
        options.Init(table.Bytes, table.Pos)
        return options
