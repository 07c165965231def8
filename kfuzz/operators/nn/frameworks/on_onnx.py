"""Writes the lines that build an ONNX model of a few nodes, and run it on ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.shared.dtypes import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.shared.formats import INTEGER
from kfuzz.operators.nn.window.facts import per_axis
from kfuzz.toolkit import Facts, Release, spatial_axes

OPSET = 21  # of a kernel that has no option `opset`

_SCALES = ("input_scale", "weight_scale", "output_scale")
FIRST_WITH_OPSET = {22: (1, 21), 23: (1, 23), 24: (1, 24)}
# The newest IR version that every supported release reads. onnx would write its own newest.
IR_VERSION = 10

FLOAT_ONLY = "dtype in ('float32', 'float16')"
NO_BFLOAT16 = "dtype != 'bfloat16'"
QUANTIZED_EXTRAS = ("uint8", "int8_weights", "int32", "per_tensor")
QUANTIZED_RULES = {
    "integer-opset": f"not {INTEGER} or opset >= 10",
    "no-clamp": f"out_dtype == 'int32' or ({NO_LOW_CLAMP} and {NO_HIGH_CLAMP})",
}


def node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str] = ("y",), **attributes: object
) -> str:
    """Return the expression that makes a node. Attributes that are 0 are left out."""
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
    """Return the lines that run a convolution or a matrix product.

    `zero_points` names those of the two factors, and then that of the output if it has one.
    """
    # Only constant weights are packed ahead of time, or moved to the blocked layout.
    fed = 1 if facts["ort_optimize"] else len(tensors)
    dtypes = (facts[name] for name in ("dtype", "weight_dtype", "y_dtype")[: len(zero_points)])
    zeros = zip(zero_points, dtypes, strict=True)
    scales = _SCALES if facts.get("scale_kind") == "float" else ()
    return [
        *(f"{name} = np.array({facts[name]}, np.{dtype})" for name, dtype in zeros),
        *(f"{name} = {name}.squeeze()" for name in scales),
        *model_lines(facts, nodes, tensors[:fed], [*tensors[fed:], *zero_points, *scales]),
    ]


def quantized_inputs(factors: Sequence[str], zero_points: Sequence[str]) -> list[str]:
    """Return the names of a QLinear operator's inputs, in its order."""
    triples = zip((*factors, ""), _SCALES, zero_points, strict=True)
    return [name for triple in triples for name in triple if name]


def _session_lines(opset: int, optimize: bool, domains: Sequence[str]) -> list[str]:
    """Return the lines that run `graph` on `feeds`."""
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


def window_attributes(facts: Facts) -> dict[str, Any]:
    """Return the attributes of a convolution or a pool that differ from their defaults.

    An older opset rejects an attribute that it lacks, even at the default value.
    """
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


def supports(rules: Mapping[str, str]) -> Callable[[Release | None], dict[str, str]]:
    """Return a binding's limits: these rules, and the opsets that the installed release knows."""
    return lambda release: {**rules, **known_opsets(release)}


def graph_lines(
    case: CaseWithFacts, nodes: Sequence[str], opset: int = OPSET, **constants: str
) -> list[str]:
    """Return the lines that run these nodes. Each constant is the arguments of `np.array`."""
    domains = ["com.microsoft"] if any("com.microsoft" in each for each in nodes) else []
    return [
        *(f"{name} = np.array({text})" for name, text in constants.items()),
        *model_lines(case.facts | {"opset": opset}, nodes, [*case.inputs], [*constants], domains),
    ]


def along_axis(operator: str, case: CaseWithFacts) -> list[str]:
    """Return the lines of one node that takes every input, and the attribute `axis`."""
    return graph_lines(case, [node(operator, [*case.inputs], axis=str(case.params["axis"]))])


def binding(
    lines: Callable[[CaseWithFacts], list[str]], *rules: str, extras: Sequence[str] = ()
) -> Binding:
    """Return the ONNX Runtime binding of an operator of variable rank."""
    return Binding(lines, [NO_BFLOAT16, *rules], ["ort_optimize"], extras=extras)
