"""Works out the types, shapes and small constant values in an ONNX graph, one node at a time.

ONNX's own shape inference and reference evaluator do the work. They take turns, because a shape
may need a value, as in `Reshape`, and a value may need a shape, as in `Shape`. Inference over the
whole graph follows few such chains, and puts no limit on the values that it propagates.
"""

import math
import re
import warnings
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_CONSTANT, MAX_MODEL_RANK, MAX_SHAPE_VALUES
from kfuzz.operators.model_nodes import Operand, Shape
from kfuzz.project.given.dims import Axis, Sizes, dim_option
from kfuzz.project.given.onnx_file import subgraphs

STANDARD_DOMAINS = ("", "ai.onnx")
MAX_FOLDED = 2**24  # elements in all. Past this, only values as short as a shape are kept
_DTYPES = {"float": "float32", "double": "float64", "float4e2m1": "float4_e2m1fn"}
# The operators that are evaluated. None takes more time or memory than its inputs and outputs do.
_FOLDED = re.compile(
    "Abs|Add|And|Cast|CastLike|Ceil|Clip|Concat|ConstantOfShape|CumSum|Div|Equal|Expand|Flatten"
    "|Floor|Gather|GatherElements|Greater|GreaterOrEqual|Identity|Less|LessOrEqual|Max|Min|Mod|Mul"
    "|Neg|NonZero|Not|Or|Pad|Pow|Range|Reciprocal|Reduce(Max|Min|Prod|Sum)|Reshape|Round"
    "|ScatterElements|ScatterND|Sign|Slice|Split|Sqrt|Squeeze|Sub|Sum|Tile|Transpose|Unsqueeze"
    "|Where|Xor"
)
_RANDOM = re.compile("Random.*|Bernoulli|Multinomial")
# The inputs that hold a shape. Inference makes an axis for each of their elements.
_SHAPE_INPUTS = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Unsqueeze", "Squeeze"), (1,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad"), (1,)),
    "ConstantOfShape": (0,),
    "Col2Im": (1, 2),
}


@cache
def dtype_name(code: int) -> str | None:
    data_type = import_module("onnx").TensorProto.DataType
    if not code or code not in data_type.values():  # a newer ONNX may have written the model
        return None
    name = data_type.Name(code).lower()
    return _DTYPES.get(name) or re.sub(r"^(float\d)e", r"\1_e", name)


def operator_of(node: Any) -> str:
    """Return a node's operator. One from outside the standard has its domain in front."""
    is_standard = node.domain in STANDARD_DOMAINS
    return str(node.op_type) if is_standard else f"{node.domain}.{node.op_type}"


