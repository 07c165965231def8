"""The standard convolutions and pools on ONNX Runtime, each as a model of one node."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.facts import (
    NO_HIGH_CLAMP,
    NO_LOW_CLAMP,
    Axes,
    each_axis,
    per_axis,
    tensor_names,
    undilated,
)
from kfuzz.operators.nn.formats import INTEGER
from kfuzz.strategies.images import spatial_axes

SCALES = ("input_scale", "weight_scale", "output_scale")
FIRST_WITH_OPSET = {22: (1, 21), 23: (1, 23), 24: (1, 24)}
# ONNX can be read as allowing an output padding up to the dilation. This release says no.
FIRST_TO_CHECK_OUTPUT_PAD = (1, 28)
# The newest that every supported release reads. By default onnx writes its own newest.
IR_VERSION = 10

_FLOATS = "dtype in ('float32', 'float16')"
_POOLING = {
    "pads-below-kernel-{a}": "{before} < kernel_{a} and {after} < kernel_{a}",
    # Before opset 22 the specification keeps a last window that starts in the end pad. Releases
    # differ on it, and it holds nothing that has a right answer.
    "last-window-{a}": (
        "not ceil_mode or opset >= 22 or overhang_{a} or (extent_{a} - span_{a}) % stride_{a} == 0"
    ),
}
QUANTIZED_EXTRAS = ("uint8", "int8_weights", "int32", "per_tensor")
QUANTIZED_RULES = {
    "integer-opset": f"not {INTEGER} or opset >= 10",
    "no-clamp": f"out_dtype == 'int32' or ({NO_LOW_CLAMP} and {NO_HIGH_CLAMP})",
}


def node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str] = ("y",), **attributes: object
) -> str:
    """Attributes that are 0 are left to their defaults."""
    arguments = [repr(each).replace("'", '"') for each in (operator, list(inputs), list(outputs))]
    arguments += [f"{name}={value}" for name, value in attributes.items() if value]
    return f"helper.make_node({', '.join(arguments)})"


def model_lines(
    facts: Facts,
    nodes: Sequence[str],
    fed: Sequence[str],
    constant: Sequence[str] = (),
    domains: Sequence[str] = (),
) -> list[str]:
    dtype = facts["y_dtype" if "y_dtype" in facts else "dtype"]
    element = "FLOAT" if dtype == "float32" else dtype.upper()
    constants = ", ".join(f'numpy_helper.from_array({name}, "{name}")' for name in constant)
    return [
        *("nodes = [", *(f"    {each}," for each in nodes), "]"),
        "feeds = {" + ", ".join(f'"{name}": {name}' for name in fed) + "}",
        "info, element = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype",
        "inputs = [info(name, element(array.dtype), array.shape) for name, array in feeds.items()]",
        f'outputs = [info("y", TensorProto.{element}, None)]',
        f"constants = [{constants}]",
        'graph = helper.make_graph(nodes, "case", inputs, outputs, constants)',
        *_session_lines(facts["opset"], facts.get("ort_optimize", False), domains),
    ]


def product_lines(
    facts: Facts, nodes: Sequence[str], tensors: Sequence[str], zero_points: Sequence[str] = ()
) -> list[str]:
    """`zero_points` are those of the two factors, and then of any output that has one."""
    # Only constant weights are packed ahead of time, or moved to the blocked layout.
    fed = 1 if facts["ort_optimize"] else len(tensors)
    dtypes = (facts[name] for name in ("dtype", "weight_dtype", "y_dtype")[: len(zero_points)])
    zeros = zip(zero_points, dtypes, strict=True)
    scales = SCALES if facts.get("scale_kind") == "float" else ()
    return [
        *(f"{name} = np.array({facts[name]}, np.{dtype})" for name, dtype in zeros),
        *(f"{name} = {name}.squeeze()" for name in scales),
        *model_lines(facts, nodes, tensors[:fed], [*tensors[fed:], *zero_points, *scales]),
    ]


def quantized_inputs(factors: Sequence[str], zero_points: Sequence[str]) -> list[str]:
    """Those of a QLinear operator, in its order."""
    triples = zip((*factors, ""), SCALES, zero_points, strict=True)
    return [name for triple in triples for name in triple if name]


def _lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts, tensors, zero_points = case.facts, tensor_names(case.facts), []
    inputs = tensors
    if operator == "Conv" and facts["out_dtype"] == "int32":
        operator, zero_points = "ConvInteger", ["input_zero_point", "weight_zero_point"]
        inputs = tensors + zero_points
    elif operator == "Conv" and facts["scale_kind"] == "float":
        operator = "QLinearConv"
        zero_points = ["input_zero_point", "weight_zero_point", "output_zero_point"]
        inputs = quantized_inputs(tensors[:2], zero_points) + tensors[2:]
    return product_lines(
        facts, [node(operator, inputs, **_attributes(facts))], tensors, zero_points
    )


def _session_lines(opset: int, optimize: bool, domains: Sequence[str]) -> list[str]:
    """They run `graph` on `feeds`."""
    level = "ORT_ENABLE_ALL" if optimize else "ORT_DISABLE_ALL"
    return [
        f'opsets = [helper.make_opsetid("", {opset})]',
        *(f'opsets.append(helper.make_opsetid("{domain}", 1))' for domain in domains),
        f"model = helper.make_model(graph, opset_imports=opsets, ir_version={IR_VERSION})",
        "options = ort.SessionOptions()",
        "options.intra_op_num_threads = 1",
        f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}",
        "session = ort.InferenceSession(model.SerializeToString(), options, "
        '["CPUExecutionProvider"])',
        '(y,) = session.run(["y"], feeds)',
    ]


def _attributes(facts: Facts) -> dict[str, Any]:
    """Those off their defaults. An older opset rejects even the default of one that it lacks."""
    axes = spatial_axes(facts)
    pads = [*(facts[axis.before] for axis in axes), *(facts[axis.after] for axis in axes)]
    optional = {
        "strides": (per_axis(facts, "stride"), [1] * len(axes)),
        "dilations": (per_axis(facts, "dilation"), [1] * len(axes)),
        "pads": (pads, [0] * len(pads)),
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


def _binding(operator: str, rules: Mapping[str, str], extras: Sequence[str] = ()) -> Binding:
    def supports(release: Release | None) -> dict[str, str]:
        limits = {**rules, **known_opsets(release)}
        is_lenient = release is not None and release < FIRST_TO_CHECK_OUTPUT_PAD
        if operator == "ConvTranspose" and not is_lenient:
            limits["output-pad"] = "output_pad_h < stride_h and output_pad_w < stride_w"
        return limits

    return Binding(partial(_lines, operator), supports, ("opset", "ort_optimize"), extras=extras)


def convolution(axes: Axes) -> Binding:
    rules = {"dtype": "dtype != 'bfloat16'", "raw-sums": "out_dtype != 'int32' or not has_bias"}
    return _binding("Conv", rules | QUANTIZED_RULES, (*QUANTIZED_EXTRAS, "weight_zero_point"))


CONV_TRANSPOSE = _binding("ConvTranspose", {"dtype": _FLOATS})


def _pooling(axes: Axes, dilated_from: int) -> dict[str, str]:
    return {
        "dilation-opset": f"opset >= {dilated_from} or ({undilated(axes)})",
        "ceil-mode-opset": "not ceil_mode or opset >= 10",
        **each_axis(axes, _POOLING),
    }


def average_pool(axes: Axes) -> Binding:
    return _binding("AveragePool", {"dtype": _FLOATS, **_pooling(axes, dilated_from=19)})


def max_pool(axes: Axes) -> Binding:
    rules = {
        "dtype": "dtype not in ('bfloat16', 'int16')",
        "integer-opset": f"opset >= 12 or {_FLOATS}",
        "no-clamp": "act_min == -128 and act_max == 127",
    }
    return _binding("MaxPool", rules | _pooling(axes, dilated_from=10))
