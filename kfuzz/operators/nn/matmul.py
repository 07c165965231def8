"""Matrix multiplication, in floats and in int8."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.limits import Rule
from kfuzz.core.oracle import Expectation
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import BatchPart, Settings
from kfuzz.operators.nn import matrix_common as common
from kfuzz.operators.nn import matrix_frameworks
from kfuzz.operators.nn.common import ZERO_POINT
from kfuzz.operators.nn.facts import FLOATS, INT8
from kfuzz.operators.nn.matrix_bins import mode_groups, product_bins
from kfuzz.operators.requantization import CLAMP_IN_ORDER
from kfuzz.operators.terms import ListOf, Tensor
from kfuzz.operators.window import FLAG, SIZE, knobs_of
from kfuzz.refs.matrix import matmul
from kfuzz.strategies.matrices import MATMUL
from kfuzz.strategies.matrix_data import fill_matmul

DTYPES = (*FLOATS, "int8")
MOST_BATCH_AXES = 3
BATCH = ListOf(SIZE, length=range(MOST_BATCH_AXES + 1), from_end=True)
# Each leading axis of both inputs, counted from the end. One that an input lacks reads as 1.
BATCH_AXES = [(f"a_batch[-{i}]", f"b_batch[-{i}]") for i in range(1, MOST_BATCH_AXES + 1)]


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, a, b = case.params, case.inputs["a"], case.inputs["b"]
    apply = partial(matmul, transpose_a=p["transpose_a"], transpose_b=p["transpose_b"])
    if a.dtype != np.int8:
        return common.float_product(apply, a, b, None, settings)
    sums = apply(a.astype(np.int16) - p["a_zero_point"], b.astype(np.int16) - p["b_zero_point"])
    return common.int8_product(case, sums, settings, 256 * 256 * case.facts["k"], True)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    """The last matrix of each leading axis, and then some of the rows."""
    inputs = case.inputs
    matrices: list[BatchPart] = []
    for axis in range(-3, -3 - MOST_BATCH_AXES, -1):
        long = [n for n in "ab" if inputs[n].ndim >= -axis and inputs[n].shape[axis] > 1]
        if long:
            length = inputs[long[0]].shape[axis]
            parts = common.parts_along(case, "matrix", dict.fromkeys(long, axis), axis, length)
            matrices += islice(parts, 1)
    row_axis = -1 if case.params["transpose_a"] else -2
    return chain(
        matrices[:2], common.parts_along(case, "row", {"a": row_axis}, -2, case.facts["m"])
    )


add_kernel(
    "nn.matmul",
    summary="matrix multiplication, with leading axes that broadcast",
    inputs={
        "a": Tensor("dtype", ("*a_batch", "m", "k"), transposed="transpose_a"),
        "b": Tensor("dtype", ("*b_batch", "k", "n"), transposed="transpose_b"),
        **common.scale_inputs("n"),
    },
    knobs={
        "dtype": DTYPES,
        **knobs_of(SIZE, "m", "k", "n"),
        **knobs_of(BATCH, "a_batch", "b_batch"),
        **knobs_of(FLAG, "transpose_a", "transpose_b"),
        **knobs_of(ZERO_POINT, "a_zero_point", "b_zero_point"),
        **common.INT8_OUTPUT,
        **matrix_frameworks.PRODUCT_OPTIONS,
    },
    extras={"int8": INT8, **common.INT8_EXTRAS},
    facts={
        "batch": " * ".join(f"max({a}, {b})" for a, b in BATCH_AXES),
        "a_matrices": "prod(a_batch)",
        "b_matrices": "prod(b_batch)",
        "a_is_broadcast": "a_matrices < batch",
        "b_is_broadcast": "b_matrices < batch",
        "outputs": "batch * m * n",
        "work": "outputs * k",
        "footprint": "batch * (m * k + k * n + m * n)",
    },
    rules=[
        Rule(
            "batches-broadcast",
            " and ".join(f"({a} == {b} or {a} == 1 or {b} == 1)" for a, b in BATCH_AXES),
            enforced=False,
        ),
        CLAMP_IN_ORDER,
    ],
    oracle=oracle,
    settings=common.SETTINGS,
    configure=common.configure,
    conventions=common.CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"row": "m", "column": "n"},
    strategy=MATMUL,
    fill=fill_matmul,
    recipes=common.RECIPES,
    most_work=common.MOST_WORK,
    bins=product_bins(
        ("m", "k", "n"),
        ("a_zero_point", "b_zero_point"),
        {
            **mode_groups(DTYPES, matrix_frameworks.PRODUCT_OPTIONS),
            "a": ["transpose_a", "not transpose_a"],
            "b": ["transpose_b", "not transpose_b"],
            "batch": [
                "a_batch_len == b_batch_len == 0",
                "batch > 1 and not a_is_broadcast and not b_is_broadcast",
                "a_is_broadcast and not b_is_broadcast",
                "b_is_broadcast and not a_is_broadcast",
                "a_is_broadcast and b_is_broadcast",
            ],
            "ranks": ["a_batch_len < b_batch_len", "a_batch_len > b_batch_len", "a_batch_len == 3"],
        },
        crosses=[
            *(("a", "b", group) for group in ("dtype", "shape", "batch", "tails")),
            ("batch", "tails"),
        ],
        relations=["transpose_a != transpose_b"],
    ),
    frameworks=matrix_frameworks.MATMUL,
)
