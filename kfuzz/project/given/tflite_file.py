"""Reads the tensors and operators of a TensorFlow Lite file into plain records."""

import re
from collections.abc import Iterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_CONSTANT, MAX_LAYERS, MAX_MODEL_RANK
from kfuzz.operators.model_nodes import Operand, Shape

UNKNOWN = "the operator "  # how the kind of a custom or newer operator starts
_CONSTANT_TYPES = ("int8", "uint8", "int16", "int32", "int64", "float16", "float32")
_VTABLE_HEAD = 4  # bytes before the offsets of a table's fields, which take two each


class Tensor(NamedTuple):
    name: str
    operand: Operand  # in whose shape a dynamic axis has a placeholder
    dynamic_axes: tuple[int, ...]
    is_constant: bool
    is_sparse: bool
    quantization: tuple[float, int] | None  # its first scale and zero point


class Operator(NamedTuple):
    kind: str
    inputs: list[int]  # indices of tensors, with -1 for an absent one
    outputs: list[int]
    options: dict[str, Any]
    defaults: dict[str, Any]


class Graph:
    """A subgraph. Its tensors are read when they are first used."""

    def __init__(self, schema: Any, data: bytes, model: Any, graph: Any) -> None:
        self._schema, self._data, self._model, self._graph = schema, data, model, graph
        self.tensor = cache(self._tensor)
        self.inputs = _vector(graph, "Inputs", MAX_LAYERS)
        self.operators = [
            self._operator(graph.Operators(place)) for place in range(graph.OperatorsLength())
        ]

    def _tensor(self, index: int) -> Tensor:
        if not 0 <= index < self._graph.TensorsLength():
            raise ValueError(f"there is no tensor {index}")
        tensor = self._graph.Tensors(index)
        shape: Shape = tuple(_vector(tensor, "Shape", MAX_MODEL_RANK))
        signature = _vector(tensor, "ShapeSignature", MAX_MODEL_RANK)
        signature = signature if len(signature) == len(shape) else list(shape)
        dtype = names_of(self._schema.TensorType).get(tensor.Type(), "").lower()
        content = self._content(tensor.Buffer())
        is_external = hasattr(tensor, "ExternalBuffer") and tensor.ExternalBuffer()
        scales = tensor.Quantization()
        is_quantized = scales and scales.ScaleLength() and scales.ZeroPointLength()
        return Tensor(
            (tensor.Name() or b"").decode(errors="replace"),
            Operand(dtype or None, shape, values=partial(_values, content, dtype, shape)),
            tuple(axis for axis, length in enumerate(signature) if min(length, shape[axis]) < 0),
            bool(len(content) or is_external or shape == (0,)) and not tensor.IsVariable(),
            tensor.Sparsity() is not None,
            (scales.Scale(0), scales.ZeroPoint(0)) if is_quantized else None,
        )

    def _content(self, index: int) -> Any:
        if not 0 <= index < self._model.BuffersLength():
            return b""
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:  # a large model keeps its data after the flat buffer
            if buffer.Offset() + buffer.Size() > len(self._data):
                raise ValueError("a tensor's data lies past the end of the file")
            return memoryview(self._data)[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return buffer.DataAsNumpy() if buffer.DataLength() else b""

    def _operator(self, operator: Any) -> Operator:
        code = self._model.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = names_of(self._schema.BuiltinOperator).get(number, f"{UNKNOWN}{number}")
        if kind == "CUSTOM":
            kind = f"{UNKNOWN}{(code.CustomCode() or b'').decode(errors='replace')}"
        inputs, outputs = (_vector(operator, name, MAX_LAYERS) for name in ("Inputs", "Outputs"))
        return Operator(kind, inputs, outputs, *self._options(operator))

    def _options(self, operator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return an operator's options and their defaults, under the schema's names."""
        schema, table = self._schema, operator.BuiltinOptions()
        if table is None or not operator.BuiltinOptionsType():
            return {}, {}
        name = names_of(schema.BuiltinOptions).get(operator.BuiltinOptionsType())
        if name is None:
            return {"options": "unknown"}, {}
        record = getattr(schema, f"{name}T")
        options, defaults = _fields(record.InitFromBuf(table.Bytes, table.Pos)), _fields(record())
        # A newer converter may have written fields that the installed schema lacks.
        slots: list[int] = []
        getattr(schema, f"{name}Start")(SimpleNamespace(StartObject=slots.append))
        for slot in range(slots[0], slots[0] + 8):
            if table.Offset(_VTABLE_HEAD + 2 * slot):
                options[f"number {slot}"] = "unknown"
        return options, defaults


def graphs(schema: Any, data: bytes) -> Iterator[Graph]:
    model, count = schema.Model.GetRootAs(data), 0
    for graph in map(model.Subgraphs, range(min(model.SubgraphsLength(), MAX_LAYERS))):
        if (count := count + graph.OperatorsLength()) > MAX_LAYERS:
            raise UsageError(f"has more than the limit of {MAX_LAYERS:,} layers, or is damaged")
        yield Graph(schema, data, model, graph)


@cache
def names_of(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name[0] != "_"}


def _vector(table: Any, name: str, limit: int) -> list[int]:
    if (length := getattr(table, f"{name}Length")()) > limit:
        raise UsageError(f"has a list of more than {limit:,} axes or tensors, or is damaged")
    return list(getattr(table, f"{name}AsNumpy")().tolist()) if length else []


def _fields(record: Any) -> dict[str, Any]:
    return {
        re.sub("[A-Z]", r"_\g<0>", name).lower(): (
            value.tolist() if isinstance(value, np.ndarray) else value
        )
        for name, value in vars(record).items()
    }


def _values(content: Any, dtype: str, shape: Shape) -> list[Any] | None:
    if dtype not in _CONSTANT_TYPES or len(content) > MAX_CONSTANT * np.dtype(dtype).itemsize:
        return None
    values = np.frombuffer(content, np.dtype(dtype).newbyteorder("<"))
    return list(values.tolist()) if values.size or shape == (0,) else None
