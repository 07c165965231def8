"""Reads the layers of an ONNX model. Only their shapes and attributes count, and no weight."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.project.given.layer import (
    MAX_LAYERS,
    Layer,
    LeftOut,
    Operation,
    Shape,
    kernel_params,
    same_pads,
    window_params,
)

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


@dataclass(frozen=True)
class _Node:
    inputs: list[str]
    attributes: dict[str, Any]
    shapes: dict[str, Shape]
    constants: dict[str, list[Any]]
    opset: int

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and bool(self.inputs[place])

    def shape(self, place: int) -> Shape:
        if not self.has(place) or self.inputs[place] not in self.shapes:
            raise LeftOut("the shape of an input is not fixed")
        return self.shapes[self.inputs[place]]

    def constant(self, place: int) -> list[Any]:
        if not self.has(place) or self.inputs[place] not in self.constants:
            raise LeftOut("a parameter is not a constant")
        return self.constants[self.inputs[place]]

    def axis(self, default: int) -> int:
        return int(self.attributes.get("axis", default) % len(self.shape(0)))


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
            raise UsageError("is no ONNX model, or has no layers")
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
        raise UsageError(f"is no ONNX model, or is damaged: {str(error)[:300]}") from None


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
    """Working out the shapes copies the model twice. A batch of no fixed size is taken as 1."""
    for each in graph.initializer:
        if math.prod(each.dims) > MAX_CONSTANT:
            for name in ("raw_data", "float_data", "int32_data"):
                each.ClearField(name)
    for each in graph.input:
        for dim in each.type.tensor_type.shape.dim[:1]:
            dim.dim_value = max(dim.dim_value, 1)


def _layers(graph: Any, constants: dict[str, list[Any]], opset: int) -> Iterator[Layer]:
    get_attribute_value = import_module("onnx.helper").get_attribute_value
    shapes = {each.name: tuple(each.dims) for each in graph.initializer}
    dtypes = {each.name: each.data_type for each in graph.initializer}
    for each in (*graph.input, *graph.value_info, *graph.output):
        tensor = each.type.tensor_type
        dtypes[each.name] = tensor.elem_type
        if tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim):
            shapes[each.name] = tuple(dim.dim_value for dim in tensor.shape.dim)
    for node in graph.node:
        operator, inputs = str(node.op_type), list(node.input)
        name = str(node.name or next(iter(node.output), operator))
        if operator == "DequantizeLinear":  # what takes its result is meant to run on the codes
            dtypes[node.output[0]] = dtypes.get(inputs[0])
        if operator in _NO_WORK:
            continue
        if operator not in _READERS or node.domain not in ("", "ai.onnx"):
            yield Layer(
                name, left_out=f"kfuzz has no kernel for {operator[:80]}, or reads none from it"
            )
            continue
        inputs = [inputs[i] for i in _OPERANDS.get(operator, range(len(inputs))) if i < len(inputs)]
        attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        try:
            operation = _READERS[operator](_Node(inputs, attributes, shapes, constants, opset))
            dtype, weight_dtype, *_ = *(_dtype_name(dtypes.get(each)) for each in inputs), None
            yield Layer(name, *operation, dtype, weight_dtype)
        except LeftOut as reason:
            yield Layer(name, left_out=str(reason))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            yield Layer(name, left_out="its attributes do not fit its inputs")


def _dtype_name(code: int | None) -> str | None:
    if not code:
        return None
    name = import_module("onnx").TensorProto.DataType.Name(code).lower()
    return _DTYPES.get(name) or re.sub(r"^(float\d)e", r"\1_e", name)


def _window(node: _Node, kernel: Shape) -> dict[str, Any]:
    given, sizes, rank = node.attributes, node.shape(0)[2:], len(kernel)
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    flat, mode = given.get("pads", [0] * 2 * rank), given.get("auto_pad", b"NOTSET")
    pads = list(zip(flat[:rank], flat[rank:], strict=True))
    if mode.startswith(b"SAME"):
        pads = list(map(same_pads, sizes, kernel, strides, dilations))
    if mode == b"SAME_LOWER":
        pads = [(after, before) for before, after in pads]
    return window_params(strides, dilations, pads)


def _operands(node: _Node, *names: str) -> dict[str, Shape]:
    return {name: node.shape(i) for i, name in enumerate(names) if i == 0 or node.has(i)}


def _convolution(node: _Node) -> Operation:
    kernel = node.shape(1)[2:]
    params = _window(node, kernel) | {"groups": node.attributes.get("group", 1)}
    return f"nn.conv{len(kernel)}d", _operands(node, "x", "weight", "bias"), params


def _transposed_convolution(node: _Node) -> Operation:
    kernel, shapes, params = _convolution(node)
    has_own_pads = node.attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
    if kernel != "nn.conv2d" or "output_shape" in node.attributes or not has_own_pads:
        raise LeftOut("a transposed convolution needs two axes, and pads that are given")
    rows, columns = node.attributes.get("output_padding", (0, 0))
    return "nn.conv_transpose2d", shapes, params | {"output_pad_h": rows, "output_pad_w": columns}


def _pool(kind: str, node: _Node) -> Operation:
    kernel = tuple(node.attributes.get("kernel_shape", node.shape(0)[2:]))
    params = _window(node, kernel) | kernel_params(kernel)
    params["ceil_mode"] = bool(node.attributes.get("ceil_mode"))
    if kind == "avg":
        params["count_include_pad"] = bool(node.attributes.get("count_include_pad"))
    return f"nn.{kind}_pool{len(kernel)}d", {"x": node.shape(0)}, params


def _gemm(node: _Node) -> Operation:
    x, weight = node.shape(0), node.shape(1)
    x = x[::-1] if node.attributes.get("transA") else x
    weight = weight if node.attributes.get("transB") else weight[::-1]
    bias = {"bias": weight[:1]} if node.has(2) else {}
    return "nn.fully_connected", {"x": x, "weight": weight} | bias, {}


def _matmul(node: _Node) -> Operation:
    a, b = node.shape(0), node.shape(1)
    shapes = {"a": a if len(a) > 1 else (1, *a), "b": b if len(b) > 1 else (*b, 1)}
    return "nn.matmul", shapes, {"transpose_a": False, "transpose_b": False}


def _binary(kernel: str, node: _Node) -> Operation:
    if len(node.inputs) != 2:
        raise LeftOut("it does not have two inputs")
    return f"nn.{kernel}", _operands(node, "a", "b"), {}


def _activation(function: str, node: _Node) -> Operation:
    params: dict[str, Any] = {"function": function}
    if function == "gelu" and node.attributes.get("approximate") == b"tanh":
        params = {"function": "gelu_tanh"}
    if function == "relu6":
        ends = [
            node.attributes.get(n) or (node.has(i) and node.constant(i)[0])
            for i, n in ((1, "min"), (2, "max"))
        ]
        if ends != [0, 6]:
            raise LeftOut("it clips to other ends than 0 and 6")
    return "nn.activation", {"x": node.shape(0)}, params


def _softmax(node: _Node) -> Operation:
    shape = node.shape(0)
    if node.opset >= 13:
        return "nn.softmax", {"x": shape}, {"axis": node.axis(-1)}
    axis = node.axis(1)  # before that, all the axes from this one on were taken as one
    return "nn.softmax", {"x": (math.prod(shape[:axis]), math.prod(shape[axis:]))}, {"axis": 1}


def _norm(kernel: str, node: _Node) -> Operation:
    if node.axis(-1) != len(node.shape(0)) - 1:
        raise LeftOut("it normalises over more than the last axis")
    params = {"epsilon": node.attributes.get("epsilon", 1e-5)}
    return f"nn.{kernel}", _operands(node, "x", "weight", "bias"), params


def _reduction(kernel: str, node: _Node) -> Operation:
    rank = len(node.shape(0))
    axes = node.constant(1) if node.has(1) else node.attributes.get("axes", range(rank))
    params = {"axes": sorted(axis % rank for axis in axes), "keep_dims": _keeps_dims(node)}
    return f"nn.reduce_{kernel}", {"x": node.shape(0)}, params


def _keeps_dims(node: _Node) -> bool:
    return bool(node.attributes.get("keepdims", 1))


def _argmax(node: _Node) -> Operation:
    return "nn.argmax", {"x": node.shape(0)}, {"axis": node.axis(0), "keep_dims": _keeps_dims(node)}


def _transpose(node: _Node) -> Operation:
    perm = node.attributes.get("perm", reversed(range(len(node.shape(0)))))
    return "nn.transpose", {"x": node.shape(0)}, {"perm": list(perm)}


def _concat(node: _Node) -> Operation:
    if len(node.inputs) not in (2, 3):
        raise LeftOut("it does not have two or three inputs")
    return "nn.concat", _operands(node, "a", "b", "c"), {"axis": node.axis(0)}


def _gather(node: _Node) -> Operation:
    return "nn.gather", _operands(node, "x", "indices"), {"axis": node.axis(0)}


_BINARY = {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Min": "minimum",
    "Max": "maximum",
}
_FUNCTIONS = {
    **{name: name.lower() for name in ("Relu", "Sigmoid", "Tanh", "Gelu", "Exp")},
    **{"HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "Clip": "relu6"},
}
_READERS: dict[str, Callable[[_Node], Operation]] = {
    **dict.fromkeys(("Conv", "QLinearConv", "ConvInteger"), _convolution),
    "ConvTranspose": _transposed_convolution,
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_pool, "max")),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_pool, "avg")),
    "Gemm": _gemm,
    **dict.fromkeys(("MatMul", "QLinearMatMul", "MatMulInteger"), _matmul),
    **{name: partial(_binary, kernel) for name, kernel in _BINARY.items()},
    **{name: partial(_activation, function) for name, function in _FUNCTIONS.items()},
    "Softmax": _softmax,
    "LayerNormalization": partial(_norm, "layer_norm"),
    "RMSNormalization": partial(_norm, "rms_norm"),
    **{f"Reduce{name.title()}": partial(_reduction, name) for name in ("sum", "mean", "max")},
    "ArgMax": _argmax,
    "Transpose": _transpose,
    "Concat": _concat,
    "Gather": _gather,
}