class Tensors:
    """What is known so far of each tensor, by name."""

    def __init__(self, model: Any, sizes: Sizes) -> None:
        self._onnx, self._sizes = import_module("onnx"), sizes
        versions = (e.version for e in model.opset_import if e.domain in STANDARD_DOMAINS)
        self.opset: int = max(versions, default=0)
        self.static: set[str] = set()  # those that depend only on constants and shapes
        self._types: dict[str, Any] = {}
        self._declared: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._why_unknown: dict[str, str] = {}  # a tensor's shape, or a static one's values
        self._folded = 0
        self.enter(model.graph)
        inputs = [each for each in model.graph.input if each.name not in self.static]
        sizes.require([axis for each in inputs for axis in _dynamic_axes(each.name, each.type)])
        for each in inputs:
            self._set_type(each.name, each.type, f"the input {each.name[:80]} has no shape")

    def enter(self, graph: Any) -> None:
        """Take in the constants and the declared types of a graph."""
        self._declared |= {each.name: each.type for each in (*graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            self._set_constant(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            self._types[sparse.values.name] = self._type(sparse.values.data_type, sparse.dims)
            self.static.add(sparse.values.name)

    def shape(self, name: str) -> Shape | None:
        return _fixed_shape(self._types.get(name))

    def dtype(self, name: str) -> str | None:
        return dtype_name(self._types[name].tensor_type.elem_type) if name in self._types else None

    def values(self, name: str) -> list[Any] | None:
        array = self._array(name)
        return None if array is None else list(array.ravel().tolist())

    def operand(self, name: str) -> Operand:
        why = self._why_unknown.get(name, Operand.why_no_shape)
        return Operand(self.dtype(name), self.shape(name), why, partial(self.values, name))

    def schema(self, node: Any) -> Any:
        """Return the definition of a standard operator at the model's opset, or None."""
        return _schema(node.op_type, self.opset) if node.domain in STANDARD_DOMAINS else None

    def add(self, node: Any, first_output: tuple[int, Shape] | None = None) -> None:
        """Work out a node's outputs.

        `first_output` is the index of the input whose dtype it has, and its shape, for an operator
        that ONNX does not define.
        """
        operator, inputs = operator_of(node), [name for name in node.input if name]
        self._check_shape_inputs(node)
        why = next((self._why_unknown[n] for n in inputs if n in self._why_unknown), "")
        types: dict[str, Any] = {}
        if first_output and (like := self._types.get(node.input[first_output[0]])):
            types[node.output[0]] = self._type(like.tensor_type.elem_type, first_output[1])
        elif self.schema(node) is None or subgraphs(node):
            why = why or f"the shapes after {operator[:80]} are not known"
        else:
            try:
                types = self._inferred(node, inputs)
            except MemoryError:
                raise
            except Exception as error:  # ONNX's C++ raises several types
                detail = " ".join(str(error).split())[:200]
                why = why or f"ONNX rejects an earlier {operator} at these sizes: {detail}"
        for name in filter(None, node.output):
            self._set_type(name, types.get(name), why)
        is_pure = self.schema(node) and not (_RANDOM.fullmatch(operator) or subgraphs(node))
        if operator in ("Shape", "Size") or (is_pure and self.static.issuperset(inputs)):
            self.static.update(node.output)
            self._fold(node, inputs)
            if why:
                self._why_unknown |= {name: why for name in node.output if name not in self._values}

    def add_choice(self, name: str, candidates: list[str]) -> None:
        """Add an output of `If`, which is one of these outputs of its branches."""
        first, why = candidates[0], "the branches of an If give different shapes"
        agree = all(self.shape(other) == self.shape(first) for other in candidates)
        self._set_type(name, self._types.get(first) if agree else None, why)
        if len(candidates) == 1 and first in self.static:
            self.static.add(name)
            if first in self._values:
                self._values[name] = self._values[first]

    def _type(self, code: int, shape: Any) -> Any:
        return self._onnx.helper.make_tensor_type_proto(code, list(shape))

    def _array(self, name: str) -> Any:
        with suppress(KeyError, TypeError, ValueError):  # no value, or a damaged one
            return self._onnx.numpy_helper.to_array(self._values[name])
        return None

    def _set_constant(self, name: str, tensor: Any) -> None:
        self._types[name] = self._type(tensor.data_type, tensor.dims)
        self._why_unknown.pop(name, None)
        self.static.add(name)
        is_loaded = tensor.data_location != tensor.EXTERNAL
        if is_loaded and math.prod(tensor.dims) <= MAX_CONSTANT:
            self._values[name] = tensor

    def _set_type(self, name: str, inferred: Any, why: str) -> None:
        """Record a tensor's type, completed from what the file declares and from `--dim`."""
        self.static.discard(name)  # the branches of an If may use the same names
        for table in (self._types, self._values, self._why_unknown):
            table.pop(name, None)
        whole = self._onnx.TypeProto()
        if inferred is not None:
            whole.CopyFrom(inferred)
        if _fixed_shape(whole) is None and name in self._declared:
            _complete(whole, self._declared[name])
        dims = whole.tensor_type.shape.dim
        if len(dims) > MAX_MODEL_RANK:
            raise UsageError(f"has a tensor of more than the limit of {MAX_MODEL_RANK} axes")
        for axis in _dynamic_axes(name, whole):
            if (size := self._sizes.of(axis)) is not None:
                dims[axis.position].dim_value = size
        if whole.WhichOneof("value"):
            self._types[name] = whole
        if _fixed_shape(whole) is None:
            options = " ".join(dim_option(axis.place) for axis in _dynamic_axes(name, whole))
            advice = f". Give it with {options}" if options else ""
            self._why_unknown[name] = why or f"a size depends on the data{advice}"

    def _check_shape_inputs(self, node: Any) -> None:
        lengths = [math.prod(self.shape(name) or ()) for name in node.input]
        indices = (i for i in _SHAPE_INPUTS.get(node.op_type, ()) if i < len(lengths))
        if any(lengths[index] > MAX_MODEL_RANK for index in indices):
            raise UsageError(f"has a tensor of more than the limit of {MAX_MODEL_RANK} axes")
        joins_shapes = node.op_type == "Concat" and all(
            name in self.static and self.dtype(name) == "int64" and len(self.shape(name) or ()) == 1
            for name in node.input
        )
        if joins_shapes and sum(lengths) > MAX_SHAPE_VALUES:
            raise UsageError(f"computes a shape past the limit of {MAX_SHAPE_VALUES:,} values")

    def _inferred(self, node: Any, inputs: list[str]) -> dict[str, Any]:
        onnx, schema = self._onnx, self.schema(node)
        types = {name: self._types[name] for name in inputs}
        data = {name: self._values[name] for name in inputs if name in self._values}
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        node.domain = ""
        if schema.has_type_and_shape_inference_function:
            infer = onnx.shape_inference.infer_node_outputs
            return dict(infer(schema, node, types, data, opset_imports=opsets))
        # Only the inference of a whole model looks inside an operator that is a function.
        declared = [onnx.helper.make_value_info(*pair) for pair in types.items()]
        graph = onnx.helper.make_graph([node], "node", declared, [])
        model = onnx.shape_inference.infer_shapes(
            onnx.helper.make_model(graph, opset_imports=opsets)
        )
        return {each.name: each.type for each in model.graph.value_info}

    def _fold(self, node: Any, inputs: list[str]) -> None:
        """Compute the outputs of a static node, if they are small and its inputs are known."""
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._set_constant(node.output[0], node.attribute[0].t)
            return
        if node.op_type in ("Shape", "Size"):
            if not inputs or (shape := self.shape(inputs[0])) is None:
                return
            ends = {attribute.name: attribute.i for attribute in node.attribute}
            part = shape[ends.get("start") : ends.get("end")]
            with suppress(OverflowError):
                value = np.array(part if node.op_type == "Shape" else math.prod(shape), np.int64)
                self._set_constant(node.output[0], self._onnx.numpy_helper.from_array(value))
            return
        limit = MAX_CONSTANT if self._folded < MAX_FOLDED else MAX_MODEL_RANK
        shapes = [self.shape(name) for name in node.output]
        is_small = node.op_type == "NonZero" or all(
            shape is not None and math.prod(filter(None, shape)) <= limit for shape in shapes
        )
        is_known = all(name in self._values for name in inputs)
        if (
            is_small
            and is_known
            and (node.op_type == "Constant" or _FOLDED.fullmatch(node.op_type))
        ):
            for name, value in zip(node.output, self._evaluated(node, inputs), strict=False):
                self._folded += value.size
                self._set_constant(name, self._onnx.numpy_helper.from_array(value))

    def _evaluated(self, node: Any, inputs: list[str]) -> list[Any]:
        """Return a node's outputs, or none if ONNX's evaluator cannot run it."""
        evaluator = import_module("onnx.reference").ReferenceEvaluator
        arrays = {name: self._array(name) for name in inputs}
        # The evaluator takes a bare node to be of the latest opset, so the node goes in a graph.
        helper = self._onnx.helper
        outputs = list(map(helper.make_empty_tensor_value_info, node.output))
        graph = helper.make_graph([node], "node", [], outputs)
        with suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(map(np.asarray, evaluator(graph, {"": self.opset}).run(None, arrays)))
        return []


@cache
def _schema(operator: str, opset: int) -> Any:
    defs = import_module("onnx.defs")
    try:
        return defs.get_schema(operator, opset)
    except (defs.SchemaError, TypeError):
        return None


def _is_fixed(dim: Any) -> bool:
    return bool(dim.HasField("dim_value") and dim.dim_value >= 0)


def _fixed_shape(type_proto: Any) -> Shape | None:
    if type_proto is None or not type_proto.tensor_type.HasField("shape"):
        return None
    dims = type_proto.tensor_type.shape.dim
    return tuple(dim.dim_value for dim in dims) if all(map(_is_fixed, dims)) else None


def _dynamic_axes(name: str, type_proto: Any) -> list[Axis]:
    dims = type_proto.tensor_type.shape.dim
    return [
        Axis(name, position, len(dims), "" if dim.dim_param == "?" else str(dim.dim_param))
        for position, dim in enumerate(dims)
        if not _is_fixed(dim)
    ]


def _complete(inferred: Any, declared: Any) -> None:
    """Fill in what inference left open from the type that the file declares."""
    if not declared.HasField("tensor_type"):
        return
    ours, theirs = inferred.tensor_type, declared.tensor_type
    ours.elem_type = ours.elem_type or theirs.elem_type
    if theirs.HasField("shape") and not ours.HasField("shape"):
        ours.shape.CopyFrom(theirs.shape)
    elif len(ours.shape.dim) == len(theirs.shape.dim):
        for dim, other in zip(ours.shape.dim, theirs.shape.dim, strict=True):
            if not _is_fixed(dim):
                dim.CopyFrom(other)
