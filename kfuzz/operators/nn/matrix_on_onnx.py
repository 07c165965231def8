"""Matmul, fully connected and attention on ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.facts import INT8
from kfuzz.operators.nn.on_onnx import ELEMENT_TYPES, known_opsets, session_lines

_PRODUCT = {
    "dtype": "dtype != 'bfloat16'",
    # QLinearMatMul takes float scales, and no multiplier.
    "raw-sums": f"not {INT8} or out_dtype == 'int32'",
    "integer-opset": f"not {INT8} or opset >= 10",
}


def _node(
    operator: str, inputs: Sequence[str], outputs: Sequence[str] = ("y",), **attributes: object
) -> str:
    """Attributes that are 0 are left to their defaults."""
    arguments = [repr(each).replace("'", '"') for each in (operator, list(inputs), list(outputs))]
    arguments += [f"{name}={value}" for name, value in attributes.items() if value]
    return f"helper.make_node({', '.join(arguments)})"


def _model_lines(
    facts: Facts, nodes: Sequence[str], fed: Sequence[str], constant: Sequence[str] = ()
) -> list[str]:
    element = "INT32" if facts["dtype"] == "int8" else ELEMENT_TYPES[facts["dtype"]]
    constants = ", ".join(f'numpy_helper.from_array({name}, "{name}")' for name in constant)
    return [
        *("nodes = [", *(f"    {node}," for node in nodes), "]"),
        "feeds = {" + ", ".join(f'"{name}": {name}' for name in fed) + "}",
        "info, element = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype",
        "inputs = [info(name, element(array.dtype), array.shape) for name, array in feeds.items()]",
        f'outputs = [info("y", TensorProto.{element}, None)]',
        f"constants = [{constants}]",
        'graph = helper.make_graph(nodes, "case", inputs, outputs, constants)',
        *session_lines(facts["opset"], facts.get("ort_optimize", False)),
    ]


def _product_lines(
    facts: Facts, nodes: Sequence[str], tensors: Sequence[str], zero_points: Sequence[str] = ()
) -> list[str]:
    # Only constant weights are packed ahead of time.
    fed = 1 if facts["ort_optimize"] else len(tensors)
    return [
        *(f"{name} = np.array({facts[name]}, np.int8)" for name in zero_points),
        *_model_lines(facts, nodes, tensors[:fed], [*tensors[fed:], *zero_points]),
    ]


def _matmul_lines(case: CaseWithFacts) -> list[str]:
    """The optimiser fuses a transposition into the product, which is a code path of its own."""
    facts, nodes, operands = case.facts, [], []
    for name in "ab":
        operands.append(f"{name}_t" if facts[f"transpose_{name}"] else name)
        if facts[f"transpose_{name}"]:
            *batch, rows, columns = range(case.inputs[name].ndim)
            nodes.append(_node("Transpose", [name], operands[-1:], perm=[*batch, columns, rows]))
    if facts["dtype"] != "int8":
        return _product_lines(facts, [*nodes, _node("MatMul", operands)], "ab")
    zero_points = ["a_zero_point", "b_zero_point"]
    nodes.append(_node("MatMulInteger", operands + zero_points))
    return _product_lines(facts, nodes, "ab", zero_points)


def _fully_connected_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    tensors = ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]
    if facts["dtype"] != "int8":
        return _product_lines(facts, [_node("Gemm", tensors, transB=1)], tensors)
    zero_points = ["input_zero_point", "weight_zero_point"]
    sums = "sums" if facts["has_bias"] else "y"
    nodes = [
        _node("Transpose", ["weight"], ["weight_t"]),
        _node("MatMulInteger", ["x", "weight_t", *zero_points], [sums]),
    ]
    if facts["has_bias"]:
        nodes.append(_node("Add", [sums, "bias"]))
    return _product_lines(facts, nodes, tensors, zero_points)


def _attention_lines(case: CaseWithFacts) -> list[str]:
    facts, lines = case.facts, []
    inputs, outputs = ["q", "k", "v"], ["y"]
    attributes = {"scale": facts["scale"], "is_causal": int(facts["causal"])}
    if facts["has_mask"]:
        inputs.append("mask")
        if facts["mask_kind"] == "boolean":
            lines.append("mask = mask != 0")
    if offset := facts["causal_offset"]:  # ONNX's is the number of keys that come from the cache
        lines += [f"past_{name}, {name} = np.split({name}, [{offset}], axis=2)" for name in "kv"]
        inputs[3:] = ["mask" if facts["has_mask"] else "", "past_k", "past_v"]
        outputs += ["present_k", "present_v"]  # a cache is not taken without these
    after = []
    if facts["interleaved_heads"]:
        attributes |= {"q_num_heads": facts["heads"], "kv_num_heads": facts["kv_heads"]}
        lines.append(
            "q, k, v = (t.swapaxes(1, 2).reshape(len(t), t.shape[2], -1) for t in (q, k, v))"
        )
        shape = tuple(facts[name] for name in ("batch", "q_length", "heads", "head_size"))
        after.append(f"y = y.reshape{shape}.swapaxes(1, 2)")
    node = _node("Attention", inputs, outputs, **attributes)
    return [*lines, *_model_lines(facts, [node], [name for name in inputs if name]), *after]


def _supports(rules: Mapping[str, str]) -> Callable[[Release | None], dict[str, str]]:
    return lambda release: {**rules, **known_opsets(release)}


MATMUL = Binding(_matmul_lines, _supports(_PRODUCT), ("opset", "ort_optimize"))
FULLY_CONNECTED = Binding(
    _fully_connected_lines,
    _supports(_PRODUCT | {"bias-opset": f"has_bias or opset >= 11 or {INT8}"}),
    ("opset", "ort_optimize"),
)
ATTENTION = Binding(
    _attention_lines,
    _supports({"dtype": "dtype != 'bfloat16'", "a-new-key": "causal_offset < kv_length"}),
    ("opset", "interleaved_heads"),
)
