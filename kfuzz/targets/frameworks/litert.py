"""LiteRT, formerly TensorFlow Lite: its reference kernels, its optimised ones, and XNNPACK."""

from types import MappingProxyType

from kfuzz.targets.frameworks.base import Framework

# Builds a model of one operator in memory.
MODEL_OF = '''\
def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


def model_of(operator, options, fed, int4, operands):
    """Each operand is (array, scales, zero point). The last is y. Those not fed are constant."""
    tensors, buffers = [], [table("Buffer")]
    for name, (array, scales, zero) in operands.items():
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        tensors.append(table("Tensor", name=name, shape=array.shape, type=kind))
        if name == "weight" and int4:
            nibbles = np.append(array, [0] * (array.size % 2)).astype(np.uint8) & 15
            tensors[-1].type, array = schema.TensorType.INT4, nibbles[::2] | nibbles[1::2] << 4
        if name not in (*fed, "y"):
            tensors[-1].buffer = len(buffers)
            buffers.append(table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        if scales:
            q = table("QuantizationParameters", scale=scales, zeroPoint=[zero] * len(scales))
            q.quantizedDimension = 3 if name == "weight" and operator == "DEPTHWISE_CONV_2D" else 0
            tensors[-1].quantization = q
    inputs, y = [list(operands).index(name) for name in fed], len(operands) - 1
    node = table("Operator", inputs=list(range(y)), outputs=[y], builtinOptions=options)
    if options:
        node.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    graph = table("SubGraph", tensors=tensors, inputs=inputs, outputs=[y], operators=[node])
    code = getattr(schema.BuiltinOperator, operator)
    codes = [table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))]
    model = table("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
'''
PREAMBLE = f"""\
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


{MODEL_OF}

def run(operator, options, resolver, fed=("x",), int4=False, **operands):
    model = model_of(operator, options, fed, int4, operands)
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for name in fed:
        interpreter.set_tensor(list(operands).index(name), np.asarray(operands[name][0], order="C"))
    interpreter.invoke()
    return interpreter.get_tensor(len(operands) - 1)
"""


class LiteRT(Framework):
    name = "litert"
    distributions = "ai.edge.litert(.nightly)?"
    preamble = PREAMBLE
    arithmetic = MappingProxyType(
        {
            "where": {
                # These round once or twice by operator and by tile, or multiply in float32.
                "resolver != 'reference'": {"rounding": "any", "average_rounding": "any"},
                # These clamp every float output, even to infinite limits. Which limit replaces a
                # NaN depends on the order of the operands, which varies with a max pool's size.
                "resolver == 'optimized' and kernel == 'nn.conv2d'": {"nan": "highest"},
                "resolver == 'xnnpack'": {"nan": "lowest"},
                "resolver == 'xnnpack' and kernel == 'nn.max_pool2d'": {"nan": "any"},
                # It takes the float scales as they are, on purpose:
                # https://github.com/google-ai-edge/LiteRT/issues/8567
                "resolver == 'reference' and kernel == 'nn.fully_connected'": {
                    "rounding": "half-away",
                    "scale_precision": "float64",
                },
            }
        }
    )
