"""The standard convolutions and pools on ONNX Runtime, each as a model of one node."""

from collections.abc import Mapping
from functools import partial

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.facts import per_axis, tensor_names
from kfuzz.strategies.images import FOUR_PADS

ELEMENT_TYPES = {"float32": "FLOAT", "float16": "FLOAT16", "int8": "INT8", "uint8": "UINT8"}
FIRST_WITH_OPSET = {22: (1, 21), 23: (1, 23), 24: (1, 24)}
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


def _lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    given = tensor_names(facts)
    # Only constant weights are packed ahead of time, or moved to the blocked layout.
    fed, constant = (given[:1], given[1:]) if facts["ort_optimize"] else (given, [])
    attributes = ", ".join(f"{k}={v}" for k, v in _attributes(facts).items())
    element = f"TensorProto.{ELEMENT_TYPES[facts['dtype']]}"
    constants = ", ".join(f'numpy_helper.from_array({name}, "{name}")' for name in constant)
    names = ", ".join(f'"{name}"' for name in given)
    return [
        "node = helper.make_node(",
        f'    "{operator}", [{names}], ["y"],',
        f"    {attributes},",
        ")",
        "feeds = {" + ", ".join(f'"{name}": {name}' for name in fed) + "}",
        "info = helper.make_tensor_value_info",
        f"inputs = [info(name, {element}, array.shape) for name, array in feeds.items()]",
        f'outputs = [info("y", {element}, None)]',
        f"constants = [{constants}]",
        'graph = helper.make_graph([node], "case", inputs, outputs, constants)',
        *session_lines(facts["opset"], facts["ort_optimize"]),
    ]


def session_lines(opset: int, optimize: bool) -> list[str]:
    """They run `graph` on `feeds`."""
    level = "ORT_ENABLE_ALL" if optimize else "ORT_DISABLE_ALL"
    return [
        f'opsets = [helper.make_opsetid("", {opset})]',
        f"model = helper.make_model(graph, opset_imports=opsets, ir_version={IR_VERSION})",
        "options = ort.SessionOptions()",
        "options.intra_op_num_threads = 1",
        f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}",
        "session = ort.InferenceSession(model.SerializeToString(), options, "
        '["CPUExecutionProvider"])',
        '(y,) = session.run(["y"], feeds)',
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


def known_opsets(release: Release | None) -> dict[str, str]:
    unknown = [opset for opset, first in FIRST_WITH_OPSET.items() if release and release < first]
    return {"opset": f"opset < {min(unknown)}"} if unknown else {}


def _binding(operator: str, rules: Mapping[str, str]) -> Binding:
    def supports(release: Release | None) -> dict[str, str]:
        limits = {**rules, **known_opsets(release)}
        is_lenient = release is not None and release < FIRST_TO_CHECK_OUTPUT_PAD
        if operator == "ConvTranspose" and not is_lenient:
            limits["output-pad"] = "output_pad_h < stride_h and output_pad_w < stride_w"
        return limits

    return Binding(partial(_lines, operator), supports, options=("opset", "ort_optimize"))


CONV = _binding("Conv", {"dtype": _FLOATS})
CONV_TRANSPOSE = _binding("ConvTranspose", {"dtype": _FLOATS})
AVERAGE_POOL = _binding(
    "AveragePool",
    {"dtype": _FLOATS, "dilation-opset": f"opset >= 19 or ({_UNDILATED})", **_POOLING},
)
MAX_POOL = _binding(
    "MaxPool",
    {
        "dtype": f"dtype in {tuple(ELEMENT_TYPES)}",
        "integer-opset": f"opset >= 12 or {_FLOATS}",
        "no-clamp": "act_min == -128 and act_max == 127",
        "dilation-opset": f"opset >= 10 or ({_UNDILATED})",
        **_POOLING,
    },
)
