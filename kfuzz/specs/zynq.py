"""The operators of Paddle-Lite's Zynq drivers. Every image is float16, with a batch of one."""

from kfuzz.core.limits import Rule
from kfuzz.space.signature import Input, Knob, Role, Series, Signature
from kfuzz.specs.window import MAX_SIZE, TWO_PADS, flag, gaps, geometry, size, steps, window_fits

MAX_PARTS = 12  # of a concat or a split
BATCH_NORM = ("bn_scale", "bn_bias", "bn_mean", "bn_variance")
RECIPES = ("lossless", "uniform", "position", "onehot", "positive", "sparse", "zeros", "extremes")

_HALF, _FLOAT = "'float16'", "'float32'"
_DATA = Knob("data", RECIPES, "lossless", Role.RECIPE)
_PLANE = (size("height"), size("width"))
_KERNEL = (size("kernel_h"), size("kernel_w"))
_SLIDE = (*steps("stride_h", "stride_w"), *gaps("pad_h", "pad_w"))
_GROUPS = Knob("groups", range(1, MAX_SIZE + 1), 1)
_BIASED = (flag("has_bias", Role.SHAPE), flag("relu"))
_FOLDED = (
    *steps("dilation_h", "dilation_w"),
    *_BIASED,
    flag("has_scale", Role.SHAPE),
    flag("has_bn", Role.SHAPE),
    Knob("epsilon", (1e-5, 0.001, 2.5), 1e-5, when="has_bn"),
    # KD: fold with the batch-norm routine even where there is no batch norm.
    flag("force_bn_fold", Role.OPTION),
)
# KD: what the board reports at start-up. The defaults are the values compiled into the driver.
_BOARD = (
    Knob("filter_cap", range(8, 8193, 8), 2048, Role.OPTION),
    Knob("column", range(2, 33, 2), 4, Role.OPTION),
)
_WHOLE_BLOCKS = Rule("capacity-in-whole-blocks", "filter_cap % (4 * column) == 0", enforced=False)
_FOLDED_ONCE = Rule("scale-or-batch-norm", "not (has_scale and has_bn)", enforced=False)
_WINDOW_FITS = window_fits(enforced=False)
_SAME_PLANE = {"out_h": "height", "out_w": "width"}


def _image(name: str = "x", channels: str = "channels", when: str | None = None) -> Input:
    return Input(name, _HALF, (1, channels, "height", "width"), when)


def _per_filter(filters: str, *, folded: bool = False) -> tuple[Input, ...]:
    when = {"bias": "has_bias"}
    if folded:
        when |= {"scale": "has_scale"} | dict.fromkeys(BATCH_NORM, "has_bn")
    return tuple(Input(name, _FLOAT, (filters,), flag) for name, flag in when.items())


def _signature(
    name: str,
    knobs: tuple[Knob, ...],
    inputs: tuple[Input, ...],
    facts: dict[str, str],
    rules: tuple[Rule, ...] = (),
    series: Series | None = None,
) -> Signature:
    """`depth` is the number of products in one output, and `filters` the output's channels."""
    if "depth" not in facts:
        facts = facts | {"filters": "channels", "depth": "1"}
    padded = "extent_h * extent_w" if "extent_h" in facts else "height * width"
    totals = {
        "outputs": "filters * out_h * out_w",
        "work": "outputs * depth",
        "footprint": f"channels * {padded} + outputs",
    }
    return Signature(f"zynq.{name}", (*knobs, _DATA), inputs, facts | totals, rules, series)


