"""Matmul, fully connected and attention on ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.formats import BLOCKED, INTEGER
from kfuzz.operators.nn.on_onnx import (
    QUANTIZED_EXTRAS,
    QUANTIZED_RULES,
    known_opsets,
    model_lines,
    node,
    product_lines,
    quantized_inputs,
)

_PRODUCT = {"dtype": "dtype != 'bfloat16'", **QUANTIZED_RULES}
_SCALES_OF_ONE_MATRIX = "scale_kind != 'float' or per_tensor or b_batch_len == 0"


def _integer_product(
    facts: Facts, factors: Sequence[str], zero_points: list[str], output: str = "y"
) -> str:
    """`zero_points` gains that of the output, if it has one."""
    if facts["out_dtype"] == "int32":
        return node("MatMulInteger", [*factors, *zero_points], [output])
    zero_points.append("output_zero_point")
    return node("QLinearMatMul", quantized_inputs(factors, zero_points), [output])


def _matmul_lines(case: CaseWithFacts) -> list[str]:
    """The optimiser fuses a transposition into the product, which is a code path of its own."""
    facts, nodes, operands = case.facts, [], []
    for name in "ab":
        operands.append(f"{name}_t" if facts[f"transpose_{name}"] else name)
        if facts[f"transpose_{name}"]:
            *batch, rows, columns = range(case.inputs[name].ndim)
            nodes.append(node("Transpose", [name], operands[-1:], perm=[*batch, columns, rows]))
    if facts["dtype"].startswith("float"):
        return product_lines(facts, [*nodes, node("MatMul", operands)], "ab")
    zero_points = ["a_zero_point", "b_zero_point"]
    nodes.append(_integer_product(facts, operands, zero_points))
    return product_lines(facts, nodes, "ab", zero_points)


def _fully_connected_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    tensors = ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]
    if "block_scale" in case.inputs:
        return _blocked_lines(facts)
    if facts["dtype"].startswith("float"):
        return product_lines(facts, [node("Gemm", tensors, transB=1)], tensors)
    zero_points = ["input_zero_point", "weight_zero_point"]
    sums = "sums" if facts["has_bias"] else "y"
    nodes = [
        node("Transpose", ["weight"], ["weight_t"]),
        _integer_product(facts, ["x", "weight_t"], zero_points, sums),
    ]
    if facts["has_bias"]:
        nodes.append(node("Add", [sums, "bias"]))
    return product_lines(facts, nodes, tensors, zero_points)


def _blocked_lines(facts: Facts) -> list[str]:
    """MatMulNBits takes whole blocks, two codes to a byte, and each row from a new byte."""
    filters, channels, blocks, size = (
        facts[n] for n in ("filters", "channels", "blocks", "block_size")
    )
    inputs = ["x", "weight", "block_scale", "zeros", *(["", "bias"] if facts["has_bias"] else [])]
    attributes = {"K": channels, "N": filters, "bits": 4, "block_size": size}
    product = node("MatMulNBits", inputs, ["y"], domain='"com.microsoft"', **attributes)
    return [
        f"weight = np.pad(weight, ((0, 0), (0, {blocks * size - channels})))",
        f"weight = (weight[:, ::2] | weight[:, 1::2] << 4).reshape({filters}, {blocks}, -1)",
        f"zeros = np.pad(block_zero_point, ((0, 0), (0, {blocks % 2})))",
        "zeros = zeros[:, ::2] | zeros[:, 1::2] << 4",
        *model_lines(facts, [product], ["x"], list(filter(None, inputs[1:])), ["com.microsoft"]),
    ]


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
    attention = node("Attention", inputs, outputs, **attributes)
    return [*lines, *model_lines(facts, [attention], [name for name in inputs if name]), *after]


def _supports(rules: Mapping[str, str]) -> Callable[[Release | None], dict[str, str]]:
    return lambda release: {**rules, **known_opsets(release)}


MATMUL = Binding(
    _matmul_lines,
    _supports(_PRODUCT | {"column-scales": _SCALES_OF_ONE_MATRIX}),
    ("opset", "ort_optimize"),
    extras=("int8", *QUANTIZED_EXTRAS),
)
FULLY_CONNECTED = Binding(
    _fully_connected_lines,
    _supports(
        {
            **_PRODUCT,
            "bias-opset": f"has_bias or opset >= 11 or {INTEGER} or {BLOCKED}",
            # Building a model copies its constants several times over.
            "constant-size": "not ort_optimize or filters * channels <= 16777216",
            "qlinear-has-no-bias": "scale_kind != 'float' or not has_bias",
            "uint4-blocks": f"not {BLOCKED} or weight_format == 'uint4'",
        }
    ),
    ("opset", "ort_optimize"),
    extras=(*QUANTIZED_EXTRAS, "weight_zero_point", "uint4", "float_blocks"),
)
ATTENTION = Binding(
    _attention_lines,
    _supports({"dtype": "dtype != 'bfloat16'", "a-new-key": "causal_offset < kv_length"}),
    ("opset", "interleaved_heads"),
)
