"""Declares the CV18xx matrix multiplication."""

from dataclasses import replace

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.oracle import Expectation
from kfuzz.operators.cv18xx.bins import BF16, BYTE, SPECIAL_EVENTS, scalar_scale_bins
from kfuzz.operators.cv18xx.common import LEFT_SHIFT, SCALE, add_chip_kernel
from kfuzz.operators.cv18xx.results import bf16_result, scaled_result
from kfuzz.operators.kernel import Settings
from kfuzz.operators.sizes import Sizes
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE, knobs_of
from kfuzz.refs.cv18xx import narrow_bf16
from kfuzz.refs.cv18xx_arithmetic import matmul_sums
from kfuzz.refs.formats import BFLOAT16
from kfuzz.strategies import cv18xx_arithmetic as strategies


def _oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    a, b, bias = case.inputs["a"], case.inputs["b"], case.inputs.get("bias")
    if a.dtype != BFLOAT16:
        sums = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        return scaled_result(sums if bias is None else sums + bias, case.params)
    relu, (usual, low, high, is_unknown) = case.params["relu"], matmul_sums(a, b, bias)
    result = bf16_result(usual, a, relu)
    ends = [narrow_bf16(end, relu).astype(np.float64) for end in (low, high)]
    # A sum that is too negative gives the largest positive number, so the ends may be reversed.
    is_unknown |= (ends[0] > ends[1]) | (np.isnan(low) != np.isnan(high))
    if not is_unknown.any() and np.array_equal(ends[0], ends[1]):
        return result
    bounds = np.where(is_unknown, -np.inf, ends[0]), np.where(is_unknown, np.inf, ends[1])
    expected = replace(result.outputs["y"], low=bounds[0], high=bounds[1])
    return replace(result, outputs={"y": expected})


_EVENTS = SPECIAL_EVENTS | {
    "sum_past_16_bits": f"{BYTE} and data == 'extremes' and k > 3",
    "sum_past_24_bits": f"{BYTE} and data == 'extremes' and k > 1024",
    "accumulator_wraps": "data == 'extremes' and has_bias and multiplier > 0",
    "bf16_tie": f"{BF16} and data == 'ties'",
    "invalid_sum": f"{BF16} and data == 'specials'",
}
_GROUPS = {
    "dtype": ("dtype == 'int8'", "dtype == 'uint8'", BF16),
    "bias": ("has_bias", "not has_bias"),
    "m": ("m == 1", "m == 2", "m > 2"),
    # A row is short, or has one piece of 16 bytes in some lanes, or a longer one in every lane.
    **{
        size: (
            f"{size} == 1",
            f"1 < {size} < 16",
            f"16 < {size} < 16 * lanes",
            f"{size} > 16 * lanes",
        )
        for size in "kn"
    },
}
_CROSSES = (
    *(("dtype", "bias", "relu"), ("bias", "scale", "output type"), ("m", "output type")),
    *(("dtype", "k"), ("dtype", "n"), ("k", "n"), ("bias", "n")),
)

add_chip_kernel(
    "cv18xx.matmul",
    summary="matrix multiplication, scaled by a shift or a multiplier",
    inputs={
        "a": Tensor("dtype", ("m", "k")),
        "b": Tensor(f"'bfloat16' if {BF16} else 'int8'", ("k", "n")),
        "bias": Tensor(
            f"'float32' if {BF16} else 'int32' if multiplier > 0 else 'int16'",
            ("n",),
            when="has_bias",
        ),
    },
    knobs={
        "dtype": ("int8", "uint8", "bfloat16"),
        **knobs_of(SIZE, "m", "k", "n"),
        "has_bias": FLAG,
        **SCALE,
        "relu": FLAG,
        "out_dtype": Values(("int8", "uint8", "int16"), when=BYTE),
    },
    facts={
        "outputs": "m * n",
        "work": "outputs * k",
        "footprint": "(m + n) * k + outputs",
        "y_dtype": f"dtype if {BF16} else out_dtype",
    },
    rules=(LEFT_SHIFT,),
    oracle=_oracle,
    strategy=strategies.MATMUL,
    fill=strategies.fill_matmul,
    exact_recipe="small",
    bins=scalar_scale_bins(_GROUPS, _CROSSES, _EVENTS, growable=("m", "k", "n")),
    output_axes={"row": "m", "column": "n"},
    sizes=Sizes(
        products=("m * n", "m * k", "k * n"),
        tiles=dict.fromkeys("mkn", 32),
        real={"k == 2048 and n == 1000": "k == 2048 and n == 1000"},  # ResNet-50's classifier
        independent=("m", "n"),
    ),
)
