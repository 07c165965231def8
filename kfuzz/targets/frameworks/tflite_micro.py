"""TensorFlow Lite Micro, with the reference kernels of its Python package."""

from kfuzz.targets.frameworks.base import Framework
from kfuzz.targets.frameworks.litert import MODEL_OF

PREAMBLE = f"""\
import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema


class OpResolverType:
    BUILTIN_REF = None  # it has one set of kernels


{MODEL_OF}

def run(operator, options, resolver, fed=("x",), int4=False, **operands):
    model = model_of(operator, options, fed, int4, operands)
    arena = 2**16 + 32 * sum(array.size for array, _, _ in operands.values())
    interpreter = Interpreter.from_bytes(model, arena_size=arena)
    for index, name in enumerate(fed):
        interpreter.set_input(np.asarray(operands[name][0], order="C"), index)
    interpreter.invoke()
    return interpreter.get_output(0).copy()
"""


class TFLiteMicro(Framework):
    name = "tflite-micro"
    distributions = "tflite.micro"
    preamble = PREAMBLE
