"""The fully connected layer, in floats and in TensorFlow Lite's int8."""

from collections.abc import Iterator

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.oracle import Expectation
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import BatchPart, Settings
from kfuzz.operators.nn import matrix_common as common
from kfuzz.operators.nn import matrix_frameworks
from kfuzz.operators.nn.common import ZERO_POINT
from kfuzz.operators.nn.facts import FLOATS, INT8
from kfuzz.operators.nn.matrix_bins import mode_groups, product_bins
from kfuzz.operators.requantization import CLAMP_IN_ORDER, MOST_PRODUCT
from kfuzz.operators.terms import Tensor
from kfuzz.operators.window import FLAG, SIZE, knobs_of
from kfuzz.refs.matrix import fully_connected
from kfuzz.strategies.matrices import FULLY_CONNECTED
from kfuzz.strategies.matrix_data import fill_fully_connected

DTYPES = (*FLOATS, "int8")


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, weight = case.params, case.inputs["x"], case.inputs["weight"]
    if x.dtype != np.int8:
        return common.float_product(fully_connected, x, weight, case.inputs.get("bias"), settings)
    sums = fully_connected(
        x.astype(np.int16) - p["input_zero_point"], weight.astype(np.int16) - p["weight_zero_point"]
    )
    reach = (MOST_PRODUCT + 256 * abs(p["weight_zero_point"])) * case.facts["channels"]
    return common.int8_product(case, sums, settings, reach, weight.min() >= -127)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    return common.parts_along(case, "row", {"x": -2}, -2, case.facts["batch"])


add_kernel(
    "nn.fully_connected",
    summary="a fully connected layer, with an optional bias",
    inputs={
        "x": Tensor("dtype", ("batch", "channels"), order="plain"),
        "weight": Tensor("dtype", ("filters", "channels"), order="plain"),
        "bias": Tensor(f"'int32' if {INT8} else dtype", ("filters",), when="has_bias"),
        **common.scale_inputs("filters"),
    },
    knobs={
        "dtype": DTYPES,
        **knobs_of(SIZE, "batch", "channels", "filters"),
        "has_bias": FLAG,
        **knobs_of(ZERO_POINT, "input_zero_point", "weight_zero_point"),
        **common.INT8_OUTPUT,
        **matrix_frameworks.PRODUCT_OPTIONS,
    },
    extras={**common.INT8_EXTRAS, "weight_zero_point": "weight_zero_point != 0"},
    facts={
        "outputs": "batch * filters",
        "work": "outputs * channels",
        "footprint": "(batch + filters) * channels + outputs",
    },
    rules=[CLAMP_IN_ORDER],
    oracle=oracle,
    settings=common.SETTINGS,
    configure=common.configure,
    conventions=common.CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"row": "batch", "column": "filters"},
    strategy=FULLY_CONNECTED,
    fill=fill_fully_connected,
    recipes=common.RECIPES,
    most_work=common.MOST_WORK,
    bins=product_bins(
        ("batch", "channels", "filters"),
        ("input_zero_point", "weight_zero_point"),
        {
            **mode_groups(DTYPES, matrix_frameworks.PRODUCT_OPTIONS),
            "bias": ["has_bias", "not has_bias"],
            "input zero point": ["input_zero_point != 0"],
        },
        crosses=[("tails", "bias"), ("dtype", "bias"), ("tails", "input zero point")],
        has_bias="has_bias",
    ),
    frameworks=matrix_frameworks.FULLY_CONNECTED,
)
