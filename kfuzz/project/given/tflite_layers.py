"""Reads the layers of a TensorFlow Lite model."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_LAYERS
from kfuzz.operators.model_nodes import LeftOut, TfliteNode
from kfuzz.operators.parts import parts_with_readers
from kfuzz.project.given.layer import Layer

_NO_WORK = ("RESHAPE", "SHAPE", "SQUEEZE", "EXPAND_DIMS")


def read(path: Path) -> list[Layer]:
    try:
        schema = import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        raise UsageError("needs LiteRT's schema. Run: pip install ai-edge-litert") from None
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise UsageError("is not a TensorFlow Lite model")
    try:
        return list(_layers(schema, schema.Model.GetRootAs(data)))
    except UsageError:
        raise
    except Exception as error:  # a flat buffer is read as it is, so any read may fail
        raise UsageError(f"is truncated or damaged: {str(error)[:300]}") from None


def _names(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


def _layers(schema: Any, model: Any) -> Iterator[Layer]:
    operators, dtypes = _names(schema.BuiltinOperator), _names(schema.TensorType)
    readers = {
        name: reader for parts in parts_with_readers() for name, reader in parts.tflite.items()
    }
    count = 0
    for graph in map(model.Subgraphs, range(min(model.SubgraphsLength(), MAX_LAYERS))):
        if (count := count + graph.OperatorsLength()) > MAX_LAYERS:
            raise UsageError(f"has more than the limit of {MAX_LAYERS:,} layers, or is damaged")
        for place in range(graph.OperatorsLength()):
            node = TfliteNode(schema, model, graph, graph.Operators(place))
            code = model.OperatorCodes(node.operator.OpcodeIndex())
            kind = operators.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "CUSTOM")
            output = graph.Tensors(node.operator.Outputs(0))
            name = (output.Name() or b"").decode(errors="replace") or f"{kind} {place}"
            if kind in _NO_WORK:
                continue
            try:
                if kind not in readers:
                    raise LeftOut(f"kfuzz has no kernel for {kind}, or reads none from it")
                dtype, weight_dtype = (
                    dtypes.get(node.tensor(each).Type(), "").lower() if node.has(each) else None
                    for each in (2 if kind == "TRANSPOSE_CONV" else 0, 1)
                )
                yield Layer(name, *readers[kind](node), dtype, weight_dtype)
            except LeftOut as reason:
                yield Layer(name, left_out=str(reason))
