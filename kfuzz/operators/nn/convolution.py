"""Convolution and transposed convolution, in floats and in TensorFlow Lite's int8."""

from kfuzz.core.limits import unenforced
from kfuzz.operators.nn import on_litert, on_onnx, on_torch, oracles
from kfuzz.operators.nn.bins import CONVOLUTION_EVENTS
from kfuzz.operators.nn.common import WINDOW, ZERO_POINT, add_windowed_kernel
from kfuzz.operators.nn.facts import FLOATS, INT8, each_axis, sliding_facts, transposed_facts
from kfuzz.operators.terms import Tensor
from kfuzz.operators.window import FLAG, GAP, SIZE, Knobs, knobs_of, window_fits

_CHANNELS, _FILTERS = "groups * group_channels", "groups * group_filters"
_X = Tensor("dtype", ("batch", _CHANNELS, "height", "width"))
_PER_FILTER = {
    "bias": Tensor(f"'int32' if {INT8} else dtype", (_FILTERS,), when="has_bias"),
    "multiplier": Tensor("int32", (_FILTERS,), when=INT8),
    "shift": Tensor("int32", (_FILTERS,), when=INT8),
}
_SHAPE = {**knobs_of(SIZE, "batch", "groups", "group_channels", "group_filters"), **WINDOW}
_EPILOGUE = {"has_bias": FLAG, **knobs_of(ZERO_POINT, "input_zero_point", "output_zero_point")}
_GROUPING = {
    "channels": _CHANNELS,
    "filters": _FILTERS,
    "depthwise": "group_channels == 1",
    "depth_multiplier": "group_filters if depthwise else 0",
}

_FORWARD: Knobs = {**_SHAPE, **_EPILOGUE}
add_windowed_kernel(
    "nn.conv2d",
    summary="convolution: dense, grouped or depthwise",
    dtypes=(*FLOATS, "int8"),
    inputs={
        "x": _X,
        "weight": Tensor("dtype", (_FILTERS, "group_channels", "kernel_h", "kernel_w")),
        **_PER_FILTER,
    },
    knobs=_FORWARD,
    facts={
        **_GROUPING,
        **sliding_facts(_FORWARD),
        "outputs": "batch * filters * out_h * out_w",
        "terms": "group_channels * taps",
        "work": "outputs * terms",
        "footprint": "batch * channels * extent_h * extent_w",
    },
    rules=window_fits(enforced=False),
    oracle=oracles.convolution,
    events=CONVOLUTION_EVENTS,
    frameworks={
        "onnxruntime": on_onnx.CONV,
        "torch": on_torch.CONV,
        "litert": on_litert.convolution(_FORWARD),
    },
)

_TRANSPOSED: Knobs = {**_SHAPE, **knobs_of(GAP, "output_pad_h", "output_pad_w"), **_EPILOGUE}
_UNCROPPED = "(full_h + output_pad_h) * (full_w + output_pad_w)"
_OUTPUT_RULES = {
    "output-left-{a}": "out_{a} >= 1",
    "output-pad-{a}": "output_pad_{a} < max(stride_{a}, dilation_{a})",
}
add_windowed_kernel(
    "nn.conv_transpose2d",
    summary="transposed convolution",
    dtypes=(*FLOATS, "int8"),
    inputs={
        "x": _X,
        "weight": Tensor(
            "dtype", (_CHANNELS, "group_filters", "kernel_h", "kernel_w"), order="IOHW"
        ),
        **_PER_FILTER,
    },
    knobs=_TRANSPOSED,
    facts={
        **_GROUPING,
        **transposed_facts(),
        "outputs": "batch * filters * out_h * out_w",
        "work": "batch * filters * height * width * group_channels * taps",
        "footprint": f"batch * max(channels * height * width, filters * {_UNCROPPED})",
    },
    rules=unenforced(each_axis(_OUTPUT_RULES)),
    oracle=oracles.convolution,
    events=CONVOLUTION_EVENTS,
    frameworks={
        "onnxruntime": on_onnx.CONV_TRANSPOSE,
        "torch": on_torch.CONV_TRANSPOSE,
        "litert": on_litert.convolution(_TRANSPOSED),
    },
)
