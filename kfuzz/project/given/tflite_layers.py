"""Reads the layers of a TensorFlow Lite model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.operators.model_nodes import Attributes, Operand, TfliteNode
from kfuzz.project.given.dims import Sizes
from kfuzz.project.given.layer import Clamp, Layer
from kfuzz.project.given.readers import Readers, counted
from kfuzz.project.given.tflite_file import Graph, Operator, Tensor, graphs, names_of
from kfuzz.project.given.tflite_shapes import Shapes
from kfuzz.project.given.tflite_work import multiply_adds

_NO_WORK = (
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    # These run other graphs of the file, whose layers are read in their turn.
    *("CALL_ONCE", "IF", "STABLEHLO_COMPOSITE"),
)
# The indices of the main input and of the bias, where they are not 0 and 2.
_PLACES = {"TRANSPOSE_CONV": (2, 3)}
_FUSED = "fused_activation_function"


def read(path: Path, sizes: Sizes) -> list[Layer]:
    try:
        schema = import_module("ai_edge_litert.schema_py_generated")
    except ModuleNotFoundError:
        raise UsageError("needs LiteRT's schema. Run: pip install ai-edge-litert") from None
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise UsageError("is not a TensorFlow Lite model")
    try:
        return list(_layers(schema, path, data, sizes))
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # a flat buffer is read as it is, so any read may fail
        raise UsageError(f"is truncated or damaged: {str(error)[:300]}") from None


def _layers(schema: Any, path: Path, data: bytes, sizes: Sizes) -> Iterator[Layer]:
    readers = Readers(lambda parts: parts.tflite)
    activations = names_of(schema.ActivationFunctionType)
    for number, graph in enumerate(graphs(schema, data)):
        shapes = Shapes(graph)
        if number == 0:
            shapes.resize(path, sizes)
        for place, operator in enumerate(graph.operators):
            outputs = [index for index in operator.outputs if index >= 0]
            if operator.kind in _NO_WORK or (outputs and all(map(shapes.is_static, outputs))):
                continue
            output = graph.tensor(outputs[0]) if outputs else None
            name = (output and output.name) or f"{operator.kind} {place}"
            node = TfliteNode(
                inputs=[shapes.operand(i) if i >= 0 else None for i in operator.inputs],
                output=shapes.operand(outputs[0]) if outputs else Operand(),
                attributes=Attributes(operator.options),
            )
            activation = activations.get(node.attributes.get(_FUSED, 0), "unknown").lower()
            layer = readers.layer(name, operator.kind, node, operator.defaults)
            if layer.kernel:
                layer = _with_formats(layer, graph, operator, output, activation)
            yield replace(layer, multiply_adds=counted(partial(multiply_adds, operator.kind), node))


def _with_formats(
    layer: Layer, graph: Graph, operator: Operator, output: Tensor | None, activation: str
) -> Layer:
    inputs = {at: graph.tensor(index) for at, index in enumerate(operator.inputs) if index >= 0}
    if any(tensor.is_sparse for tensor in inputs.values()):
        return Layer(layer.name, left_out="an input is sparse", read_by=layer.read_by)
    if activation not in ("none", "relu", "relu6"):
        reason = f"no kernel has its fused activation, {activation.upper()}"
        return Layer(layer.name, left_out=reason, read_by=layer.read_by)
    dtypes = {at: tensor.operand.dtype for at, tensor in inputs.items()}
    main, bias = _PLACES.get(operator.kind, (0, 2))
    return replace(
        layer,
        dtype=dtypes.get(main),
        weight_dtype=dtypes.get(1),
        output_dtype=output.operand.dtype if output else None,
        bias_dtype=dtypes.get(bias) if "bias" in layer.shapes else None,
        activation=activation,
        clamp=_clamp(output, activation) if output and activation != "none" else None,
    )


def _clamp(output: Tensor, activation: str) -> Clamp | None:
    """Return the codes to which a fused activation clamps, as TensorFlow Lite computes them."""
    dtype = DTYPES.get(output.operand.dtype or "")
    if not (dtype and dtype.is_integer and output.quantization and output.quantization[0] > 0):
        return None
    scale, zero_point = output.quantization
    six = zero_point + math.floor(6 / scale + 0.5) if activation == "relu6" else dtype.highest
    return Clamp(zero_point, int(max(zero_point, dtype.lowest)), int(min(six, dtype.highest)))
