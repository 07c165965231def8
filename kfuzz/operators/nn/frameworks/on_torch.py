"""Writes the lines that call PyTorch."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.shared.dtypes import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.window.facts import Axes, pad_pairs, per_axis
from kfuzz.toolkit import Facts

# An expression for `y`, with the case's parameters in braces, or a function that returns one.
Call = str | Callable[[CaseWithFacts], str]


QUANTIZED_EXTRAS = ("uint8", "int8_weights", "per_tensor")
QUANTIZED_RULES = {
    "signed-weights": "dtype != 'uint8' or weight_format == 'int8'",
    "relu-clamp": f"({NO_LOW_CLAMP} or act_min == output_zero_point) and {NO_HIGH_CLAMP}",
    "engine": "dtype == 'uint8' or quantized_engine == 'x86'",  # it has no effect on the others
}
_CHANNELS_LAST = {2: "channels_last", 3: "channels_last_3d"}


def quantized_lines(function: str, facts: Facts, arguments: Sequence[object] = ()) -> list[str]:
    """Return the lines that call one of `torch.ops.quantized`, whose bias is in real numbers."""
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


def split_pads(facts: Facts, own: Sequence[int]) -> list[tuple[int, int]]:
    """Return the padding to add to the input, if PyTorch's operator pads each end by `own`."""
    pairs = zip(pad_pairs(facts), own, strict=True)
    return [(before - pad, after - pad) for (before, after), pad in pairs]


def pad_lines(pads: Sequence[tuple[int, int]], value: str) -> list[str]:
    from_last = tuple(pad for pair in reversed(pads) for pad in pair)
    return [f"x = F.pad(x, {from_last}, value={value})"] if any(from_last) else []


def memory_format_option(axes: Axes) -> tuple[str, ...]:
    return ("memory_format",) if len(axes) in _CHANNELS_LAST else ()


def window_call(function: str, facts: Facts, tensors: list[str], pads: list[int]) -> list[str]:
    """Return the lines that call a convolution or a pool, in the case's memory format."""
    lines = []
    if facts["memory_format"] == "channels_last":
        memory_format = _CHANNELS_LAST[len(pads)]
        lines = [f"{name} = {name}.to(memory_format=torch.{memory_format})" for name in tensors[:2]]
    arguments = (f"{name}={value}" for name, value in _window_arguments(facts, pads).items())
    return [*lines, f"y = F.{function}({', '.join([*tensors, *arguments])})"]


def _window_arguments(facts: Facts, pads: list[int]) -> dict[str, object]:
    """Return the arguments of a convolution or a pool that differ from their defaults.

    PyTorch's pools have other defaults than kfuzz's, so a pool always gets its stride.
    """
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


def _tensor(name: str, dtype: str) -> str:
    if dtype == "bfloat16":  # PyTorch's own conversion would change the bits of a NaN
        return f"torch.tensor(np.int16({name}.view(np.int32) >> 16)).view(torch.bfloat16)"
    return f"torch.tensor({name})"


def _call_lines(call: Call, case: CaseWithFacts) -> list[str]:
    facts, (first, *_) = case.facts, case.inputs
    lines = [f"{name} = {_tensor(name, array.dtype.name)}" for name, array in case.inputs.items()]
    if facts["reversed_axes"]:
        order = list(reversed(range(case.inputs[first].ndim)))
        lines.append(f"{first} = {first}.permute({order}).contiguous().permute({order})")
    text = call if isinstance(call, str) else call(case)
    dtype = facts["y_dtype" if "y_dtype" in facts else "dtype"]
    return [*lines, f"y = {text.format_map(case.params)}", to_numpy(dtype)]


def binding(call: Call, *rules: str, extras: Sequence[str] = ()) -> Binding:
    """Return the PyTorch binding of an operator of variable rank."""
    return Binding(partial(_call_lines, call), rules, ["reversed_axes"], extras=extras)
