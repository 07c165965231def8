"""Declares the fully connected layer."""

import math
from collections.abc import Iterator

from kfuzz import CaseWithFacts, Expectation, Tensor, add_kernel
from kfuzz.operators.nn.matmul import fully_connected_bindings
from kfuzz.operators.nn.matmul.checksum import product_checksum
from kfuzz.operators.nn.matmul.matrix_product import (
    MATRIX_CONVENTIONS,
    MATRIX_RECIPES,
    MATRIX_SETTINGS,
    matrix_sizes,
    product_bins,
    remark_on_dynamic_quantization,
    rows_by_rows,
    with_dynamic_quantization,
)
from kfuzz.operators.nn.shared.batch_parts import parts_along
from kfuzz.operators.nn.shared.dtypes import RAW_INT8_SUMS
from kfuzz.operators.nn.shared.formats import PRODUCT_DTYPES, limits_of_settings, product_formats
from kfuzz.operators.nn.shared.options import MATMUL_OPTIONS, mode_groups
from kfuzz.operators.nn.shared.products import Product, expect_product
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    MAX_TILED_WORK,
    SIZE,
    Array,
    BatchPart,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    RtlStarter,
    Settings,
    TfliteNode,
    add_parts,
    knobs_of,
    view_knobs,
)

ZERO_POINTS = ("input_zero_point", "weight_zero_point")
_FORMATS = product_formats(
    zero_points=ZERO_POINTS, channels="filters", matrices=(["batch"], ["filters"], "channels")
)


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    zero_points = case.params["input_zero_point"], case.params["weight_zero_point"]
    x, weight = case.inputs["x"], case.inputs["weight"]
    product = Product(rows_by_rows, x, weight, zero_points, case.facts["channels"])
    return expect_product(case, with_dynamic_quantization(product, case, settings), settings)


def _checksum(case: CaseWithFacts, y: Array) -> Array | None:
    return product_checksum(case, y, case.inputs["x"], case.inputs["weight"].T)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    return parts_along(case, "row", {"x": -2, "input_block_scale": -2}, -2, case.facts["batch"])


def _read_onnx(node: OnnxNode) -> Operation:
    """Read a `Gemm`. Weights are constants, which a runtime lays out in its kernel's order."""
    x, weight, given = node.shape(0), node.shape(1), node.attributes
    alpha, beta = given.get("alpha", 1), given.get("beta", 1)
    has_bias, transpose_b = node.has(2) and beta != 0, bool(given.get("transB"))
    if alpha != 1 or (has_bias and beta != 1):
        raise LeftOut(f"it scales by alpha = {alpha:g} and beta = {beta:g}, and no kernel does")
    node.ignore(2, "broadcast")
    if given.get("transA"):
        if has_bias:
            raise LeftOut("it has both transA and a bias, and no kernel does")
        return "nn.matmul", {"a": x, "b": weight}, {"transpose_a": True, "transpose_b": transpose_b}
    weight = weight if transpose_b else weight[::-1]
    if has_bias and (1, 1, *node.shape(2))[-2:] != (1, weight[0]):
        raise LeftOut("its bias does not have one value for each column")
    shapes = {"x": (math.prod(x[:-1]), x[-1]), "weight": weight}
    return "nn.fully_connected", shapes | ({"bias": weight[:1]} if has_bias else {}), {}


def _read_tflite(node: TfliteNode) -> Operation:
    node.ignore("keep_num_dims", "quantized_bias_type")  # the tensors show both
    remark_on_dynamic_quantization(node)
    _, channels = weight = node.shape(1)
    shapes = {"x": (math.prod(node.shape(0)) // channels, channels), "weight": weight}
    bias = {"bias": (math.prod(node.shape(2)),)} if node.has(2) else {}
    return "nn.fully_connected", shapes | bias, {}


add_kernel(
    "nn.fully_connected",
    summary="a fully connected layer, with an optional bias",
    inputs={
        "x": Tensor("dtype", ("batch", "channels"), order="plain"),
        "weight": Tensor("weight_dtype", ("filters", "channels"), order="plain"),
        **_FORMATS.inputs,
    },
    knobs={
        "dtype": PRODUCT_DTYPES,
        **knobs_of(SIZE, "batch", "channels", "filters"),
        **_FORMATS.knobs,
        **MATMUL_OPTIONS,
        **view_knobs(several_inputs=True),
    },
    extras=_FORMATS.extras,
    facts={
        **_FORMATS.facts,
        "outputs": "batch * filters",
        "work": "outputs * channels",
        "footprint": "(batch + filters) * channels + outputs",
    },
    rules=_FORMATS.rules,
    oracle=oracle,
    settings=MATRIX_SETTINGS,
    configure=limits_of_settings,
    conventions=MATRIX_CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"row": "batch", "column": "filters"},
    sizes=matrix_sizes(("batch", "channels", "filters"), _checksum),
    strategy=standard.FULLY_CONNECTED,
    fill=standard.fill_fully_connected,
    recipes=MATRIX_RECIPES,
    most_work=MAX_TILED_WORK,
    bins=product_bins(
        ("batch", "channels", "filters"),
        _FORMATS,
        ZERO_POINTS,
        {
            **mode_groups(PRODUCT_DTYPES, MATMUL_OPTIONS),
            "bias": ["has_bias", "not has_bias"],
            "input zero point": ["input_zero_point != 0"],
        },
        crosses=[("tails", "bias"), ("dtype", "bias"), ("tails", "input zero point")],
        has_bias="has_bias",
    ),
    frameworks=fully_connected_bindings.BINDINGS,
)
add_parts(
    "nn.fully_connected",
    Parts(
        onnx={"Gemm": _read_onnx},
        tflite={"FULLY_CONNECTED": _read_tflite},
        c=CStarter("nn/matmul/fully_connected.c"),
        rtl=RtlStarter(
            "nn/matmul/fully_connected.sv",
            ["batch", "channels", "filters", "input_zero_point", "has_bias"],
            {"x": "batch * channels", "weight": "filters * channels", "bias": "filters"},
            [RAW_INT8_SUMS],
        ),
    ),
)
