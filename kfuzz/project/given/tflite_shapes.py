"""Works out the shapes in a TensorFlow Lite graph, and which of its tensors are static."""

import math
from dataclasses import replace
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_ELEMENTS
from kfuzz.operators.model_nodes import Operand, Shape
from kfuzz.project.given.dims import Axis, Sizes
from kfuzz.project.given.tflite_file import UNKNOWN, Graph, Operator
from kfuzz.project.given.tflite_runtime import CannotResize, resized_shapes

_IMPURE = ("RANDOM_", "MULTINOMIAL", "READ_VARIABLE", "HASHTABLE", UNKNOWN)
_SIZED_BY_DATA = ("WHERE", "UNIQUE", "NON_MAX_SUPPRESSION", "SEGMENT_SUM", "WHILE", "IF", UNKNOWN)
# The operators whose output's shape follows from the values of their inputs, from this index on.
_SIZED_BY_INPUTS = {
    **dict.fromkeys(("RANGE", "FILL"), 0),
    **dict.fromkeys(("RESHAPE", "SLICE", "STRIDED_SLICE", "SPLIT_V", "TILE", "BROADCAST_TO"), 1),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD", "TOPK_V2"), 1),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), 1),
}


def _sizing_inputs(operator: Operator) -> list[int]:
    return operator.inputs[_SIZED_BY_INPUTS.get(operator.kind, len(operator.inputs)) :]


class Shapes:
    """The tensors of one graph. Those with dynamic axes have no shape until it is resized."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._resized: dict[int, Shape] = {}
        self._computed_statically: set[int] = set()
        self._sized_by_data: set[int] = set()
        for operator in graph.operators:
            self._follow(operator)

    def is_static(self, index: int) -> bool:
        """Return whether a tensor depends only on constants and shapes."""
        return index < 0 or index in self._computed_statically or self._is_constant(index)

    def operand(self, index: int) -> Operand:
        tensor = self._graph.tensor(index)
        if index in self._sized_by_data:
            return replace(tensor.operand, shape=None, why_no_shape="a size depends on the data")
        if index in self._resized:
            return replace(tensor.operand, shape=self._resized[index])
        if tensor.dynamic_axes:
            why = "it has a dynamic axis that does not follow from the main graph's inputs"
            return replace(tensor.operand, shape=None, why_no_shape=why)
        return tensor.operand

    def resize(self, path: Path, sizes: Sizes) -> None:
        """Give the main graph's dynamic inputs their sizes, and find every shape that follows."""
        graph = self._graph
        axes = {index: self._axes(index) for index in graph.inputs}
        sizes.require([axis for dynamic in axes.values() for axis in dynamic])
        inputs = {index: list(self._stored(index)) for index in axes if axes[index]}
        for index, shape in inputs.items():
            for axis in axes[index]:
                shape[axis.position] = sizes.of(axis) or 0
            if math.prod(shape) > MAX_ELEMENTS:
                raise UsageError(f"has an input past the limit of {MAX_ELEMENTS:,} elements")
        sizes.check_all_used()
        if not inputs:
            return
        try:
            self._resized = resized_shapes(path, inputs, self._must_run())
        except CannotResize as reason:
            if any(tuple(shape) != self._stored(index) for index, shape in inputs.items()):
                raise UsageError(f"LiteRT cannot give it these sizes: {reason}") from None
            used = (i for operator in graph.operators for i in operator.inputs + operator.outputs)
            self._resized = {
                index: self._stored(index)
                for index in used
                if index >= 0 and (index in inputs or graph.tensor(index).dynamic_axes == (0,))
            }
            sizes.notes.append(f"Its stored shapes were used, as LiteRT cannot run it: {reason}")

    def _must_run(self) -> bool:
        """Return whether the graph computes a shape, which LiteRT then finds only by running it."""
        return bool(self._sized_by_data) or any(
            operator.kind == "SHAPE" or not all(map(self._is_constant, _sizing_inputs(operator)))
            for operator in self._graph.operators
        )

    def _is_constant(self, index: int) -> bool:
        return index < 0 or self._graph.tensor(index).is_constant

    def _stored(self, index: int) -> Shape:
        return self._graph.tensor(index).operand.shape or ()

    def _axes(self, index: int) -> list[Axis]:
        tensor, rank = self._graph.tensor(index), len(self._stored(index))
        return [Axis(tensor.name or str(index), axis, rank) for axis in tensor.dynamic_axes]

    def _follow(self, operator: Operator) -> None:
        kind, inputs = operator.kind, operator.inputs
        is_pure = bool(inputs) and not kind.startswith(_IMPURE)
        if kind in ("SHAPE", "RANK") or (is_pure and all(map(self.is_static, inputs))):
            self._computed_statically.update(operator.outputs)
        if (
            kind.startswith(_SIZED_BY_DATA)
            or not all(map(self.is_static, _sizing_inputs(operator)))
            or not self._sized_by_data.isdisjoint(inputs)
        ):
            self._sized_by_data.update(
                index
                for index in operator.outputs
                if index >= 0 and (kind == "SHAPE" or self._graph.tensor(index).dynamic_axes)
            )
