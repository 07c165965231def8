"""Reads the layers of a TensorFlow Lite model. Its images are NHWC, and kfuzz's are NCHW."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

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

SAME = 0  # of the schema's Padding
MAX_RANK = 16
_NO_WORK = ("RESHAPE", "SHAPE", "SQUEEZE", "EXPAND_DIMS")


@dataclass(frozen=True)
class _Node:
    schema: Any
    model: Any
    graph: Any
    operator: Any

    def has(self, place: int) -> bool:
        return bool(place < self.operator.InputsLength() and self.operator.Inputs(place) >= 0)

    def tensor(self, place: int) -> Any:
        return self.graph.Tensors(self.operator.Inputs(place))

    def shape(self, place: int) -> Shape:
        return _shape_of(self.tensor(place))

    def image(self, place: int) -> Shape:
        batch, height, width, channels = self.shape(place)
        return batch, channels, height, width

    def constant(self, place: int) -> list[int]:
        buffer = self.model.Buffers(self.tensor(place).Buffer())
        if not 0 < buffer.DataLength() <= 8 * MAX_RANK:
            raise LeftOut("a parameter is not a constant")
        is_wide = self.tensor(place).Type() == self.schema.TensorType.INT64
        return list(np.frombuffer(buffer.DataAsNumpy(), "<i8" if is_wide else "<i4").tolist())

    def options(self, name: str) -> Any:
        options, table = getattr(self.schema, f"{name}Options")(), self.operator.BuiltinOptions()
        if table is None:
            raise LeftOut("it has no options")
        options.Init(table.Bytes, table.Pos)
        return options


def _shape_of(tensor: Any) -> Shape:
    shape = tuple(tensor.Shape(axis) for axis in range(min(tensor.ShapeLength(), MAX_RANK)))
    if min(shape, default=1) < 1:
        raise LeftOut("the shape of an input is not fixed")
    return shape


def read(path: Path) -> list[Layer]:
    try:
        schema = import_module("ai_edge_litert.schema_py_generated")
    except ImportError:
        raise UsageError("needs LiteRT's schema. Run: pip install ai-edge-litert") from None
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise UsageError("is no TensorFlow Lite model")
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
    count = 0
    for graph in map(model.Subgraphs, range(min(model.SubgraphsLength(), MAX_LAYERS))):
        if (count := count + graph.OperatorsLength()) > MAX_LAYERS:
            raise UsageError(f"has more than the limit of {MAX_LAYERS:,} layers, or is damaged")
        for place in range(graph.OperatorsLength()):
            node = _Node(schema, model, graph, graph.Operators(place))
            code = model.OperatorCodes(node.operator.OpcodeIndex())
            kind = operators.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "CUSTOM")
            output = graph.Tensors(node.operator.Outputs(0))
            name = (output.Name() or b"").decode(errors="replace") or f"{kind} {place}"
            if kind in _NO_WORK:
                continue
            try:
                if kind not in _READERS:
                    raise LeftOut(f"kfuzz has no kernel for {kind}, or reads none from it")
                dtype, weight_dtype = (
                    dtypes.get(node.tensor(each).Type(), "").lower() if node.has(each) else None
                    for each in (2 if kind == "TRANSPOSE_CONV" else 0, 1)
                )
                yield Layer(name, *_READERS[kind](node), dtype, weight_dtype)
            except LeftOut as reason:
                yield Layer(name, left_out=str(reason))


def _window(options: Any, image: Shape, kernel: Shape) -> dict[str, Any]:
    strides, dilations = (options.StrideH(), options.StrideW()), (1, 1)
    if hasattr(options, "DilationHFactor"):
        dilations = options.DilationHFactor(), options.DilationWFactor()
    pads = [(0, 0)] * 2
    if options.Padding() == SAME:
        pads = list(map(same_pads, image[2:], kernel, strides, dilations))
    return window_params(strides, dilations, pads)


def _convolution(kind: str, node: _Node) -> Operation:
    x, weight = node.image(0), node.image(1)
    if kind == "DepthwiseConv2D":
        weight = (weight[1], 1, *weight[2:])
    shapes = {"x": x, "weight": weight} | ({"bias": weight[:1]} if node.has(2) else {})
    params = _window(node.options(kind), x, weight[2:]) | {"groups": x[1] // weight[1]}
    return "nn.conv2d", shapes, params


def _transposed_convolution(node: _Node) -> Operation:
    x, (filters, channels, *kernel), options = (
        node.image(2),
        node.image(1),
        node.options("TransposeConv"),
    )
    strides, outputs = (options.StrideH(), options.StrideW()), node.constant(0)[1:3]
    pads, params = [], {}
    for letter, size, length, stride, out in zip(
        "hw", x[2:], kernel, strides, outputs, strict=True
    ):
        spare = (size - 1) * stride + length - out
        pads.append((max(spare, 0) // 2, max(spare, 0) - max(spare, 0) // 2))
        params[f"output_pad_{letter}"] = max(-spare, 0)
    shapes = {"x": x, "weight": (channels, filters, *kernel)}
    shapes |= {"bias": (filters,)} if node.has(3) else {}
    return "nn.conv_transpose2d", shapes, window_params(strides, (1, 1), pads) | params


def _pool(kind: str, node: _Node) -> Operation:
    options, x = node.options("Pool2D"), node.image(0)
    kernel = options.FilterHeight(), options.FilterWidth()
    params = _window(options, x, kernel) | kernel_params(kernel) | {"ceil_mode": False}
    params |= {"count_include_pad": False} if kind == "avg" else {}
    return f"nn.{kind}_pool2d", {"x": x}, params


def _fully_connected(node: _Node) -> Operation:
    filters, channels = weight = node.shape(1)
    shapes = {"x": (math.prod(node.shape(0)) // channels, channels), "weight": weight}
    return "nn.fully_connected", shapes | ({"bias": (filters,)} if node.has(2) else {}), {}


def _matmul(node: _Node) -> Operation:
    options = node.options("BatchMatMul")
    params = {"transpose_a": options.AdjX(), "transpose_b": options.AdjY()}
    return "nn.matmul", {"a": node.shape(0), "b": node.shape(1)}, params


def _binary(kernel: str, node: _Node) -> Operation:
    return f"nn.{kernel}", {"a": node.shape(0), "b": node.shape(1)}, {}


def _activation(function: str, node: _Node) -> Operation:
    return "nn.activation", {"x": node.shape(0)}, {"function": function}


def _softmax(node: _Node) -> Operation:
    return "nn.softmax", {"x": node.shape(0)}, {"axis": len(node.shape(0)) - 1}


def _reduction(kernel: str, node: _Node) -> Operation:
    axes = sorted({axis % len(node.shape(0)) for axis in node.constant(1)})
    params = {"axes": axes, "keep_dims": node.options("Reducer").KeepDims()}
    return f"nn.reduce_{kernel}", {"x": node.shape(0)}, params


def _transpose(node: _Node) -> Operation:
    return "nn.transpose", {"x": node.shape(0)}, {"perm": node.constant(1)}


def _pad(node: _Node) -> Operation:
    pads = node.constant(1)
    return "nn.pad", {"x": node.shape(0)}, {"pads_before": pads[::2], "pads_after": pads[1::2]}


def _concat(node: _Node) -> Operation:
    if (count := node.operator.InputsLength()) not in (2, 3):
        raise LeftOut("it does not have two or three inputs")
    axis = node.options("Concatenation").Axis() % len(node.shape(0))
    return "nn.concat", {"abc"[i]: node.shape(i) for i in range(count)}, {"axis": axis}


_FUNCTIONS = ("relu", "relu6", "tanh", "gelu", "exp", "rsqrt", "hard_swish", "leaky_relu")
_READERS: dict[str, Callable[[_Node], Operation]] = {
    "CONV_2D": partial(_convolution, "Conv2D"),
    "DEPTHWISE_CONV_2D": partial(_convolution, "DepthwiseConv2D"),
    "TRANSPOSE_CONV": _transposed_convolution,
    "AVERAGE_POOL_2D": partial(_pool, "avg"),
    "MAX_POOL_2D": partial(_pool, "max"),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matmul,
    **{
        name.upper(): partial(_binary, name) for name in ("add", "sub", "mul", "minimum", "maximum")
    },
    **{name.upper(): partial(_activation, name) for name in _FUNCTIONS},
    "LOGISTIC": partial(_activation, "sigmoid"),
    "SOFTMAX": _softmax,
    "SUM": partial(_reduction, "sum"),
    "MEAN": partial(_reduction, "mean"),
    "REDUCE_MAX": partial(_reduction, "max"),
    "TRANSPOSE": _transpose,
    "PAD": _pad,
    "CONCATENATION": _concat,
}
