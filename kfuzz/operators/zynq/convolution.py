"""The Zynq kernels that have weights."""

from kfuzz.core.limits import Rule
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, SIZE, STEP, Knobs, knobs_of, window_facts, window_fits
from kfuzz.operators.zynq import oracles
from kfuzz.operators.zynq.bins import WEIGHT_EVENTS
from kfuzz.operators.zynq.common import (
    BOARD_EVENTS,
    KERNEL,
    PLANE,
    SLIDE,
    add_zynq_kernel,
    image,
    per_filter,
)
from kfuzz.strategies import zynq as strategies
from kfuzz.strategies.images import TWO_PADS

_GROUPS = Values(SIZE, parameter=True)
_BIASED = knobs_of(FLAG, "has_bias", "relu")
_FOLDED: Knobs = {
    **knobs_of(STEP, "dilation_h", "dilation_w"),
    **_BIASED,
    **knobs_of(FLAG, "has_scale", "has_bn"),
    "epsilon": Values((1e-5, 0.001, 2.5), when="has_bn"),
    # KD: fold with the batch-norm routine even where there is no batch norm.
    "force_bn_fold": Values(FLAG, option=True),
}
# KD: what the board reports at start-up. The defaults are the values compiled into the driver.
_BOARD: Knobs = {
    "filter_cap": Values(range(8, 8193, 8), default=2048, option=True),
    "column": Values(range(2, 33, 2), default=4, option=True),
}
_WHOLE_BLOCKS = Rule("capacity-in-whole-blocks", "filter_cap % (4 * column) == 0", enforced=False)
_FOLDED_ONCE = Rule("scale-or-batch-norm", "not (has_scale and has_bn)", enforced=False)


def _folded_inputs(filters: str) -> dict[str, Tensor]:
    return {
        "bias": per_filter(filters, when="has_bias"),
        "scale": per_filter(filters, when="has_scale"),
        **dict.fromkeys(oracles.BATCH_NORM, per_filter(filters, when="has_bn")),
    }


add_zynq_kernel(
    "zynq.conv",
    summary="convolution, quantised to int8",
    inputs={
        "x": image("groups * group_channels"),
        "weight": Tensor(
            "float32", ("groups * group_filters", "group_channels", "kernel_h", "kernel_w")
        ),
        **_folded_inputs("groups * group_filters"),
    },
    knobs={
        "groups": _GROUPS,
        **knobs_of(SIZE, "group_channels", "group_filters"),
        **PLANE,
        **KERNEL,
        **SLIDE,
        **_FOLDED,
        **_BOARD,
        **BOARD_EVENTS,
    },
    facts={
        **window_facts(TWO_PADS, SLIDE | _FOLDED),
        "channels": "groups * group_channels",
        "filters": "groups * group_filters",
        "depth": "group_channels * taps",
    },
    rules=(*window_fits(enforced=False), _FOLDED_ONCE, _WHOLE_BLOCKS),
    oracle=oracles.conv,
    strategy=strategies.CONV,
    events=WEIGHT_EVENTS,
)

add_zynq_kernel(
    "zynq.dwconv",
    summary="depthwise convolution in float16",
    inputs={
        "x": image("groups"),
        "weight": Tensor("float32", ("groups * multiplier", 1, "kernel_h", "kernel_w")),
        **_folded_inputs("groups * multiplier"),
    },
    knobs={
        "groups": _GROUPS,
        "multiplier": SIZE,
        **PLANE,
        **KERNEL,
        **SLIDE,
        **_FOLDED,
        "split": Values(FLAG, option=True),  # lets KD cut the channels into several jobs
    },
    facts={
        **window_facts(TWO_PADS, SLIDE | _FOLDED),
        "channels": "groups",
        "filters": "groups * multiplier",
        "depth": "taps",
    },
    rules=(*window_fits(enforced=False), _FOLDED_ONCE),
    oracle=oracles.dwconv,
    strategy=strategies.DWCONV,
    events=WEIGHT_EVENTS,
)

add_zynq_kernel(
    "zynq.fc",
    summary="fully connected layer, quantised to int8",
    inputs={
        "x": image(),
        "weight": Tensor("float32", ("filters", "channels", "height", "width")),
        "bias": per_filter("filters", when="has_bias"),
    },
    knobs={**knobs_of(SIZE, "channels", "filters"), **PLANE, **_BIASED, **_BOARD, **BOARD_EVENTS},
    facts={"out_h": "1", "out_w": "1", "depth": "channels * height * width"},
    rules=(_WHOLE_BLOCKS,),
    oracle=oracles.fc,
    strategy=strategies.FC,
    events=WEIGHT_EVENTS,
)

add_zynq_kernel(
    "zynq.deconv",
    summary="transposed convolution, quantised to int8",
    inputs={
        "x": image(),
        "weight": Tensor("float32", ("filters", "channels", "kernel_h", "kernel_w")),
        "bias": per_filter("filters", when="has_bias"),
    },
    knobs={
        **knobs_of(SIZE, "channels", "filters"),
        **PLANE,
        **KERNEL,
        **SLIDE,
        **_BIASED,
        **BOARD_EVENTS,
    },
    facts={
        # The whole result, before the pads are cropped from it.
        "extent_h": "(height - 1) * stride_h + kernel_h",
        "extent_w": "(width - 1) * stride_w + kernel_w",
        "out_h": "extent_h - 2 * pad_h",
        "out_w": "extent_w - 2 * pad_w",
        "taps": "kernel_h * kernel_w",
        "depth": "channels * taps",
    },
    rules=[Rule(f"output-left-{a}", f"out_{a} >= 1", enforced=False) for a in "hw"],
    oracle=oracles.deconv,
    tight_pairs=False,
    strategy=strategies.DECONV,
    events=WEIGHT_EVENTS,
)
