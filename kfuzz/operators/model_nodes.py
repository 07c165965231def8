"""One node of an ONNX or TensorFlow Lite graph, as an operator's model reader sees it.

A node records the attributes and inputs that its reader looks at. If the reader passes over one
that could matter, the layer is left out, so that no reader can drop one silently.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int, ...]
# What a reader returns: a kernel's name, the shapes of its inputs, and its parameters.
Operation: TypeAlias = tuple[str, dict[str, Shape], dict[str, Any]]


class LeftOut(Exception):
    """A layer that no kernel can express. The message gives the reason."""


class Attributes(Mapping[str, Any]):
    """A node's attributes, and a record of those that have been read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self.unread = dict(values)

    def __getitem__(self, name: str) -> Any:
        self.unread.pop(name, None)
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True)
class Operand:
    """What is known of one input or output of a node."""

    dtype: str | None = None
    shape: Shape | None = None
    why_no_shape: str = "the shape of an input is not known"
    values: Callable[[], list[Any] | None] = lambda: None  # of a small constant, flattened


@dataclass(frozen=True, kw_only=True)
class Node:
    """What the nodes of both formats share. Inputs are numbered from 0."""

    inputs: list[Operand | None]  # None stands for an optional input that is absent
    output: Operand  # the first one
    attributes: Attributes
    inputs_read: set[int] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def dtype(self, index: int) -> str | None:
        return self._input(index).dtype

    def shape(self, index: int) -> Shape:
        return _shape_of(self._input(index))

    def output_shape(self) -> Shape:
        return _shape_of(self.output)

    def operands(self, *names: str) -> dict[str, Shape]:
        """Return the inputs' shapes under these names. All but the first may be absent."""
        return {name: self.shape(i) for i, name in enumerate(names) if i == 0 or self.has(i)}

    def constant(self, index: int) -> list[Any]:
        """Return the values of an input that is a small constant, as a flat list."""
        if (values := self._input(index).values()) is None:
            raise LeftOut("a parameter is not a constant")
        return values

    def ignore(self, *what: str | int) -> None:
        """Declare that these attributes, or the inputs with these indices, change nothing."""
        for item in what:
            if isinstance(item, int):
                self.inputs_read.add(item)
            else:
                self.attributes.get(item)

    def remark(self, text: str) -> None:
        """Say how the case will differ from the layer. The text follows the word "passed"."""
        self.remarks.append(text)

    def check_all_read(self, defaults: Mapping[str, Any]) -> None:
        """Raise LeftOut for an unread input, or an unread attribute that is not at its default."""
        for name, value in self.attributes.unread.items():
            if name not in defaults or value != defaults[name]:
                text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
                shown = " ".join(text.split())[:40]
                raise LeftOut(f"the kernel has nothing for its attribute {name[:80]} = {shown}")
        for index in range(len(self.inputs)):
            if self.has(index) and index not in self.inputs_read:
                raise LeftOut(f"the kernel has nothing for its input {index}")

    def _input(self, index: int) -> Operand:
        if index >= len(self.inputs) or (operand := self.inputs[index]) is None:
            raise LeftOut(f"it lacks its input {index}")
        self.inputs_read.add(index)
        return operand


def _shape_of(operand: Operand) -> Shape:
    if operand.shape is None:
        raise LeftOut(operand.why_no_shape)
    return operand.shape


@dataclass(frozen=True, kw_only=True)
class OnnxNode(Node):
    """One node of an ONNX graph. Its string attributes are bytes."""

    opset: int

    def axis(self, default: int) -> int:
        """Return the attribute `axis`, counted from the start of the first input's shape."""
        return range(len(self.shape(0)))[int(self.attributes.get("axis", default))]

    def keeps_dims(self) -> bool:
        return bool(self.attributes.get("keepdims", 1))


@dataclass(frozen=True, kw_only=True)
class TfliteNode(Node):
    """One operator of a TensorFlow Lite graph.

    Its attributes are its options, under the schema's names, such as `stride_h`. kfuzz itself
    reads `fused_activation_function`.
    """

    def image(self, index: int) -> Shape:
        """Return the shape of an input whose channels come last, with them second as in kfuzz."""
        batch, *sizes, channels = self.shape(index)
        return batch, channels, *sizes
