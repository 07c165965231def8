"""The standard convolutions and pools as JAX's `conv_general_dilated` and `reduce_window`."""

from collections.abc import Sequence

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import FLOAT, FLOATS, per_axis
from kfuzz.operators.nn.formats import FP8, INTEGER
from kfuzz.strategies.images import spatial_axes

Pads = list[tuple[int, int]]

# JAX multiplies integers, but has no zero points and no requantisation.
PRODUCT_EXTRAS = ("uint8", "int32", *FP8, *(f"{name}_output" for name in FLOATS))


def product_rules(zero_points: Sequence[str], has_bias: str = "False") -> dict[str, str]:
    return {
        "raw-sums": f"not {INTEGER} or out_dtype == 'int32'",
        "no-zero-points": " and ".join(f"{name} == 0" for name in zero_points),
        # `preferred_element_type` may not be narrower than the inputs.
        "no-narrower-output": "dtype != 'float32' or out_dtype == 'same'",
        # A bias is added to the finished product, which would be rounded to fp8 twice.
        "no-bias-in-fp8": f"not ({has_bias}) or y_dtype not in {FP8}",
    }


def output_type(facts: Facts) -> list[str]:
    """The argument that asks a product for another format than that of its inputs."""
    if facts["out_dtype"] == "same":
        return []
    return [f"preferred_element_type=jnp.{facts['y_dtype']}"]


def _pads(facts: Facts) -> Pads:
    return [(facts[axis.before], facts[axis.after]) for axis in spatial_axes(facts)]


def _convolve(facts: Facts, strides: list[int], pads: Pads, *more: str) -> list[str]:
    arguments = [*more, *output_type(facts)]
    if max(per_axis(facts, "dilation")) > 1:
        arguments.append(f"rhs_dilation={per_axis(facts, 'dilation')}")
    if facts["groups"] > 1:
        arguments.append(f"feature_group_count={facts['groups']}")
    window = f"x, weight, {strides}, {pads}"
    lines = [f"y = lax.conv_general_dilated({', '.join([window, *arguments])})"]
    if facts["has_bias"]:
        lines.append(f"y += bias.reshape{(-1, *[1] * len(strides))}")
    return lines


def _convolution_lines(case: CaseWithFacts) -> list[str]:
    return _convolve(case.facts, per_axis(case.facts, "stride"), _pads(case.facts))


def _transposed_lines(case: CaseWithFacts) -> list[str]:
    """`lax.conv_transpose` has no groups, so this makes the call that it would make."""
    facts = case.facts
    each = zip(per_axis(facts, "span"), _pads(facts), per_axis(facts, "output_pad"), strict=True)
    pads = [(span - 1 - before, span - 1 - after + more) for span, (before, after), more in each]
    kernel, channels = per_axis(facts, "kernel"), facts["group_channels"]
    by_group = (facts["groups"], channels, facts["group_filters"], *kernel)
    return [
        f"weight = jnp.flip(weight, (2, 3)).reshape{by_group}",
        f"weight = weight.swapaxes(1, 2).reshape{(facts['filters'], channels, *kernel)}",
        *_convolve(facts, [1, 1], pads, f"lhs_dilation={per_axis(facts, 'stride')}"),
    ]


def _overhangs(facts: Facts) -> list[int]:
    """How far ceil mode's last window reaches past the end pad of each axis."""
    each = zip(
        *(per_axis(facts, name) for name in ("out", "stride", "span", "extent")), strict=True
    )
    return [max((out - 1) * stride + span - extent, 0) for out, stride, span, extent in each]


def _reduce_window(facts: Facts, arguments: str, pads: Pads) -> str:
    """JAX has no ceil mode, so the end pad grows to hold the last window."""
    ends = zip(pads, _overhangs(facts), strict=True)
    padding = [(0, 0), (0, 0), *((before, after + more) for (before, after), more in ends)]
    kernel, strides, dilations = (
        (1, 1, *per_axis(facts, name)) for name in ("kernel", "stride", "dilation")
    )
    dilated = f", window_dilation={dilations}" if max(dilations) > 1 else ""
    return f"lax.reduce_window({arguments}, {kernel}, {strides}, {padding}{dilated})"


def _average_lines(case: CaseWithFacts) -> list[str]:
    facts, pads = case.facts, _pads(case.facts)
    lines = [f"sums = {_reduce_window(facts, 'x, 0.0, lax.add', pads)}"]
    if facts["count_include_pad"]:
        sizes, uncounted = per_axis(facts, "extent"), [(0, 0)] * len(pads)
    else:
        sizes, uncounted = list(case.inputs["x"].shape[2:]), pads
    if facts["count_overhang"] or not any([*map(any, uncounted), *_overhangs(facts)]):
        lines.append(f"counts = np.float32({facts['taps']})")
    else:
        lines.append(f"ones = jnp.ones({(1, 1, *sizes)}, jnp.float32)")
        lines.append(f"counts = {_reduce_window(facts, 'ones, 0.0, lax.add', uncounted)}")
    return [*lines, "y = (sums / counts).astype(x.dtype)"]


def _maximum_lines(case: CaseWithFacts) -> list[str]:
    facts, dtype = case.facts, case.facts["dtype"]
    lowest = "-np.inf" if dtype in FLOATS else f"np.{dtype}(np.iinfo(np.{dtype}).min)"
    return [f"y = {_reduce_window(facts, f'x, {lowest}, lax.max', _pads(facts))}"]


WEIGHTED_RULES = product_rules(("input_zero_point", "weight_zero_point"), "has_bias")
CONVOLUTION = Binding(_convolution_lines, WEIGHTED_RULES, extras=PRODUCT_EXTRAS)
CONV_TRANSPOSE = Binding(_transposed_lines, WEIGHTED_RULES, extras=PRODUCT_EXTRAS)
AVERAGE_POOL = Binding(_average_lines, {"dtype": FLOAT}, extras=("count_overhang",))
MAX_POOL = Binding(_maximum_lines, {"no-clamp": "act_min == -128 and act_max == 127"}, extras=())
