"""Declares the convolutions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from kfuzz import Binding, CaseWithFacts, Expectation, Rule, Tensor, add_kernel
from kfuzz.bounds import (
    FLOAT_PRODUCT_CONVENTIONS,
    FLOAT_PRODUCT_SETTINGS,
    INFINITY_CONVENTIONS,
    INFINITY_SETTINGS,
    QUANTIZED_PRODUCT_CONVENTIONS,
    QUANTIZED_PRODUCT_SETTINGS,
    Format,
    Sums,
    with_winograd,
)
from kfuzz.operators.nn.conv import bindings, readers
from kfuzz.operators.nn.shared.dtypes import RAW_INT8_SUMS
from kfuzz.operators.nn.shared.format_bins import product_events
from kfuzz.operators.nn.shared.formats import PRODUCT_DTYPES, product_formats
from kfuzz.operators.nn.shared.options import WINDOW_OPTIONS
from kfuzz.operators.nn.shared.products import (
    BIAS_CONVENTIONS,
    BIAS_SETTINGS,
    PRODUCT_RECIPES,
    Product,
    expect_product,
)
from kfuzz.operators.nn.window.bins import windowed_bins
from kfuzz.operators.nn.window.facts import (
    Axes,
    each_axis,
    product_of,
    sliding_facts,
    transposed_facts,
)
from kfuzz.operators.nn.window.knobs import (
    AXES,
    WINDOW_SETTINGS,
    image,
    letters,
    window_knobs,
    window_limits,
)
from kfuzz.refs import convolve, scatter2d
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    GAP,
    RTL_IMAGE,
    RTL_WINDOW,
    SIZE,
    Array,
    CStarter,
    Knobs,
    Parts,
    RtlStarter,
    Settings,
    add_parts,
    axes_at,
    knobs_of,
    spatial_axes,
    unenforced,
    view_knobs,
    window_fits,
    window_sizes,
)

_CHANNELS, _FILTERS = "groups * group_channels", "groups * group_filters"
_COUNTS = knobs_of(SIZE, "batch", "groups", "group_channels", "group_filters")
_GROUPING = {
    "channels": _CHANNELS,
    "filters": _FILTERS,
    "depthwise": "group_channels == 1",
    "depth_multiplier": "group_filters if depthwise else 0",
}
_FORMATS = product_formats(zero_points=("input_zero_point", "weight_zero_point"), channels=_FILTERS)
_EVENTS = product_events("group_channels * taps", "filters", "has_bias")
_C_STARTER = CStarter("nn/conv/convolution.c")
_RTL_STARTER = RtlStarter(
    "nn/conv/convolution.sv",
    [*RTL_WINDOW, "filters", "group_channels", "group_filters", "input_zero_point", "has_bias"],
    RTL_IMAGE | {"weight": "filters * group_channels * kernel_h * kernel_w", "bias": "filters"},
    [RAW_INT8_SUMS],
)

WINOGRAD_TILES = (2, 4)  # outputs on each side
WINOGRAD_CONVENTIONS = {f"Winograd's F({n}x{n}, 3x3)": {"winograd": n} for n in WINOGRAD_TILES}


def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, weight = case.params, case.inputs["x"], case.inputs["weight"]
    apply: Callable[[Array, Array], Array]
    if "output_pad_h" not in p:
        apply = partial(convolve, window=axes_at(case.facts), groups=p["groups"])
    else:
        output_pad = p["output_pad_h"], p["output_pad_w"]
        apply = partial(
            scatter2d, window=axes_at(case.facts), groups=p["groups"], output_pad=output_pad
        )
    zero_points = p["input_zero_point"], p["weight_zero_point"]
    terms, padded_axes = weight.size // case.facts["filters"], (0, *range(2, x.ndim))
    product = Product(apply, x, weight, zero_points, terms, 1, padded_axes)

    def by_winograd(sums: Sums, stored: Format, accumulator: Format) -> Sums:
        return with_winograd(sums, x, weight, settings["winograd"], stored, accumulator)

    if settings["winograd"] and _suits_winograd(case):
        product = product._replace(with_method=by_winograd)
    return expect_product(case, product, settings)


def _suits_winograd(case: CaseWithFacts) -> bool:
    steps = (f"{name}_{axis}" for name in ("stride", "dilation") for axis in "hw")
    is_3_by_3 = case.kernel == "nn.conv2d" and case.inputs["weight"].shape[2:] == (3, 3)
    return is_3_by_3 and all(case.params[name] == 1 for name in steps)


def _declare(
    name: str,
    summary: str,
    weight: Tensor,
    knobs: Knobs,
    facts: Mapping[str, str],
    rules: Sequence[Rule],
    frameworks: Mapping[str, Binding],
    exact_recipe: str | None = None,
    grows_taps: bool = True,
) -> None:
    add_kernel(
        name,
        summary=summary,
        inputs={"x": image(spatial_axes(knobs), _CHANNELS), "weight": weight, **_FORMATS.inputs},
        knobs={
            "dtype": PRODUCT_DTYPES,
            **knobs,
            **_FORMATS.knobs,
            **WINDOW_OPTIONS,
            **view_knobs(several_inputs=True),
        },
        facts={**_GROUPING, **facts, **_FORMATS.facts},
        rules=[*rules, *_FORMATS.rules],
        exact_recipe=exact_recipe,
        extras=_FORMATS.extras,
        oracle=oracle,
        settings={
            **WINDOW_SETTINGS,
            **QUANTIZED_PRODUCT_SETTINGS,
            **FLOAT_PRODUCT_SETTINGS,
            **INFINITY_SETTINGS,
            **BIAS_SETTINGS,
            "winograd": (0, *WINOGRAD_TILES),
        },
        configure=partial(window_limits, knobs),
        conventions=QUANTIZED_PRODUCT_CONVENTIONS
        | BIAS_CONVENTIONS
        | FLOAT_PRODUCT_CONVENTIONS
        | INFINITY_CONVENTIONS
        | WINOGRAD_CONVENTIONS,
        strategy=standard.WINDOWED,
        fill=standard.fill_windowed,
        recipes=PRODUCT_RECIPES,
        bins=windowed_bins(knobs, PRODUCT_DTYPES, _FORMATS, WINDOW_OPTIONS, _EVENTS),
        sizes=window_sizes(knobs, grows_taps=grows_taps),
        frameworks=frameworks,
    )


def _declare_forward(axes: Axes) -> None:
    name, knobs = f"nn.conv{len(axes)}d", _COUNTS | window_knobs(axes)
    kernel = [f"kernel_{axis.letter}" for axis in axes]
    _declare(
        name,
        summary="convolution: dense, grouped or depthwise",
        weight=Tensor(
            "weight_dtype", (_FILTERS, "group_channels", *kernel), order=f"OI{letters(axes)}"
        ),
        knobs=knobs,
        facts={
            **sliding_facts(knobs),
            "outputs": f"batch * filters * {product_of(axes, 'out_{a}')}",
            "terms": "group_channels * taps",
            "work": "outputs * terms",
            "footprint": f"max(batch * channels * {product_of(axes, 'extent_{a}')}, "
            "max(outputs, filters * terms))",
        },
        exact_recipe="small",
        rules=window_fits(enforced=False, letters=[axis.letter for axis in axes]),
        frameworks=bindings.forward(axes, knobs),
    )
    is_2d = len(axes) == 2
    add_parts(
        name,
        Parts(
            onnx=readers.ONNX,
            tflite=readers.TFLITE if is_2d else {},
            c=_C_STARTER,
            rtl=_RTL_STARTER if is_2d else None,
        ),
    )


def _declare_transposed(axes: Axes) -> None:
    knobs = _COUNTS | window_knobs(axes) | knobs_of(GAP, "output_pad_h", "output_pad_w")
    uncropped = "(full_h + output_pad_h) * (full_w + output_pad_w)"
    rules = {
        "output-left-{a}": "out_{a} >= 1",
        "output-pad-{a}": "output_pad_{a} < max(stride_{a}, dilation_{a})",
    }
    _declare(
        "nn.conv_transpose2d",
        summary="transposed convolution",
        weight=Tensor(
            "weight_dtype", (_CHANNELS, "group_filters", "kernel_h", "kernel_w"), order="IOHW"
        ),
        knobs=knobs,
        facts={
            **transposed_facts(),
            "outputs": "batch * filters * out_h * out_w",
            "work": "batch * filters * height * width * group_channels * taps",
            "footprint": f"batch * max(channels * height * width, filters * {uncropped})",
        },
        rules=unenforced(each_axis(axes, rules)),
        frameworks=bindings.transposed(knobs),
        # A kernel that gathers visits each tap for each output, and a large window has many.
        grows_taps=False,
    )
    add_parts(
        "nn.conv_transpose2d",
        Parts(onnx=readers.ONNX_TRANSPOSED, tflite=readers.TFLITE_TRANSPOSED, c=_C_STARTER),
    )


for _axes in AXES.values():
    _declare_forward(_axes)
_declare_transposed(AXES[2])
