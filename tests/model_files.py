"""Builds small ONNX and TensorFlow Lite files, and fits their layers to a target."""

import numpy as np
from helpers import need_module

from kfuzz.core.limits import Limits
from kfuzz.core.results import Subject
from kfuzz.operators.registry import KERNELS
from kfuzz.project.given.files import layers_in
from kfuzz.project.given.fitting import given_cases
from kfuzz.space.extras import without_other_extras
from kfuzz.space.space import Space


def onnx_file(folder, text, opset=18, **weights):
    """Write a graph in ONNX's text syntax, with these arrays as its initializers."""
    need_module("onnx")
    import onnx.parser

    head = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{head}\n{text}")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    (path := folder / "net.onnx").write_bytes(model.SerializeToString())
    return path


class Tflite:
    """A TensorFlow Lite model of one graph, which is built up one operator at a time."""

    def __init__(self):
        need_module("ai_edge_litert")
        from ai_edge_litert import schema_py_generated as schema

        self.schema, self.model, self.graph = schema, schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def tensor(self, shape, dtype="float32", quantization=None):
        """Add a tensor, in whose shape -1 is a dynamic axis. Its name is t and its index."""
        tensor = self.schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}"
        tensor.shape, tensor.shapeSignature = [abs(length) for length in shape], list(shape)
        tensor.type = getattr(self.schema.TensorType, dtype.upper())
        if quantization:
            tensor.quantization = self.schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = zip(quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *description):
        self.graph.inputs.append(self.tensor(*description))
        return self.graph.inputs[-1]

    def constant(self, values):
        index, buffer = self.tensor(values.shape, values.dtype.name), self.schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, kind, inputs, output=None, options=None, **fields):
        """Add an operator, and return `output`. `options` names the table that has the `fields`."""
        code, operator = self.schema.OperatorCodeT(), self.schema.OperatorT()
        code.builtinCode = getattr(self.schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, [] if output is None else [output]
        if options:
            operator.builtinOptionsType = getattr(self.schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(self.schema, f"{options}OptionsT")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        return output

    def write(self, folder):
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (path := folder / "net.tflite").write_bytes(builder.Output())
        return path


def layers(path, **dims):
    return layers_in(str(path), None, tuple(sorted(dims.items())))


def fitted(path, kernel, *extras, rules=()):
    """Return a file's distinct cases and each layer's state, for a target with these extras."""
    kernel = KERNELS[kernel]
    limits = without_other_extras(kernel.signature, Limits(rules, extras=extras))
    file = {"cases_from" if path.suffix == ".jsonl" else "model": str(path)}
    subject = Subject(kernel.name, "mine", **file)
    return given_cases(subject, kernel, Space(kernel.signature, limits), ())
