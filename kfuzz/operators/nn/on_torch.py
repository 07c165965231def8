"""The standard convolutions and pools as PyTorch's functional operators.

They take one pad for both ends of an axis. They get as much of a case's padding as they can take,
and the rest is added to the input, or cut from a transposed convolution's output.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import (
    FLOAT,
    FLOATS,
    NO_HIGH_CLAMP,
    NO_LOW_CLAMP,
    Axes,
    each_axis,
    per_axis,
    tensor_names,
    undilated,
)
from kfuzz.strategies.images import spatial_axes

QUANTIZED_EXTRAS = ("uint8", "int8_weights", "per_tensor")
QUANTIZED_RULES = {
    "signed-weights": "dtype != 'uint8' or weight_format == 'int8'",
    "relu-clamp": f"({NO_LOW_CLAMP} or act_min == output_zero_point) and {NO_HIGH_CLAMP}",
    "engine": "dtype == 'uint8' or quantized_engine == 'x86'",  # it has no effect on the others
}
_CHANNELS_LAST = {2: "channels_last", 3: "channels_last_3d"}


def _own_pads(axes: Axes, unless: str) -> dict[str, str]:
    """Rules that leave nothing to add to the input, for where that would change the result."""
    conditions = {
        "equal-pads-{a}": f"{{before}} == {{after}} or {unless}",
        "pads-to-half-kernel-{a}": f"2 * {{before}} <= kernel_{{a}} or {unless}",
    }
    return each_axis(axes, conditions)


def _lines(function: str, case: CaseWithFacts) -> list[str]:
    facts, axes = case.facts, spatial_axes(case.facts)
    convolves, dtype, given = "groups" in facts, facts["dtype"], tensor_names(facts)
    is_transposed = function == "conv_transpose2d"
    lines = [f"torch.backends.mkldnn.enabled = {facts['mkldnn']}"] if convolves else []
    own = [min(facts[axis.before], facts[axis.after]) for axis in axes]
    if not convolves:
        own = [min(pad, k // 2) for pad, k in zip(own, per_axis(facts, "kernel"), strict=True)]
    rest = [(facts[a.before] - pad, facts[a.after] - pad) for a, pad in zip(axes, own, strict=True)]
    if dtype == "uint8" and convolves:
        return [*lines, *_quantized_convolution(function, facts, own, rest)]
    lines += to_tensors(given, dtype)
    if any(map(any, rest)) and not is_transposed:
        from_last = tuple(pad for pads in reversed(rest) for pad in pads)
        lines.append(f"x = F.pad(x, {from_last}, value={_fill(function, dtype)})")
    if facts["memory_format"] == "channels_last":
        lines += [
            f"{n} = {n}.to(memory_format=torch.{_CHANNELS_LAST[len(axes)]})" for n in given[:2]
        ]
    arguments = (f"{name}={value}" for name, value in _arguments(facts, own).items())
    lines.append(f"y = F.{function}({', '.join([*given, *arguments])})")
    if any(map(any, rest)) and is_transposed:
        lines.append(f"y = y[:, :, {_cut(*rest[0])}, {_cut(*rest[1])}]")
    return [*lines, to_numpy(dtype)]


def _quantized_convolution(
    function: str, facts: Facts, own: list[int], rest: list[tuple[int, int]]
) -> list[str]:
    lines = []
    if any(map(any, rest)):
        pads = [(0, 0), (0, 0), *rest]
        lines.append(f"x = np.pad(x, {pads}, constant_values={facts['input_zero_point']})")
    window = [per_axis(facts, "stride"), own, per_axis(facts, "dilation"), facts["groups"]]
    return [*lines, *quantized_lines(function, facts, window)]


def quantized_lines(function: str, facts: Facts, arguments: Sequence[object] = ()) -> list[str]:
    """A call of one of `torch.ops.quantized`, which take their bias as real numbers."""
    if facts["per_tensor"]:
        weight = "torch._make_per_tensor_quantized_tensor(weight, weight_scale.item(), 0)"
    else:
        weight = "torch._make_per_channel_quantized_tensor(weight, scales, 0 * scales.long(), 0)"
    bias = (
        "(torch.tensor(bias) * scales * input_scale.item()).float()" if facts["has_bias"] else None
    )
    relu = "_relu" if facts["act_min"] > 0 else ""
    zeros = facts["input_zero_point"], facts["output_zero_point"]
    prepacked = ", ".join(["weight", "bias", *map(str, arguments)])
    return [
        f'torch.backends.quantized.engine = "{facts["quantized_engine"]}"',
        "x, weight = torch.tensor(x), torch.tensor(weight)",
        "scales = torch.tensor(weight_scale).double()",
        f"x = torch._make_per_tensor_quantized_tensor(x, input_scale.item(), {zeros[0]})",
        f"weight = {weight}",
        f"bias = {bias}",
        f"packed = torch.ops.quantized.{function}_prepack({prepacked})",
        f"y = torch.ops.quantized.{function}{relu}(x, packed, output_scale.item(), {zeros[1]})",
        "y = y.int_repr().numpy()",
    ]


def to_tensors(names: Iterable[str], dtype: str) -> list[str]:
    return [f"{name} = torch.tensor({name}, dtype=torch.{dtype})" for name in names]


def to_numpy(dtype: str) -> str:
    is_in_numpy = dtype != "bfloat16" and not dtype.startswith("float8")
    return "y = y.numpy()" if is_in_numpy else "y = y.float().numpy()"


def _fill(function: str, dtype: str) -> str:
    if not function.startswith("max_pool"):
        return "0"
    return "-np.inf" if dtype in FLOATS else f"torch.iinfo(torch.{dtype}).min"


def _cut(before: int, after: int) -> str:
    return f"{before or ''}:{-after or ''}"


def _arguments(facts: Facts, pads: list[int]) -> dict[str, object]:
    """Those off their defaults. Pooling has other defaults than ours, so it gets a few more."""
    pools, ones = "groups" not in facts, [1] * len(pads)
    optional = {
        "kernel_size": (per_axis(facts, "kernel") if pools else None, None),
        "stride": (per_axis(facts, "stride"), None if pools else ones),
        "padding": (pads, [0] * len(pads)),
        "output_padding": ([facts.get(f"output_pad_{a}", 0) for a in "hw"], [0, 0]),
        "dilation": (per_axis(facts, "dilation"), ones),
        "groups": (facts.get("groups", 1), 1),
        "ceil_mode": (facts.get("ceil_mode", False), False),
        "count_include_pad": (facts.get("count_include_pad"), None),
    }
    return {name: value for name, (value, default) in optional.items() if value != default}


def _memory_formats(axes: Axes) -> tuple[str, ...]:
    return ("memory_format",) if len(axes) in _CHANNELS_LAST else ()


def convolution(axes: Axes) -> Binding:
    return Binding(
        partial(_lines, f"conv{len(axes)}d"),
        {"dtype": "dtype != 'int8'", **QUANTIZED_RULES},
        (*_memory_formats(axes), "mkldnn", "quantized_engine"),
        extras=QUANTIZED_EXTRAS,
    )


CONV_TRANSPOSE = Binding(
    partial(_lines, "conv_transpose2d"), {"dtype": FLOAT}, ("memory_format", "mkldnn"), extras=()
)


def average_pool(axes: Axes) -> Binding:
    # In ceil mode a window may start in added padding, but not in the operator's own.
    pads = _own_pads(axes, unless="(count_include_pad and not ceil_mode)")
    rules = {"dtype": FLOAT, "no-dilation": undilated(axes), **pads}
    if len(axes) == 3:  # it has no 16-bit kernel for the CPU, and wants a whole window of input
        rules["dtype"] = "dtype == 'float32'"
        rules |= each_axis(axes, {"whole-window-{a}": "kernel_{a} <= {size}"})
    return Binding(
        partial(_lines, f"avg_pool{len(axes)}d"), rules, _memory_formats(axes), extras=()
    )


def max_pool(axes: Axes) -> Binding:
    rules = {"no-clamp": "act_min == -128 and act_max == 127", **_own_pads(axes, "not ceil_mode")}
    if len(axes) == 1:
        rules["dtype"] = FLOAT
    return Binding(
        partial(_lines, f"max_pool{len(axes)}d"), rules, _memory_formats(axes), extras=()
    )
