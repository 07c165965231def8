"""PyTorch's functional operators, on the CPU.

They take one pad for both ends of an axis. They get as much of a case's padding as they can take,
and the rest is added to the input, or cut from a transposed convolution's output.
"""

from kfuzz.core.case import Facts
from kfuzz.core.limits import Limits
from kfuzz.specs.nn import AVG_POOL2D, CONV2D, CONV_TRANSPOSE2D, FLOAT, FLOATS, MAX_POOL2D
from kfuzz.specs.window import FOUR_PADS
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework, per_axis, supported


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


# In ceil mode a window may start in added padding, but not in the operator's own.
_RULES = {
    CONV2D.name: {"dtype": FLOAT},
    CONV_TRANSPOSE2D.name: {"dtype": FLOAT},
    AVG_POOL2D.name: {
        "dtype": FLOAT,
        "no-dilation": "dilation_h == 1 and dilation_w == 1",
        **_own_pads(unless="(count_include_pad and not ceil_mode)"),
    },
    MAX_POOL2D.name: {
        "no-clamp": "act_min == -128 and act_max == 127",
        **_own_pads(unless="not ceil_mode"),
    },
}


class Torch(Framework):
    name = "torch"
    distributions = "torch"
    # NNPACK, which takes batches from 16 up, convolves by Winograd's or Fourier's transform. Its
    # error follows the largest value in a tile, which no bound on one output's own terms admits.
    preamble = f"""\
import ctypes
import sys

import numpy as np
import torch
import torch.nn.functional as F

{POISON_HEAP}\
torch.set_num_threads(1)
torch.backends.nnpack.set_flags(False)
"""

    def limits(self, kernel: str) -> Limits:
        convolves = kernel in (CONV2D.name, CONV_TRANSPOSE2D.name)
        return Limits(supported(_RULES[kernel]), options=("memory_format", *["mkldnn"] * convolves))

    def lines(self, kernel: str, facts: Facts) -> list[str]:
        convolves, dtype = "groups" in facts, facts["dtype"]
        given = ["x", *["weight"] * convolves, *["bias"] * facts.get("has_bias", False)]
        lines = [f"torch.backends.mkldnn.enabled = {facts['mkldnn']}"] * convolves
        lines += [f"{name} = torch.tensor({name}, dtype=torch.{dtype})" for name in given]
        own = [min(facts[axis.before], facts[axis.after]) for axis in FOUR_PADS]
        if not convolves:
            own = [min(pad, k // 2) for pad, k in zip(own, per_axis(facts, "kernel"), strict=True)]
        top, bottom = facts["pad_top"] - own[0], facts["pad_bottom"] - own[0]
        left, right = facts["pad_left"] - own[1], facts["pad_right"] - own[1]
        rest = (left, right, top, bottom)
        if any(rest) and kernel != CONV_TRANSPOSE2D.name:
            lines.append(f"x = F.pad(x, {rest}, value={_fill(kernel, dtype)})")
        if facts["memory_format"] == "channels_last":
            lines += [f"{n} = {n}.to(memory_format=torch.channels_last)" for n in given[:2]]
        arguments = (f"{name}={value}" for name, value in _arguments(facts, own).items())
        lines.append(f"y = F.{kernel.removeprefix('nn.')}({', '.join([*given, *arguments])})")
        if any(rest) and kernel == CONV_TRANSPOSE2D.name:
            lines.append(f"y = y[:, :, {_cut(top, bottom)}, {_cut(left, right)}]")
        return [*lines, f"y = y{'.float()' * (dtype == 'bfloat16')}.numpy()"]


def _fill(kernel: str, dtype: str) -> str:
    if kernel != MAX_POOL2D.name:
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
