"""Attention on each framework that has it."""

from kfuzz import Binding, CaseWithFacts, Values
from kfuzz.operators.nn.frameworks import on_onnx, on_torch
from kfuzz.toolkit import FLAG, Facts, Release

OPTIONS = {
    "opset": Values((23, 24), option=True),  # ONNX Runtime has a kernel for each of these
    "sdpa_backend": Values(("math", "flash"), option=True),
    # Whether memory holds [batch, length, heads, head_size], as a projection leaves it.
    "interleaved_heads": Values(FLAG, option=True),
}

_TORCH_BACKENDS = {"math": "MATH", "flash": "FLASH_ATTENTION"}
FIRST_WITH_GROUPED_HEADS = (2, 5)


def _onnx_lines(case: CaseWithFacts) -> list[str]:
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
    attention = on_onnx.node("Attention", inputs, outputs, **attributes)
    return [
        *lines,
        *on_onnx.model_lines(facts, [attention], [name for name in inputs if name]),
        *after,
    ]


def _torch_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    lines = on_torch.to_tensors("qkv", facts["dtype"])
    if facts["interleaved_heads"]:
        lines.append(
            "q, k, v = (t.transpose(1, 2).contiguous().transpose(1, 2) for t in (q, k, v))"
        )
    arguments = ["q", "k", "v"]
    if facts["has_mask"] or facts["causal_offset"]:
        lines += _torch_mask_lines(facts)
        arguments.append("mask")
    elif facts["causal"]:
        arguments.append("is_causal=True")
    arguments.append(f"scale={facts['scale']}")
    if facts["group_heads"] > 1:
        arguments.append("enable_gqa=True")
    return [
        *lines,
        f"with sdpa_kernel(SDPBackend.{_TORCH_BACKENDS[facts['sdpa_backend']]}):",
        f"    y = F.scaled_dot_product_attention({', '.join(arguments)})",
        on_torch.to_numpy(facts["dtype"]),
    ]


def _torch_mask_lines(facts: Facts) -> list[str]:
    """Return the lines that set `mask`, with any causal mask merged into it.

    PyTorch's `is_causal` has no offset, and may not be set together with a mask.
    """
    size = f"{facts['q_length']}, {facts['kv_length']}"
    seen = f"torch.ones({size}, dtype=torch.bool).tril({facts['causal_offset']})"
    if not facts["has_mask"]:
        return [f"mask = {seen}"]
    is_boolean = facts["mask_kind"] == "boolean"
    lines = on_torch.to_tensors(["mask"], "bool" if is_boolean else facts["dtype"])
    if facts["causal"]:
        lines.append(f"mask = mask.where({seen}, {'False' if is_boolean else '-np.inf'})")
    return lines


def _torch_limits(release: Release | None) -> dict[str, str]:
    is_older = release is not None and release < FIRST_WITH_GROUPED_HEADS
    return {"no-grouped-heads": "group_heads == 1"} if is_older else {}


def _jax_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    arguments = ["q", "k", "v", f"scale={facts['scale']}"]
    if facts["has_mask"]:
        arguments.append("mask=mask != 0" if facts["mask_kind"] == "boolean" else "bias=mask")
    if facts["causal_offset"]:
        # `is_causal` has no offset, but a window may reach that far to the right of each query.
        arguments.append(f"local_window_size={facts['q_length'], facts['causal_offset']}")
    elif facts["causal"]:
        arguments.append("is_causal=True")
    return [
        "q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))",
        f"y = jax.nn.dot_product_attention({', '.join(arguments)}).swapaxes(1, 2)",
    ]


BINDINGS = {
    "onnxruntime": Binding(
        _onnx_lines,
        on_onnx.supports(
            {"dtype": "dtype != 'bfloat16'", "a-new-key": "causal_offset < kv_length"}
        ),
        ("opset", "interleaved_heads"),
    ),
    "torch": Binding(_torch_lines, _torch_limits, ("sdpa_backend", "interleaved_heads")),
    "jax": Binding(_jax_lines),
}