_CONV_KNOBS = (_GROUPS, size("group_channels"), size("group_filters"), *_PLANE, *_KERNEL)
CONV = _signature(
    "conv",
    (*_CONV_KNOBS, *_SLIDE, *_FOLDED, *_BOARD),
    (
        _image(channels="groups * group_channels"),
        Input(
            "weight",
            _FLOAT,
            ("groups * group_filters", "group_channels", "kernel_h", "kernel_w"),
            order="OIHW",
        ),
        *_per_filter("groups * group_filters", folded=True),
    ),
    geometry(TWO_PADS, (*_SLIDE, *_FOLDED))
    | {
        "channels": "groups * group_channels",
        "filters": "groups * group_filters",
        "depth": "group_channels * taps",
    },
    (*_WINDOW_FITS, _FOLDED_ONCE, _WHOLE_BLOCKS),
)
DWCONV = _signature(
    "dwconv",
    # `split` lets KD cut the channels into several jobs.
    (_GROUPS, size("multiplier"), *_PLANE, *_KERNEL, *_SLIDE, *_FOLDED, flag("split", Role.OPTION)),
    (
        _image(channels="groups"),
        Input("weight", _FLOAT, ("groups * multiplier", 1, "kernel_h", "kernel_w"), order="OIHW"),
        *_per_filter("groups * multiplier", folded=True),
    ),
    geometry(TWO_PADS, (*_SLIDE, *_FOLDED))
    | {"channels": "groups", "filters": "groups * multiplier", "depth": "taps"},
    (*_WINDOW_FITS, _FOLDED_ONCE),
)
FC = _signature(
    "fc",
    (size("channels"), size("filters"), *_PLANE, *_BIASED, *_BOARD),
    (
        _image(),
        Input("weight", _FLOAT, ("filters", "channels", "height", "width"), order="OIHW"),
        *_per_filter("filters"),
    ),
    {"out_h": "1", "out_w": "1", "depth": "channels * height * width"},
    (_WHOLE_BLOCKS,),
)
DECONV = _signature(
    "deconv",
    (size("channels"), size("filters"), *_PLANE, *_KERNEL, *_SLIDE, *_BIASED),
    (
        _image(),
        Input("weight", _FLOAT, ("filters", "channels", "kernel_h", "kernel_w"), order="OIHW"),
        *_per_filter("filters"),
    ),
    {
        # The whole result, before the pads are cropped from it.
        "extent_h": "(height - 1) * stride_h + kernel_h",
        "extent_w": "(width - 1) * stride_w + kernel_w",
        "out_h": "extent_h - 2 * pad_h",
        "out_w": "extent_w - 2 * pad_w",
        "taps": "kernel_h * kernel_w",
        "depth": "channels * taps",
    },
    tuple(Rule(f"output-left-{a}", f"out_{a} >= 1", enforced=False) for a in "hw"),
)
SCALE = _signature(
    "scale",
    (size("channels"), *_PLANE, flag("has_bias", Role.SHAPE)),
    (_image(), Input("scale", _FLOAT, ("channels",)), *_per_filter("channels")),
    _SAME_PLANE,
)
POOL = _signature(
    "pool",
    (
        size("channels"),
        *_PLANE,
        Knob("mode", ("max", "avg"), "max"),
        *(Knob(f"kernel_{a}", range(1, MAX_SIZE + 1), 1) for a in "hw"),
        *_SLIDE,
    ),
    (_image(),),
    geometry(TWO_PADS, _SLIDE) | {"filters": "channels", "depth": "taps"},
    _WINDOW_FITS,
)
EW_ADD = _signature(
    "ew_add", (size("channels"), *_PLANE, flag("relu")), (_image("x0"), _image("x1")), _SAME_PLANE
)
BYPASS = _signature(
    "bypass",
    (
        Knob("dtype", ("float16", "float32"), "float16", Role.SHAPE),
        size("channels"),
        *_PLANE,
        Knob("out_dtype", ("float16", "float32"), "float16"),
    ),
    (Input("x", "dtype", (1, "channels", "height", "width")),),
    _SAME_PLANE,
)

# A concat's inputs and a split's outputs: `parts` of them, the ith with `part<i>` channels.
PARTS = tuple(f"part{i}" for i in range(MAX_PARTS))
_PART_KNOBS = (
    Knob("parts", range(1, MAX_PARTS + 1), 1, Role.SHAPE),
    *(
        Knob(name, range(1, MAX_SIZE + 1), 1, Role.SHAPE, when=f"parts > {i}" if i else None)
        for i, name in enumerate(PARTS)
    ),
    *_PLANE,
)
# A part that is not there is held at 1, which the last term takes off again.
_PART_FACTS = {"channels": f"{' + '.join(PARTS)} - ({MAX_PARTS} - parts)", **_SAME_PLANE}
CONCAT = _signature(
    "concat",
    _PART_KNOBS,
    tuple(_image(f"x{i}", name, f"parts > {i}" if i else None) for i, name in enumerate(PARTS)),
    _PART_FACTS,
    series=Series("parts", PARTS),
)
SPLIT = _signature(
    "split", _PART_KNOBS, (_image(),), _PART_FACTS, series=Series("parts", PARTS, "sections")
)

SIGNATURES = {
    each.name: each
    for each in (CONV, DWCONV, FC, DECONV, SCALE, POOL, EW_ADD, BYPASS, CONCAT, SPLIT)
}
