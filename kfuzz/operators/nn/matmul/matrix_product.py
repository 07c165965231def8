"""The recipes, settings and bins that matmul and the fully connected layer share."""

from collections.abc import Callable, Sequence
from functools import partial

from kfuzz import Bins, CaseWithFacts, Sizes
from kfuzz.bounds import (
    FLOAT_PRODUCT_CONVENTIONS,
    FLOAT_PRODUCT_SETTINGS,
    INFINITY_CONVENTIONS,
    INFINITY_SETTINGS,
    QUANTIZED_PRODUCT_CONVENTIONS,
    QUANTIZED_PRODUCT_SETTINGS,
    Format,
    Sums,
    with_quantized_input,
)
from kfuzz.operators.nn.shared.dtypes import FLOAT
from kfuzz.operators.nn.shared.format_bins import (
    FORMAT_CROSSES,
    SPECIAL_EVENTS_WITH_FP8,
    format_groups,
    product_events,
)
from kfuzz.operators.nn.shared.formats import INTEGER, REQUANTIZED, Formats
from kfuzz.operators.nn.shared.products import (
    BIAS_CONVENTIONS,
    BIAS_SETTINGS,
    PRODUCT_RECIPES,
    Product,
)
from kfuzz.operators.nn.shared.sizes import TILE
from kfuzz.refs import dequantize_blocks, matmul
from kfuzz.toolkit import Array, Facts, Groups, Settings, TfliteNode, describe_events, tile_bins

MATRIX_RECIPES = (*PRODUCT_RECIPES, "dense")
# A projection of BERT, a head of 128 from and to Llama's hidden size, and a step of decoding.
_REAL = ((128, 768, 768), (64, 4096, 128), (64, 128, 4096), (1, 768, 2304))
_SCALE_GROUPS = ("block", "row", "tensor")
MATRIX_SETTINGS = {
    **QUANTIZED_PRODUCT_SETTINGS,
    **FLOAT_PRODUCT_SETTINGS,
    **INFINITY_SETTINGS,
    **BIAS_SETTINGS,
    "signed_block_scales": (True, False),
    "dynamic_quantization": ("none", *_SCALE_GROUPS),
}
MATRIX_CONVENTIONS = {
    **QUANTIZED_PRODUCT_CONVENTIONS,
    **BIAS_CONVENTIONS,
    **FLOAT_PRODUCT_CONVENTIONS,
    **INFINITY_CONVENTIONS,
    **{
        f"an input that is quantised to 8 bits by {group}": {"dynamic_quantization": group}
        for group in _SCALE_GROUPS
    },
}

rows_by_rows = partial(matmul, transpose_b=True)  # the summed axis is the last of both factors


def with_dynamic_quantization(product: Product, case: CaseWithFacts, settings: Settings) -> Product:
    """Return the product with the error of quantising its input, if the target does that."""
    group, inputs = settings["dynamic_quantization"], case.inputs
    if group == "none" or product.x.itemsize == 1:
        return product

    def with_error(sums: Sums, stored: Format, accumulator: Format) -> Sums:
        weight = product.weight
        if "block_scale" in inputs:
            scale, zeros = inputs["block_scale"], inputs.get("block_zero_point")
            weight = dequantize_blocks(weight, scale, case.params["block_size"], zeros)
        return with_quantized_input(sums, product.x, weight, group)

    return product._replace(with_method=with_error)


def matrix_sizes(
    axes: Sequence[str],
    checksum: Callable[[CaseWithFacts, Array], Array | None],
    leading: Sequence[Sequence[str]] = (),
) -> Sizes:
    """Return a matrix product's large cases. `axes` are as for `product_bins`."""
    m, k, n = axes

    def independent(facts: Facts, settings: Settings) -> list[str | Sequence[str]]:
        # With one scale for the whole input, every row depends on the others.
        is_joined = settings.get("dynamic_quantization") == "tensor"
        return [n] if is_joined else [*leading, m, n]

    real = [
        f"{m} == {rows} and {k} == {terms} and {n} == {columns}" for rows, terms, columns in _REAL
    ]
    return Sizes(
        lengths=[m, k, n, *(["batch"] if leading else [])],
        products=["outputs", f"{m} * {k}", f"{k} * {n}"],
        tiles=dict.fromkeys(axes, TILE),
        real={text: text for text in real},
        huge=[f"{m} == huge_rows and {other} == huge_row" for other in (k, n)],
        independent=independent,
        checksum=checksum,
    )


def remark_on_dynamic_quantization(node: TfliteNode) -> None:
    """Say so if a layer would quantise its float input, which is a target's setting in kfuzz."""
    is_hybrid = node.dtype(0) == "float32" and "int" in (node.dtype(1) or "")
    if node.attributes.get("asymmetric_quantize_inputs") and is_hybrid:
        node.remark("without its asymmetric_quantize_inputs")


def product_bins(
    axes: Sequence[str],
    formats: Formats,
    zero_points: Sequence[str],
    modes: Groups,
    crosses: Sequence[Sequence[str]],
    relations: Sequence[str] = (),
    has_bias: str = "True",
) -> Bins:
    """Return a matrix product's bins. `axes` names the rows, the summed axis and the columns."""
    m, k, n = axes
    groups = tile_bins(axes, k) | modes | format_groups(formats, (k, n))
    groups["shape"] = [
        f"{m} == 1 and {n} > 16 and {k} > 16",
        f"{n} == 1 and {m} > 16 and {k} > 16",
        f"{k} == 1 and {m} > 4 and {n} > 4",
        f"{m} == {k} == {n} > 1",
        f"1 < {m} < {k} < {n}",
        f"{m} > {k} > {n} > 1",
    ]
    groups["integer output"] = [
        f"{REQUANTIZED} and not per_tensor",
        "per_tensor",
        "out_dtype == 'int32'",
    ]
    groups["zero points"] = [
        *(f"{name} == {value}" for name in zero_points for value in (-128, 127, 255)),
        " and ".join(f"{name} != 0" for name in zero_points),
        *("output_zero_point < 0", "output_zero_point > 0", "act_min > -128", "act_max < 127"),
    ]
    usual = [
        ("tails", "dtype"),
        ("tails", "code path"),
        ("tails", "integer output"),
        ("shape", "dtype"),
        *FORMAT_CROSSES,
        ("weight format", "blocks"),
    ]
    events = SPECIAL_EVENTS_WITH_FP8 | product_events(k, n, has_bias)
    return Bins(
        groups=groups,
        crosses=[*usual, *crosses],
        events=events,
        descriptions=describe_events(events),
        relations=[
            *relations,
            f"{m} != {n}",
            f"{m} != {k}",
            f"{k} != {n}",
            FLOAT,
            INTEGER,
            f"{k} % block_size != 0",
        ],
        growable=axes,
    )
