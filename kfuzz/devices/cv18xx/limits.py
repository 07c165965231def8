"""Each chip's limits for the five CV18xx kernels."""

from functools import cache

from kfuzz.core.limits import FITS_IN_MEMORY, Limits, Rule
from kfuzz.devices.cv18xx import chips
from kfuzz.devices.cv18xx.chips import Chip

DEPTHWISE = "cv18xx.depthwise"
SAME, SAME_PAD = "cv18xx.depthwise_same", "cv18xx.depthwise_same_pad"
AVG_POOL, MAX_POOL = "cv18xx.avg_pool", "cv18xx.max_pool"
CHIP_KERNELS = (DEPTHWISE, SAME, SAME_PAD, AVG_POOL, MAX_POOL)
PACKED = (SAME, SAME_PAD)


@cache
def chip_limits(chip: Chip, kernel: str) -> Limits:
    """Return the limits within which `kernel` is legal on `chip` and fits in its local memory."""
    facts = {"lanes": str(chip.lanes), "element": "2 if dtype == 'bfloat16' else 1"}
    rules = []
    if kernel in PACKED:
        facts |= _band_facts(kernel)
        rules += _band_rules(kernel)
    else:
        facts |= _plain_facts(kernel)
    rules += [
        Rule(f"{name}-limit", f"{name} <= {limit}")
        for name, limit in _field_limits(chip, kernel).items()
    ]
    rules.append(Rule(FITS_IN_MEMORY, f"lane_bytes <= {chips.LANE_BYTES}"))
    if kernel in (DEPTHWISE, *PACKED):
        rules.append(Rule("uint8-needs-relu", "out_dtype != 'uint8' or relu"))
    if kernel == DEPTHWISE:
        signed_somewhere = "dtype != 'uint8' or has_weight or weight_const_signed or has_bias"
        rules.append(Rule("all-unsigned", signed_somewhere))
    return Limits(
        rules=tuple(rules),
        facts=facts,
        options=("unpack", "eu_align") if kernel in PACKED else (),
        tiles={"channels": (chip.lanes,), "out_w": (chips.ALIGNMENT,)},
        bins={"local memory": (f"lane_bytes > {chips.LANE_BYTES * 7 // 8}",)},
    )


def _field_limits(chip: Chip, kernel: str) -> dict[str, int]:
    """Return the largest legal value of each fact that goes into a register field."""
    largest = dict.fromkeys(("stride_h", "stride_w"), chip.max_stride)
    if kernel not in PACKED:
        largest |= dict.fromkeys(("pad_top", "pad_bottom"), chips.MAX_PAD)
    largest |= dict.fromkeys(("pad_left", "pad_right"), chips.MAX_PAD)
    if kernel in (DEPTHWISE, AVG_POOL):
        largest |= dict.fromkeys(("ins_h", "ins_w", "ins_last_h", "ins_last_w"), chip.max_ins)
    if kernel == DEPTHWISE:
        largest |= dict.fromkeys(("dilation_h", "dilation_w"), chip.max_dilation)
    if kernel not in PACKED:
        largest |= dict.fromkeys(("batch", "channels"), chips.MAX_COUNT)
    largest |= dict.fromkeys(("width", "kernel_h", "kernel_w", "out_w"), chips.MAX_EXTENT)
    if kernel != MAX_POOL:
        largest["rshift"] = chips.MAX_RSHIFT
    rows = ("band_rows",) if kernel in PACKED else ("height", "out_h")
    return largest | dict.fromkeys(rows, chips.MAX_EXTENT)


def _aligned(elements: str) -> str:
    return f"up({elements} * element, {chips.ALIGNMENT})"


def _plain_facts(kernel: str) -> dict[str, str]:
    used = f"batch * lane_channels * ({_aligned('height * width')} + {_aligned('out_h * out_w')})"
    if kernel == DEPTHWISE:
        used += f" + has_weight * lane_channels * {_aligned('taps')}"
        used += f" + has_bias * {_aligned('2 * lane_channels')}"
    return {"lane_channels": "(channels - 1) // lanes + 1", "lane_bytes": used}


def _band_facts(kernel: str) -> dict[str, str]:
    rows = "height // stride_h" if kernel == SAME else "out_h"
    return {
        "bands": f"divisor({rows}, lanes // channels)",
        "band_out": f"{rows} // bands",
        "band_rows": "(band_out - 1) * stride_h + kernel_h",
        "lane_bytes": f"{_aligned('band_rows * width')} + {_aligned('band_out * out_w')}"
        f" + {_aligned('taps')} + has_bias * {chips.ALIGNMENT}",
    }


def _band_rules(kernel: str) -> list[Rule]:
    cut = "height" if kernel == SAME else "(height - kernel_h)"
    reload_fits = f"out_h * out_w * element <= {chips.LANE_BYTES} and out_h <= {chips.MAX_EXTENT}"
    return [
        Rule("channels-fit-lanes", "channels <= lanes"),
        Rule("stride-divides-rows", f"{cut} % stride_h == 0"),
        Rule("reload-fits", f"unpack != 'reload' or ({reload_fits})"),
    ]
