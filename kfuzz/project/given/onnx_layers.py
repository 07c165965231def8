"""Reads the layers of an ONNX model. It uses their shapes and attributes, but not the weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from kfuzz.core.errors import UsageError
from kfuzz.operators.model_nodes import Attributes, OnnxNode
from kfuzz.project.given import onnx_contrib, onnx_work
from kfuzz.project.given.dims import Sizes
from kfuzz.project.given.layer import Layer
from kfuzz.project.given.onnx_file import every_node, load, subgraphs
from kfuzz.project.given.onnx_formats import RESHAPES, Quantizers
from kfuzz.project.given.onnx_tensors import Tensors, operator_of
from kfuzz.project.given.readers import Readers, counted


class _Places(NamedTuple):
    """The indices of the inputs of an operator that also takes scales or zero points."""

    operands: tuple[int, ...]
    zero_points: tuple[int, ...]
    inputs: int  # how many it has in all


_PLACES = {
    "QLinearConv": _Places((0, 3, 8), (2, 5, 7), 9),
    "QLinearMatMul": _Places((0, 3), (2, 5, 7), 8),
    "ConvInteger": _Places((0, 1), (2, 3), 4),
    "MatMulInteger": _Places((0, 1), (2, 3), 4),
}


def read(path: Path, sizes: Sizes) -> list[Layer]:
    try:
        import_module("onnx")
    except ModuleNotFoundError:
        raise UsageError("needs the package onnx. Run: pip install onnx") from None
    try:
        return _Walk(load(path), sizes).layers()
    except (UsageError, OSError, MemoryError):
        raise
    except Exception as error:  # protobuf's, and those of ONNX's C++
        raise UsageError(f"is not an ONNX model, or is damaged: {str(error)[:300]}") from None


class _Walk:
    """One pass over a model's nodes, in order."""

    def __init__(self, model: Any, sizes: Sizes) -> None:
        self.graph, self.tensors = model.graph, Tensors(model, sizes)
        nodes = list(every_node(model.graph.node))
        self.quantizers = Quantizers(nodes, self.tensors)
        self.used = {name for node in nodes for name in node.input}
        self.used |= {each.name for each in model.graph.output}
        self.readers = Readers(lambda parts: parts.onnx)

    def layers(self) -> list[Layer]:
        # The formats come last, because a layer's output type may be that of a later node.
        found = list(self._walk(self.graph))
        return [
            replace(layer, **self._formats(node)) if layer.kernel else layer
            for layer, node in found
        ]

    def _walk(self, graph: Any) -> Iterator[tuple[Layer, Any]]:
        for node in graph.node:
            operator = operator_of(node)
            if operator == "If":
                yield from self._branches(node)
                continue
            is_defined = self.tensors.schema(node) is not None
            output = None if is_defined else onnx_contrib.first_output(operator, self._view(node))
            self.tensors.add(node, output)
            self.quantizers.follow(node)
            is_folded = node.output and self.tensors.static.issuperset(node.output)
            if not (is_folded or operator in RESHAPES):
                yield self._layer(node), node

    def _branches(self, node: Any) -> Iterator[tuple[Layer, Any]]:
        """Read the branch that is taken, or both if that depends on the data."""
        branches = {attribute.name: attribute.g for attribute in node.attribute}
        taken = [branches["then_branch"], branches["else_branch"]]
        if condition := self.tensors.values(node.input[0]):
            del taken[bool(condition[0])]
        for branch in taken:
            self.tensors.enter(branch)
            yield from self._walk(branch)
        for index, name in enumerate(node.output):
            self.tensors.add_choice(name, [branch.output[index].name for branch in taken])

    def _view(self, node: Any) -> OnnxNode:
        value_of, operand = import_module("onnx.helper").get_attribute_value, self.tensors.operand
        view = OnnxNode(
            inputs=[operand(name) if name else None for name in _operands(node)],
            output=operand(next(iter(node.output), "")),
            attributes=Attributes({each.name: value_of(each) for each in node.attribute}),
            opset=self.tensors.opset,
        )
        view.ignore("consumed_inputs")  # a hint about memory, in the first opsets
        return view

    def _layer(self, node: Any) -> Layer:
        operator, view = operator_of(node), self._view(node)
        if self._has_several_zero_points(node):
            view.remark("with one zero point for each tensor")
        if self.used.intersection(filter(None, node.output[1:])):
            view.remark("for its first output only")
        name = str(node.name or next(iter(node.output), "") or operator)
        layer = self.readers.layer(name, operator, view, _defaults(self.tensors.schema(node)))
        return replace(layer, multiply_adds=self._multiply_adds(node))

    def _has_several_zero_points(self, node: Any) -> bool:
        places = _PLACES.get(operator_of(node))
        indices = (i for i in places.zero_points if i < len(node.input)) if places else ()
        return any(
            max(self.tensors.shape(name) or (1,)) > 1
            and len(set(self.tensors.values(name) or ())) != 1
            for name in (node.input[index] for index in indices)
        )

    def _multiply_adds(self, node: Any) -> int | None:
        if bodies := subgraphs(node):  # a loop, whose number of trips is not known
            inner = every_node(each for body in bodies for each in body.node)
            is_free = all(
                self.tensors.schema(each) and not onnx_work.is_product(each.op_type)
                for each in inner
            )
            return 0 if is_free else None
        count = onnx_work.multiply_adds if self.tensors.schema(node) else onnx_contrib.multiply_adds
        return counted(partial(count, operator_of(node)), self._view(node))

    def _formats(self, node: Any) -> dict[str, Any]:
        output = next(iter(node.output), "")
        return self.quantizers.formats(node.op_type, _operands(node), output)._asdict()


def _operands(node: Any) -> list[str]:
    """Return the names of a node's inputs, without its scales and zero points."""
    if (places := _PLACES.get(operator_of(node))) is None:
        return list(node.input)
    known = [node.input[index] for index in places.operands if index < len(node.input)]
    return [*known, *node.input[places.inputs :]]


@cache
def _defaults(schema: Any) -> dict[str, Any]:
    if schema is None:
        return {}
    value_of = import_module("onnx.helper").get_attribute_value
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: value_of(default) for name, default in defaults.items() if default.type}
