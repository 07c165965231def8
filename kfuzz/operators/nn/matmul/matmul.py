"""Declares matrix multiplication."""

from collections.abc import Iterator
from itertools import chain, islice

from kfuzz import CaseWithFacts, Expectation, ListOf, Rule, Tensor, add_kernel
from kfuzz.operators.nn.matmul import matmul_bindings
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
from kfuzz.operators.nn.shared.dtypes import INT8, RAW_INT8_SUMS
from kfuzz.operators.nn.shared.formats import PRODUCT_DTYPES, limits_of_settings, product_formats
from kfuzz.operators.nn.shared.options import MATMUL_OPTIONS, mode_groups
from kfuzz.operators.nn.shared.products import Product, expect_product
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    FLAG,
    MAX_TILED_WORK,
    SIZE,
    Array,
    BatchPart,
    CStarter,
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

ZERO_POINTS = ("a_zero_point", "b_zero_point")
_FORMATS = product_formats(
    zero_points=ZERO_POINTS,
    channels="n",
    has_bias=False,
    matrices=(["*a_batch", "m"], ["*b_batch", "n"], "k"),
)
# The inputs that have each factor's leading axes.
_BATCHED_WITH = {"a": ("a", "input_block_scale"), "b": ("b", "block_scale", "block_zero_point")}
MAX_BATCH_AXES = 3
BATCH = ListOf(SIZE, length=range(MAX_BATCH_AXES + 1), from_end=True)
# Each leading axis of both inputs, counted from the end. One that an input lacks reads as 1.
BATCH_AXES = [(f"a_batch[-{i}]", f"b_batch[-{i}]") for i in range(1, MAX_BATCH_AXES + 1)]
_LEADING_AXES = [(f"a_batch_{i}", f"b_batch_{i}") for i in range(MAX_BATCH_AXES, 0, -1)]


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, a, b = case.params, case.inputs["a"], case.inputs["b"]
    left = a.swapaxes(-2, -1) if p["transpose_a"] else a
    right = b if p["transpose_b"] else b.swapaxes(-2, -1)
    zero_points, terms = (p["a_zero_point"], p["b_zero_point"]), case.facts["k"]
    product = Product(rows_by_rows, left, right, zero_points, terms, has_weights=False)
    return expect_product(case, with_dynamic_quantization(product, case, settings), settings)


def _checksum(case: CaseWithFacts, y: Array) -> Array | None:
    factors = (
        case.inputs[name].swapaxes(-2, -1)
        if case.params[f"transpose_{name}"]
        else case.inputs[name]
        for name in "ab"
    )
    return product_checksum(case, y, *factors)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    """Yield the last matrix alone, the last ones along a leading axis, and some of the rows."""
    inputs = case.inputs
    matrices: list[BatchPart] = []
    for axis in range(-3, -3 - MAX_BATCH_AXES, -1):
        long = [n for n in "ab" if inputs[n].ndim >= -axis and inputs[n].shape[axis] > 1]
        if long:
            length = inputs[long[0]].shape[axis]
            cut = {name: axis for factor in long for name in _BATCHED_WITH[factor]}
            parts = parts_along(case, "matrix", cut, axis, length)
            matrices += islice(parts, 1)
    if len(matrices) > 1:  # each of these still holds several matrices
        batched = inputs.keys() & {*_BATCHED_WITH["a"], *_BATCHED_WITH["b"]}
        alone = inputs | {name: inputs[name][_last_matrix(inputs[name].ndim)] for name in batched}
        rank = max(inputs["a"].ndim, inputs["b"].ndim)
        matrices = [
            ("its last matrix alone", alone, _last_matrix(rank)),
            *(("the last matrices along one axis", *part[1:]) for part in matrices),
        ]
    rows = {"a": -1 if case.params["transpose_a"] else -2, "input_block_scale": -2}
    return chain(matrices[:2], parts_along(case, "row", rows, -2, case.facts["m"]))


def _last_matrix(rank: int) -> tuple[slice, ...]:
    return (slice(-1, None),) * (rank - 2)


def _read_onnx(node: OnnxNode) -> Operation:
    a, b = node.shape(0), node.shape(1)
    shapes = {"a": a if len(a) > 1 else (1, *a), "b": b if len(b) > 1 else (*b, 1)}
    return "nn.matmul", shapes, {"transpose_a": False, "transpose_b": False}


def _read_tflite(node: TfliteNode) -> Operation:
    remark_on_dynamic_quantization(node)
    params = {
        "transpose_a": bool(node.attributes.get("adj_x")),
        "transpose_b": bool(node.attributes.get("adj_y")),
    }
    return "nn.matmul", {"a": node.shape(0), "b": node.shape(1)}, params


add_kernel(
    "nn.matmul",
    summary="matrix multiplication, with leading axes that broadcast",
    inputs={
        "a": Tensor("dtype", ("*a_batch", "m", "k"), transposed="transpose_a"),
        "b": Tensor("weight_dtype", ("*b_batch", "k", "n"), transposed="transpose_b"),
        **_FORMATS.inputs,
    },
    knobs={
        "dtype": PRODUCT_DTYPES,
        **knobs_of(SIZE, "m", "k", "n"),
        **knobs_of(BATCH, "a_batch", "b_batch"),
        **knobs_of(FLAG, "transpose_a", "transpose_b"),
        **_FORMATS.knobs,
        **MATMUL_OPTIONS,
        **view_knobs(several_inputs=True),
    },
    extras={"int8": INT8, **_FORMATS.extras},
    facts={
        **_FORMATS.facts,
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
        *_FORMATS.rules,
    ],
    oracle=oracle,
    settings=MATRIX_SETTINGS,
    configure=limits_of_settings,
    conventions=MATRIX_CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"row": "m", "column": "n"},
    sizes=matrix_sizes(("m", "k", "n"), _checksum, _LEADING_AXES),
    strategy=standard.MATMUL,
    fill=standard.fill_matmul,
    recipes=MATRIX_RECIPES,
    most_work=MAX_TILED_WORK,
    bins=product_bins(
        ("m", "k", "n"),
        _FORMATS,
        ZERO_POINTS,
        {
            **mode_groups(PRODUCT_DTYPES, MATMUL_OPTIONS),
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
    frameworks=matmul_bindings.BINDINGS,
)
add_parts(
    "nn.matmul",
    Parts(
        onnx=dict.fromkeys(("MatMul", "QLinearMatMul", "MatMulInteger"), _read_onnx),
        tflite={"BATCH_MATMUL": _read_tflite},
        c=CStarter("nn/matmul/matmul.c"),
        rtl=RtlStarter(
            "nn/matmul/matmul.sv",
            ["batch", "m", "k", "n", "transpose_a", "transpose_b", *ZERO_POINTS],
            {"a": "batch * m * k", "b": "batch * k * n"},
            [RAW_INT8_SUMS],
        ),
    ),
)
