"""Matmul, fully connected and attention as JAX's functions."""

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.on_jax import PRODUCT_EXTRAS, WEIGHTED_RULES, output_type, product_rules


def _matmul_lines(case: CaseWithFacts) -> list[str]:
    factors = [f"{name}.mT" if case.facts[f"transpose_{name}"] else name for name in "ab"]
    return [f"y = jnp.matmul({', '.join([*factors, *output_type(case.facts)])})"]


def _fully_connected_lines(case: CaseWithFacts) -> list[str]:
    """Unlike `jnp.matmul`, `lax.dot_general` takes factors of two types as they are."""
    axes, y_dtype = (((1,), (1,)), ((), ())), case.facts["y_dtype"]
    lines = [f"y = lax.dot_general(x, weight, {axes}, preferred_element_type=jnp.{y_dtype})"]
    if case.facts["has_bias"]:
        lines.append("y += bias")
    return lines


def _attention_lines(case: CaseWithFacts) -> list[str]:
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


MATMUL = Binding(
    _matmul_lines, product_rules(("a_zero_point", "b_zero_point")), extras=("int8", *PRODUCT_EXTRAS)
)
FULLY_CONNECTED = Binding(
    _fully_connected_lines,
    WEIGHTED_RULES,
    extras=(*PRODUCT_EXTRAS, "int4", "int8_weights", "fp8_weights"),
)
ATTENTION = Binding(_attention_lines)
