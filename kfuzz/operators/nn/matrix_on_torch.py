"""Matmul, fully connected and attention as PyTorch's functions."""

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.facts import FLOATS, INT8
from kfuzz.operators.nn.formats import FP8
from kfuzz.operators.nn.on_torch import (
    QUANTIZED_EXTRAS,
    QUANTIZED_RULES,
    quantized_lines,
    to_numpy,
    to_tensors,
)

BACKENDS = {"math": "MATH", "flash": "FLASH_ATTENTION"}
FIRST_WITH_GROUPED_HEADS = (2, 5)

# `torch._int_mm` multiplies two plain matrices, and is all that takes int8 without float scales.
_RAW_SUMS = {"raw-sums": f"not {INT8} or out_dtype == 'int32'"}


def _product_lines(facts: Facts, names: list[str], call: str) -> list[str]:
    return [
        f"torch.backends.mkldnn.enabled = {facts['mkldnn']}",
        *to_tensors(names, facts["dtype"]),
        f"y = {call}",
        to_numpy(facts["dtype"]),
    ]


def _matmul_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    a, b = (f"{name}.mT" if facts[f"transpose_{name}"] else name for name in "ab")
    function = "_int_mm" if facts["dtype"] == "int8" else "matmul"
    return _product_lines(facts, ["a", "b"], f"torch.{function}({a}, {b})")


def _fully_connected_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    if facts["dtype"] == "uint8":
        return quantized_lines("linear", facts)
    if facts["has_scales"]:
        return _fp8_lines(facts)
    if facts["dtype"] == "int8":
        bias = " + torch.tensor(bias)" if facts["has_bias"] else ""
        return _product_lines(facts, ["x", "weight"], f"torch._int_mm(x, weight.T){bias}")
    names = ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]
    return _product_lines(facts, names, f"F.linear({', '.join(names)})")


def _fp8_lines(facts: Facts) -> list[str]:
    lines = [
        f"torch.backends.mkldnn.enabled = {facts['mkldnn']}",
        *to_tensors(["x"], facts["dtype"]),
    ]
    lines += to_tensors(["weight"], facts["weight_dtype"])
    lines += to_tensors(["input_scale", "weight_scale"], "float32")
    lines += to_tensors(["bias"], facts["bias_dtype"]) if facts["has_bias"] else ["bias = None"]
    arguments = f"input_scale, weight_scale, bias, out_dtype=torch.{facts['y_dtype']}"
    return [*lines, f"y = torch._scaled_mm(x, weight.T, {arguments})", to_numpy(facts["y_dtype"])]


def _attention_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    lines = to_tensors("qkv", facts["dtype"])
    if facts["interleaved_heads"]:
        lines.append(
            "q, k, v = (t.transpose(1, 2).contiguous().transpose(1, 2) for t in (q, k, v))"
        )
    arguments = ["q", "k", "v"]
    if facts["has_mask"] or facts["causal_offset"]:
        lines += _mask_lines(facts)
        arguments.append("mask")
    elif facts["causal"]:
        arguments.append("is_causal=True")
    arguments.append(f"scale={facts['scale']}")
    if facts["group_heads"] > 1:
        arguments.append("enable_gqa=True")
    return [
        *lines,
        f"with sdpa_kernel(SDPBackend.{BACKENDS[facts['sdpa_backend']]}):",
        f"    y = F.scaled_dot_product_attention({', '.join(arguments)})",
        to_numpy(facts["dtype"]),
    ]


def _mask_lines(facts: Facts) -> list[str]:
    """`is_causal` has no offset, and may not be set beside a mask. So the mask holds the edge."""
    size = f"{facts['q_length']}, {facts['kv_length']}"
    seen = f"torch.ones({size}, dtype=torch.bool).tril({facts['causal_offset']})"
    if not facts["has_mask"]:
        return [f"mask = {seen}"]
    is_boolean = facts["mask_kind"] == "boolean"
    lines = to_tensors(["mask"], "bool" if is_boolean else facts["dtype"])
    if facts["causal"]:
        lines.append(f"mask = mask.where({seen}, {'False' if is_boolean else '-np.inf'})")
    return lines


def _attention_limits(release: Release | None) -> dict[str, str]:
    is_older = release is not None and release < FIRST_WITH_GROUPED_HEADS
    return {"no-grouped-heads": "group_heads == 1"} if is_older else {}


MATMUL = Binding(
    _matmul_lines,
    {
        **_RAW_SUMS,
        "no-zero-points": "a_zero_point == 0 and b_zero_point == 0",
        "int8-matrices": f"not {INT8} or (a_batch_len == 0 and b_batch_len == 0)",
    },
    options=("mkldnn",),
    extras=("int8", "int32"),
)
FULLY_CONNECTED = Binding(
    _fully_connected_lines,
    {
        **_RAW_SUMS,
        **QUANTIZED_RULES,
        "no-zero-points": f"not {INT8} or input_zero_point == 0",
        "no-raw-uint8": "dtype != 'uint8' or out_dtype == 'same'",
        "fp8-scales": f"dtype not in {FP8} or (has_scales and per_tensor)",
        "fp8-outputs": f"dtype in {FP8} or out_dtype in ('same', 'int32')",
    },
    options=("mkldnn", "quantized_engine"),
    extras=(
        *(*QUANTIZED_EXTRAS, "int32"),
        *(*FP8, "fp8_weights", "fp8_scales", *(f"{name}_output" for name in FLOATS)),
    ),
)
ATTENTION = Binding(_attention_lines, _attention_limits, ("sdpa_backend", "interleaved_heads"))
