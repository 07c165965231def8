"""Average and max pooling."""

from kfuzz.core.limits import unenforced
from kfuzz.operators.nn import on_litert, on_onnx, on_torch, oracles
from kfuzz.operators.nn.bins import AVERAGE_EVENTS, MAXIMUM_EVENTS
from kfuzz.operators.nn.common import WINDOW, add_windowed_kernel
from kfuzz.operators.nn.facts import FLOAT, FLOATS, each_axis, sliding_facts
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE, Knobs, knobs_of

_INPUTS = {"x": Tensor("dtype", ("batch", "channels", "height", "width"))}
_KNOBS: Knobs = {**knobs_of(SIZE, "batch", "channels"), **WINDOW, "ceil_mode": FLAG}
_AVERAGE_KNOBS: Knobs = {**_KNOBS, "count_include_pad": Values(FLAG, when=FLOAT)}
_FACTS = {
    **sliding_facts(_KNOBS),
    "filters": "channels",
    "outputs": "batch * channels * out_h * out_w",
    "work": "outputs * taps",
    "footprint": "batch * channels * extent_h * extent_w",
}
# With a longer pad, several windows start in it, and frameworks drop one, all or none of them.
_SHORT_PADS = each_axis({"ceil-mode-pad-{a}": "not ceil_mode or {after} < span_{a}"})
# In ceil mode the only window may be a partial one.
_FITS = "span_{a} <= extent_{a} or (ceil_mode and span_{a} < extent_{a} + stride_{a})"
_WINDOW_FITS = each_axis({"window-fits-{a}": _FITS})
_RULES = unenforced(_WINDOW_FITS | _SHORT_PADS)

add_windowed_kernel(
    "nn.avg_pool2d",
    summary="average pooling, with ceil mode",
    dtypes=(*FLOATS, "int8"),
    inputs=_INPUTS,
    knobs=_AVERAGE_KNOBS,
    facts=_FACTS,
    rules=_RULES,
    oracle=oracles.average,
    events=AVERAGE_EVENTS,
    frameworks={
        "onnxruntime": on_onnx.AVERAGE_POOL,
        "torch": on_torch.AVERAGE_POOL,
        "litert": on_litert.pool("AVERAGE_POOL_2D", _AVERAGE_KNOBS),
    },
)

add_windowed_kernel(
    "nn.max_pool2d",
    summary="max pooling, with ceil mode",
    dtypes=(*FLOATS, "int8", "uint8", "int16"),
    inputs=_INPUTS,
    knobs=_KNOBS,
    facts=_FACTS,
    rules=_RULES,
    oracle=oracles.maximum,
    events=MAXIMUM_EVENTS,
    frameworks={
        "onnxruntime": on_onnx.MAX_POOL,
        "torch": on_torch.MAX_POOL,
        "litert": on_litert.pool("MAX_POOL_2D", _KNOBS),
    },
)
