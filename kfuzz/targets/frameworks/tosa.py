"""Arm's reference model of TOSA, the Tensor Operator Set Architecture."""

from types import MappingProxyType

from kfuzz.core.presets import PRESETS
from kfuzz.targets.frameworks.base import Framework

PREAMBLE = '''\
import numpy as np
from ml_dtypes import bfloat16
from tosa_tools import tosa_reference_model as model
from tosa_tools import tosa_serializer as ts


def element(dtype):
    floats = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}
    return getattr(ts.DType, floats.get(dtype.name, dtype.name.upper()))


def run(operator, inputs, shape, *attributes, dtype=None):
    """Runs a graph of one operator. An input is an array, or a list that stands for a shape."""
    graph, names, fed = ts.TosaSerializer(), [], []
    for each in inputs:
        if isinstance(each, list):
            names.append(graph.addConst([len(each)], ts.DType.SHAPE, np.int64(each)).name)
        else:
            names.append(graph.addPlaceholder(each.shape, element(each.dtype)).name)
            fed.append(np.frombuffer(each.tobytes(), np.uint8))
    dtype, code = np.dtype(dtype or inputs[0].dtype), getattr(ts.Op, operator)
    y, attribute = graph.addOutput(shape, element(dtype)), ts.TosaSerializerAttribute()
    attribute.setAttribute(code, *attributes)
    graph.addOperator(code, names, [y.name], attribute)
    outputs, status = model.run(graph.serialize(), fed)
    if status != model.GraphStatus.TOSA_VALID:
        raise RuntimeError(f"{operator} ended with {status.name}")
    return np.frombuffer(outputs[0], dtype).reshape(shape)
'''


class Tosa(Framework):
    name = "tosa"
    distributions = "tosa.tools"
    preamble = PREAMBLE
    arithmetic = MappingProxyType(
        {
            **PRESETS["tosa"],
            "tanh_error": "absolute",  # it makes tanh from an exponential, which cancels near 0
            "separate_bias": True,
            "where": {"kernel == 'nn.reduce_sum'": {"accumulator": "any"}},
        }
    )
