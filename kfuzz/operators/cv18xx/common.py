"""The parts that the declarations of the CV18xx kernels share."""

from collections.abc import Mapping
from typing import Any

from kfuzz.core.limits import Rule
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.devices.cv18xx.limits import PACKED, chip_limits, kernels_of
from kfuzz.operators.cv18xx.bins import BF16, BYTE, chip_bins
from kfuzz.operators.cv18xx.starters import STARTERS
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import Oracle
from kfuzz.operators.parts import add_parts
from kfuzz.operators.sizes import Sizes
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of, window_facts, window_fits
from kfuzz.operators.window_sizes import window_sizes
from kfuzz.strategies import cv18xx_data
from kfuzz.strategies.images import FOUR_PADS
from kfuzz.strategies.proposal import Proposals

RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")


def bf16_bits(when: str = BF16) -> Values:
    return Values(range(2**16), when=when, codes=(0x3F80, 0xBF80, 0x4000, 0x3F00, 0xFF7F))


IMAGE: Knobs = {
    "dtype": ("int8", "uint8", "bfloat16"),
    **knobs_of(SIZE, "channels", "height", "width"),
    **knobs_of(STEP, "stride_h", "stride_w"),
}
PADDING = knobs_of(GAP, "pad_top", "pad_bottom", "pad_left", "pad_right")
INSERTION = knobs_of(GAP, "ins_h", "ins_w", "ins_last_h", "ins_last_w")
FILL: Knobs = {"ins_val": Values(range(-128, 128), when=BYTE), "ins_fp": bf16_bits()}
RSHIFT = Values(range(64), when=BYTE)
# With a multiplier, a negative shift goes left.
SCALE: Knobs = {
    "multiplier": Values(range(2**31), when=BYTE),
    "rshift": Values(range(-31, 64), when=BYTE),
}
LEFT_SHIFT = Rule("left-shift-needs-multiplier", "rshift >= 0 or multiplier > 0", enforced=False)
EPILOGUE: Knobs = {
    "has_bias": FLAG,
    "rshift": RSHIFT,
    "relu": FLAG,
    "out_dtype": Values(("int8", "uint8"), when=BYTE),
}
X = Tensor("dtype", ("batch", "channels", "height", "width"))


def chip_facts(knobs: Knobs) -> dict[str, str]:
    batch = "batch" if "batch" in knobs else "1"
    return window_facts(FOUR_PADS, knobs) | {
        "outputs": f"{batch} * channels * out_h * out_w",
        # Whichever the dtype reads. The other is 0.
        "fill": " + ".join(name for name in ("ins_val", "ins_fp") if name in knobs),
        "work": "outputs * taps",
        "footprint": f"{batch} * channels * extent_h * extent_w",
    }


def add_chip_kernel(name: str, **declaration: Any) -> None:
    """Declare a kernel whose default limits are those of the largest chip that has it."""
    chip = next(chip for chip in CHIPS.values() if name in kernels_of(chip))
    add_kernel(name, recipes=RECIPES, limits=chip_limits(chip, name), **declaration)
    add_parts(name, STARTERS[name.removeprefix("cv18xx.")])


def add_window_kernel(
    name: str,
    *,
    summary: str,
    inputs: Mapping[str, Tensor],
    knobs: Knobs,
    oracle: Oracle,
    strategy: Proposals,
    events: Mapping[str, str],
    facts: Mapping[str, str] | None = None,
    sizes: Sizes | None = None,
) -> None:
    add_chip_kernel(
        name,
        summary=summary,
        inputs=inputs,
        knobs=knobs,
        facts={**chip_facts(knobs), **(facts or {})},
        # The kernel library does not validate the output size. Only the packed kernels compute it.
        rules=window_fits(enforced=name in PACKED),
        oracle=oracle,
        strategy=strategy,
        fill=cv18xx_data.fill,
        bins=chip_bins(knobs, events),
        sizes=sizes or window_sizes(knobs),
    )
