"""Reads the layers of an ONNX model. It uses their shapes and attributes, but not the weights."""

import math
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_LAYERS
from kfuzz.operators.model_nodes import LeftOut, OnnxNode
from kfuzz.operators.parts import parts_with_readers
from kfuzz.project.given.layer import Layer

MAX_CONSTANT = 64  # elements of an initializer whose values may decide a shape
_DTYPES = {"float": "float32", "double": "float64", "float4e2m1": "float4_e2m1fn"}
# Of an operator that takes scales among its inputs, the places of the others.
_OPERANDS = {
    "QLinearConv": (0, 3, 8),
    "QLinearMatMul": (0, 3),
    "ConvInteger": (0, 1),
    "MatMulInteger": (0, 1),
}
_NO_WORK = (
    "Constant",
    "ConstantOfShape",
    "Dropout",
    "Flatten",
    "Identity",
    "Reshape",
    "Shape",
    "Squeeze",
    "Unsqueeze",
)


def read(path: Path) -> list[Layer]:
    try:
        onnx = import_module("onnx")
    except ImportError:
        raise UsageError("needs the package onnx. Run: pip install onnx") from None
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        if len(model.graph.node) > MAX_LAYERS:
            raise UsageError(f"has more than the limit of {MAX_LAYERS:,} layers")
        if not model.graph.node:
            raise UsageError("is not an ONNX model, or has no layers")
        constants = _small_constants(model.graph)
        _drop_weights_and_fix_batch(model.graph)
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        opset = max(
            (e.version for e in model.opset_import if e.domain in ("", "ai.onnx")), default=0
        )
        return list(_layers(graph, constants, opset))
    except (UsageError, OSError):
        raise
    except Exception as error:  # protobuf's, and those of ONNX's C++
        raise UsageError(f"is not an ONNX model, or is damaged: {str(error)[:300]}") from None


def _small_constants(graph: Any) -> dict[str, list[Any]]:
    to_array = import_module("onnx.numpy_helper").to_array
    tensors = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return {
        name: to_array(each).ravel().tolist()
        for name, each in tensors.items()
        if math.prod(each.dims) <= MAX_CONSTANT and not each.external_data
    }


def _drop_weights_and_fix_batch(graph: Any) -> None:
    """Drop the weights, which shape inference would copy twice, and set a dynamic batch to 1."""
    for each in graph.initializer:
        if math.prod(each.dims) > MAX_CONSTANT:
            for name in ("raw_data", "float_data", "int32_data"):
                each.ClearField(name)
    for each in graph.input:
        for dim in each.type.tensor_type.shape.dim[:1]:
            dim.dim_value = max(dim.dim_value, 1)


def _layers(graph: Any, constants: dict[str, list[Any]], opset: int) -> Iterator[Layer]:
    get_attribute_value = import_module("onnx.helper").get_attribute_value
    readers = {
        name: reader for parts in parts_with_readers() for name, reader in parts.onnx.items()
    }
    shapes = {each.name: tuple(each.dims) for each in graph.initializer}
    dtypes = {each.name: _dtype_name(each.data_type) for each in graph.initializer}
    for each in (*graph.input, *graph.value_info, *graph.output):
        tensor = each.type.tensor_type
        dtypes[each.name] = _dtype_name(tensor.elem_type)
        if tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim):
            shapes[each.name] = tuple(dim.dim_value for dim in tensor.shape.dim)
    for node in graph.node:
        operator, inputs = str(node.op_type), list(node.input)
        name = str(node.name or next(iter(node.output), operator))
        if operator == "DequantizeLinear":  # what takes its result is meant to run on the codes
            dtypes[node.output[0]] = dtypes.get(inputs[0])
        if operator in _NO_WORK:
            continue
        if operator not in readers or node.domain not in ("", "ai.onnx"):
            yield Layer(
                name, left_out=f"kfuzz has no kernel for {operator[:80]}, or reads none from it"
            )
            continue
        inputs = [inputs[i] for i in _OPERANDS.get(operator, range(len(inputs))) if i < len(inputs)]
        attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        try:
            given = OnnxNode(inputs, node.output[0], attributes, shapes, dtypes, constants, opset)
            operation = readers[operator](given)
            dtype, weight_dtype, *_ = *map(dtypes.get, inputs), None
            yield Layer(name, *operation, dtype, weight_dtype)
        except LeftOut as reason:
            yield Layer(name, left_out=str(reason))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            yield Layer(name, left_out="its attributes do not fit its inputs")


@cache
def _dtype_name(code: int) -> str | None:
    data_type = import_module("onnx").TensorProto.DataType
    if not code or code not in data_type.values():  # a newer ONNX may have written the model
        return None
    name = data_type.Name(code).lower()
    return _DTYPES.get(name) or re.sub(r"^(float\d)e", r"\1_e", name)
