"""ONNX Runtime's CPU provider, on a model of one node."""

from kfuzz.core.case import Facts
from kfuzz.core.limits import Limits
from kfuzz.specs.nn import AVG_POOL2D, CONV2D, CONV_TRANSPOSE2D, MAX_POOL2D
from kfuzz.specs.window import FOUR_PADS
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework, per_axis, supported

OPERATORS = {
    CONV2D.name: "Conv",
    CONV_TRANSPOSE2D.name: "ConvTranspose",
    AVG_POOL2D.name: "AveragePool",
    MAX_POOL2D.name: "MaxPool",
}
ELEMENT_TYPES = {"float32": "FLOAT", "float16": "FLOAT16", "int8": "INT8", "uint8": "UINT8"}
FIRST_WITH_OPSET_22 = (1, 21)
# ONNX can be read as allowing an output padding up to the dilation. This release says no.
FIRST_TO_CHECK_OUTPUT_PAD = (1, 28)
# The newest that every supported release reads. By default onnx writes its own newest.
IR_VERSION = 10

_FLOATS = "dtype in ('float32', 'float16')"
_UNDILATED = "dilation_h == 1 and dilation_w == 1"
_POOLING = {
    "ceil-mode-opset": "not ceil_mode or opset >= 10",
    **{
        axis.spell(name): axis.spell(text)
        for axis in FOUR_PADS
        for name, text in {
            "pads-below-kernel-{a}": "{before} < kernel_{a} and {after} < kernel_{a}",
            # Before opset 22 the specification keeps a last window that starts in the end pad.
            # Releases differ on it, and it holds nothing that has a right answer.
            "last-window-{a}": (
                "not ceil_mode or opset >= 22 or overhang_{a}"
                " or (extent_{a} - span_{a}) % stride_{a} == 0"
            ),
        }.items()
    },
}
_RULES = {
    CONV2D.name: {"dtype": _FLOATS},
    CONV_TRANSPOSE2D.name: {"dtype": _FLOATS},
    AVG_POOL2D.name: {
        "dtype": _FLOATS,
        "dilation-opset": f"opset >= 19 or ({_UNDILATED})",
        **_POOLING,
    },
    MAX_POOL2D.name: {
        "dtype": f"dtype in {tuple(ELEMENT_TYPES)}",
        "integer-opset": f"opset >= 12 or {_FLOATS}",
        "no-clamp": "act_min == -128 and act_max == 127",
        "dilation-opset": f"opset >= 10 or ({_UNDILATED})",
        **_POOLING,
    },
}


class OnnxRuntime(Framework):
    name = "onnxruntime"
    distributions = r"onnxruntime([-_](gpu|directml|openvino|qnn|rocm|training))?|ort[-_]nightly.*"
    preamble = f"""\
import ctypes
import sys

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

{POISON_HEAP}"""

    def limits(self, kernel: str) -> Limits:
        rules = dict(_RULES[kernel])
        if self.release and self.release < FIRST_WITH_OPSET_22:
            rules["opset"] = "opset < 22"
        lenient = self.release and self.release < FIRST_TO_CHECK_OUTPUT_PAD
        if kernel == CONV_TRANSPOSE2D.name and not lenient:
            rules["output-pad"] = "output_pad_h < stride_h and output_pad_w < stride_w"
        return Limits(supported(rules), options=("opset", "ort_optimize"))

    def lines(self, kernel: str, facts: Facts) -> list[str]:
        given = ["x", *["weight"] * ("groups" in facts), *["bias"] * facts.get("has_bias", False)]
        # Only constant weights are packed ahead of time, or moved to the blocked layout.
        fed, constant = (given[:1], given[1:]) if facts["ort_optimize"] else (given, [])
        attributes = ", ".join(f"{k}={v}" for k, v in _attributes(facts).items())
        element = f"TensorProto.{ELEMENT_TYPES[facts['dtype']]}"
        constants = ", ".join(f'numpy_helper.from_array({name}, "{name}")' for name in constant)
        level = "ORT_ENABLE_ALL" if facts["ort_optimize"] else "ORT_DISABLE_ALL"
        names = ", ".join(f'"{name}"' for name in given)
        return [
            "node = helper.make_node(",
            f'    "{OPERATORS[kernel]}", [{names}], ["y"],',
            f"    {attributes},",
            ")",
            "feeds = {" + ", ".join(f'"{name}": {name}' for name in fed) + "}",
            "info = helper.make_tensor_value_info",
            f"inputs = [info(name, {element}, array.shape) for name, array in feeds.items()]",
            f'outputs = [info("y", {element}, None)]',
            f"constants = [{constants}]",
            'graph = helper.make_graph([node], "case", inputs, outputs, constants)',
            f'opsets = [helper.make_opsetid("", {facts["opset"]})]',
            f"model = helper.make_model(graph, opset_imports=opsets, ir_version={IR_VERSION})",
            "options = ort.SessionOptions()",
            "options.intra_op_num_threads = 1",
            f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}",
            "session = ort.InferenceSession(model.SerializeToString(), options, "
            '["CPUExecutionProvider"])',
            "(y,) = session.run(None, feeds)",
        ]


def _attributes(facts: Facts) -> dict[str, object]:
    """Those off their defaults. An older opset rejects even the default of one that it lacks."""
    pads = [facts[f"pad_{side}"] for side in ("top", "left", "bottom", "right")]
    optional = {
        "strides": (per_axis(facts, "stride"), [1, 1]),
        "dilations": (per_axis(facts, "dilation"), [1, 1]),
        "pads": (pads, [0] * 4),
        "output_padding": ([facts.get(f"output_pad_{a}", 0) for a in "hw"], [0, 0]),
        "group": (facts.get("groups", 1), 1),
        "ceil_mode": (int(facts.get("ceil_mode", 0)), 0),
        "count_include_pad": (int(facts.get("count_include_pad", 0)), 0),
    }
    changed = {name: value for name, (value, default) in optional.items() if value != default}
    return {"kernel_shape": per_axis(facts, "kernel"), **changed}
