"""Writes the lines that call JAX."""

from collections.abc import Callable, Sequence
from functools import partial

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.shared.dtypes import FLOATS
from kfuzz.operators.nn.shared.formats import FP8, INTEGER
from kfuzz.toolkit import Facts

# An expression for `y`, with the case's parameters in braces, or a function that returns one.
Call = str | Callable[[CaseWithFacts], str]


# JAX multiplies integers, but has no zero points and no requantisation.
PRODUCT_EXTRAS = ("uint8", "int32", *FP8, *(f"{name}_output" for name in FLOATS))


def product_rules(zero_points: Sequence[str], has_bias: str = "False") -> dict[str, str]:
    return {
        "raw-sums": f"not {INTEGER} or out_dtype == 'int32'",
        "no-zero-points": " and ".join(f"{name} == 0" for name in zero_points),
        # `preferred_element_type` may not be narrower than the inputs.
        "no-narrower-output": "dtype != 'float32' or out_dtype == 'same'",
        # A bias is added to the finished product, which would be rounded to fp8 twice.
        "no-bias-in-fp8": f"not ({has_bias}) or y_dtype not in {FP8}",
    }


WEIGHTED_RULES = product_rules(("input_zero_point", "weight_zero_point"), "has_bias")


def output_type(facts: Facts) -> list[str]:
    """Return the argument that sets a product's output format, if that differs from its inputs'."""
    if facts["out_dtype"] == "same":
        return []
    return [f"preferred_element_type=jnp.{facts['y_dtype']}"]


def _call_lines(call: Call, case: CaseWithFacts) -> list[str]:
    text = call if isinstance(call, str) else call(case)
    return [f"y = {text.format_map(case.params)}"]


def binding(call: Call, *rules: str, extras: Sequence[str] = ()) -> Binding:
    return Binding(partial(_call_lines, call), rules, extras=extras)
