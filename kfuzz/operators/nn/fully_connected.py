"""The fully connected layer."""

from collections.abc import Iterator
from functools import partial

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.oracle import Expectation
from kfuzz.operators.kernel import BatchPart, Settings
from kfuzz.operators.nn import bands, matrix_frameworks
from kfuzz.operators.nn import matrix_common as common
from kfuzz.operators.nn.declare import add_nn_kernel
from kfuzz.operators.nn.formats import DTYPES, limits_of_settings, product_formats
from kfuzz.operators.nn.matrix_bins import mode_groups, product_bins
from kfuzz.operators.nn.products import Product, judged
from kfuzz.operators.terms import Tensor
from kfuzz.operators.window import SIZE, knobs_of
from kfuzz.strategies.matrices import FULLY_CONNECTED
from kfuzz.strategies.matrix_data import fill_fully_connected

ZERO_POINTS = ("input_zero_point", "weight_zero_point")
FORMATS = product_formats(
    zero_points=ZERO_POINTS, channels="filters", matrices=(["batch"], ["filters"], "channels")
)


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    zero_points = case.params["input_zero_point"], case.params["weight_zero_point"]
    x, weight = case.inputs["x"], case.inputs["weight"]
    product = Product(common.rows_by_rows, x, weight, zero_points, case.facts["channels"])
    return judged(case, product, settings)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    return common.parts_along(
        case, "row", {"x": -2, "input_block_scale": -2}, -2, case.facts["batch"]
    )


add_nn_kernel(
    "nn.fully_connected",
    summary="a fully connected layer, with an optional bias",
    inputs={
        "x": Tensor("dtype", ("batch", "channels"), order="plain"),
        "weight": Tensor("weight_dtype", ("filters", "channels"), order="plain"),
        **FORMATS.inputs,
    },
    knobs={
        "dtype": DTYPES,
        **knobs_of(SIZE, "batch", "channels", "filters"),
        **FORMATS.knobs,
        **matrix_frameworks.PRODUCT_OPTIONS,
    },
    extras=FORMATS.extras,
    facts={
        **FORMATS.facts,
        "outputs": "batch * filters",
        "work": "outputs * channels",
        "footprint": "(batch + filters) * channels + outputs",
    },
    rules=FORMATS.rules,
    oracle=partial(bands.judged, oracle),
    settings=common.SETTINGS,
    configure=limits_of_settings,
    conventions=common.CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"row": "batch", "column": "filters"},
    strategy=FULLY_CONNECTED,
    fill=partial(bands.filled, fill_fully_connected),
    recipes=common.RECIPES,
    most_work=common.MAX_WORK,
    bins=product_bins(
        ("batch", "channels", "filters"),
        FORMATS,
        ZERO_POINTS,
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
