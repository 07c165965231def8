"""Convolution along one, two or three axes, and transposed convolution."""

from functools import partial

from kfuzz.core.limits import unenforced
from kfuzz.operators import conventions
from kfuzz.operators.nn import common, on_jax, on_litert, on_onnx, on_torch, on_tosa, oracles
from kfuzz.operators.nn.bins import CONVOLUTION_EVENTS
from kfuzz.operators.nn.facts import Axes, each_axis, product_of, sliding_facts, transposed_facts
from kfuzz.operators.nn.formats import DTYPES, product_formats
from kfuzz.operators.nn.settings import PRECISIONS, PRODUCT_SETTINGS
from kfuzz.operators.terms import Tensor
from kfuzz.operators.window import GAP, SIZE, Knobs, knobs_of, window_fits

_CHANNELS, _FILTERS = "groups * group_channels", "groups * group_filters"
_COUNTS = knobs_of(SIZE, "batch", "groups", "group_channels", "group_filters")
_GROUPING = {
    "channels": _CHANNELS,
    "filters": _FILTERS,
    "depthwise": "group_channels == 1",
    "depth_multiplier": "group_filters if depthwise else 0",
}
_add_convolution = partial(
    common.add_windowed_kernel,
    dtypes=DTYPES,
    formats=product_formats(
        zero_points=("input_zero_point", "weight_zero_point"), channels=_FILTERS
    ),
    oracle=oracles.convolution,
    events=CONVOLUTION_EVENTS,
    settings=conventions.PRODUCTS | PRODUCT_SETTINGS,
    other_ways=conventions.OF_PRODUCTS | PRECISIONS,
)


def _add_forward(axes: Axes) -> None:
    knobs, rank = _COUNTS | common.window_knobs(axes), len(axes)
    kernel = [f"kernel_{axis.letter}" for axis in axes]
    order = f"OI{common.letters(axes)}"
    frameworks = {
        "onnxruntime": on_onnx.convolution(axes),
        "torch": on_torch.convolution(axes),
        "jax": on_jax.CONVOLUTION,
    }
    if rank == 2:
        frameworks["litert"] = on_litert.convolution(knobs)
    if rank > 1:
        frameworks["tosa"] = on_tosa.convolution(axes)
    _add_convolution(
        f"nn.conv{rank}d",
        summary="convolution: dense, grouped or depthwise",
        inputs={
            "x": common.image(axes, _CHANNELS),
            "weight": Tensor("weight_dtype", (_FILTERS, "group_channels", *kernel), order=order),
        },
        knobs=knobs,
        facts={
            **_GROUPING,
            **sliding_facts(knobs),
            "outputs": f"batch * filters * {product_of(axes, 'out_{a}')}",
            "terms": "group_channels * taps",
            "work": "outputs * terms",
            "footprint": f"batch * channels * {product_of(axes, 'extent_{a}')}",
        },
        rules=window_fits(enforced=False, letters=[axis.letter for axis in axes]),
        frameworks=frameworks,
    )


for _axes in common.AXES.values():
    _add_forward(_axes)

_PLANE = common.AXES[2]
_TRANSPOSED: Knobs = {
    **_COUNTS,
    **common.window_knobs(_PLANE),
    **knobs_of(GAP, "output_pad_h", "output_pad_w"),
}
_UNCROPPED = "(full_h + output_pad_h) * (full_w + output_pad_w)"
_OUTPUT_RULES = {
    "output-left-{a}": "out_{a} >= 1",
    "output-pad-{a}": "output_pad_{a} < max(stride_{a}, dilation_{a})",
}
_add_convolution(
    "nn.conv_transpose2d",
    summary="transposed convolution",
    inputs={
        "x": common.image(_PLANE, _CHANNELS),
        "weight": Tensor(
            "weight_dtype", (_CHANNELS, "group_filters", "kernel_h", "kernel_w"), order="IOHW"
        ),
    },
    knobs=_TRANSPOSED,
    facts={
        **_GROUPING,
        **transposed_facts(),
        "outputs": "batch * filters * out_h * out_w",
        "work": "batch * filters * height * width * group_channels * taps",
        "footprint": f"batch * max(channels * height * width, filters * {_UNCROPPED})",
    },
    rules=unenforced(each_axis(_PLANE, _OUTPUT_RULES)),
    frameworks={
        "onnxruntime": on_onnx.CONV_TRANSPOSE,
        "torch": on_torch.CONV_TRANSPOSE,
        "litert": on_litert.convolution(_TRANSPOSED),
        "jax": on_jax.CONV_TRANSPOSE,
    },
)
