"""The standard convolutions and pools as PyTorch's functional operators.

They take one pad for both ends of an axis. They get as much of a case's padding as they can take,
and the rest is added to the input, or cut from a transposed convolution's output.
"""

from collections.abc import Iterable
from functools import partial

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import FLOAT, FLOATS, per_axis, tensor_names
from kfuzz.strategies.images import FOUR_PADS


def _own_pads(unless: str) -> dict[str, str]:
    """Rules that leave nothing to add to the input, for where that would change the result."""
    conditions = {
        "equal-pads-{a}": "{before} == {after}",
        "pads-to-half-kernel-{a}": "2 * {before} <= kernel_{a}",
    }
    return {
        axis.spell(name): axis.spell(f"{text} or {unless}")
        for axis in FOUR_PADS
        for name, text in conditions.items()
    }


def _lines(function: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    convolves, dtype, given = "groups" in facts, facts["dtype"], tensor_names(facts)
    is_transposed = function == "conv_transpose2d"
    lines = [f"torch.backends.mkldnn.enabled = {facts['mkldnn']}"] if convolves else []
    lines += to_tensors(given, dtype)
    own = [min(facts[axis.before], facts[axis.after]) for axis in FOUR_PADS]
    if not convolves:
        own = [min(pad, k // 2) for pad, k in zip(own, per_axis(facts, "kernel"), strict=True)]
    top, bottom = facts["pad_top"] - own[0], facts["pad_bottom"] - own[0]
    left, right = facts["pad_left"] - own[1], facts["pad_right"] - own[1]
    rest = (left, right, top, bottom)
    if any(rest) and not is_transposed:
        lines.append(f"x = F.pad(x, {rest}, value={_fill(function, dtype)})")
    if facts["memory_format"] == "channels_last":
        lines += [f"{n} = {n}.to(memory_format=torch.channels_last)" for n in given[:2]]
    arguments = (f"{name}={value}" for name, value in _arguments(facts, own).items())
    lines.append(f"y = F.{function}({', '.join([*given, *arguments])})")
    if any(rest) and is_transposed:
        lines.append(f"y = y[:, :, {_cut(top, bottom)}, {_cut(left, right)}]")
    return [*lines, to_numpy(dtype)]


def to_tensors(names: Iterable[str], dtype: str) -> list[str]:
    return [f"{name} = torch.tensor({name}, dtype=torch.{dtype})" for name in names]


def to_numpy(dtype: str) -> str:
    return "y = y.float().numpy()" if dtype == "bfloat16" else "y = y.numpy()"


def _fill(function: str, dtype: str) -> str:
    if function != "max_pool2d":
        return "0"
    return "-np.inf" if dtype in FLOATS else f"torch.iinfo(torch.{dtype}).min"


def _cut(before: int, after: int) -> str:
    return f"{before or ''}:{-after or ''}"


def _arguments(facts: Facts, pads: list[int]) -> dict[str, object]:
    """Those off their defaults. Pooling has other defaults than ours, so it gets a few more."""
    pools = "groups" not in facts
    optional = {
        "kernel_size": (per_axis(facts, "kernel") if pools else None, None),
        "stride": (per_axis(facts, "stride"), None if pools else [1, 1]),
        "padding": (pads, [0, 0]),
        "output_padding": ([facts.get(f"output_pad_{a}", 0) for a in "hw"], [0, 0]),
        "dilation": (per_axis(facts, "dilation"), [1, 1]),
        "groups": (facts.get("groups", 1), 1),
        "ceil_mode": (facts.get("ceil_mode", False), False),
        "count_include_pad": (facts.get("count_include_pad"), None),
    }
    return {name: value for name, (value, default) in optional.items() if value != default}


_CONVOLUTION_OPTIONS = ("memory_format", "mkldnn")
CONV = Binding(partial(_lines, "conv2d"), {"dtype": FLOAT}, _CONVOLUTION_OPTIONS)
CONV_TRANSPOSE = Binding(
    partial(_lines, "conv_transpose2d"), {"dtype": FLOAT}, _CONVOLUTION_OPTIONS
)
# In ceil mode a window may start in added padding, but not in the operator's own.
AVERAGE_POOL = Binding(
    partial(_lines, "avg_pool2d"),
    {
        "dtype": FLOAT,
        "no-dilation": "dilation_h == 1 and dilation_w == 1",
        **_own_pads(unless="(count_include_pad and not ceil_mode)"),
    },
    options=("memory_format",),
)
MAX_POOL = Binding(
    partial(_lines, "max_pool2d"),
    {"no-clamp": "act_min == -128 and act_max == 127", **_own_pads(unless="not ceil_mode")},
    options=("memory_format",),
)
