"""Turns a node of either format into a layer, with the reader of its operator."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from kfuzz.operators.model_nodes import LeftOut, Node, Operation
from kfuzz.operators.parts import Parts, parts_with_readers
from kfuzz.project.given.layer import Layer

AnyNode = TypeVar("AnyNode", bound=Node)
# What a reader or a count raises on a node whose attributes or ranks make no sense.
MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Readers(Generic[AnyNode]):
    """The readers of one format."""

    def __init__(self, of: Callable[[Parts], Mapping[str, Callable[[AnyNode], Operation]]]) -> None:
        self._readers: dict[str, Callable[[AnyNode], Operation]] = {}
        self._kernels: dict[str, tuple[str, ...]] = {}
        for kernel, parts in parts_with_readers().items():
            for operator, reader in of(parts).items():
                self._readers[operator] = reader
                self._kernels[operator] = (*self._kernels.get(operator, ()), kernel)

    def layer(self, name: str, operator: str, node: AnyNode, defaults: Mapping[str, Any]) -> Layer:
        """Return a node's layer, without its formats. `defaults` are those of its attributes."""
        if operator not in self._readers:
            reason = f"kfuzz has no kernel for {operator[:80]}, or reads none from it"
            return Layer(name, left_out=reason)
        read_by = self._kernels[operator]
        try:
            kernel, shapes, params = self._readers[operator](node)
            node.check_all_read(defaults)
            if any(0 in shape for shape in shapes.values()):
                raise LeftOut("an input is empty")
        except LeftOut as reason:
            return Layer(name, left_out=str(reason), read_by=read_by)
        except MISFITS:
            return Layer(name, left_out="its attributes do not fit its inputs", read_by=read_by)
        return Layer(name, kernel, shapes, params, remarks=tuple(node.remarks), read_by=(kernel,))


def counted(count: Callable[[AnyNode], int | None], node: AnyNode) -> int | None:
    """Return a node's multiply-adds, or None if a shape that the count needs is not known."""
    try:
        work = count(node)
        return work if work is None or 0 <= work < 2**63 else None  # or run.json could not hold it
    except (LeftOut, *MISFITS):
        return None
