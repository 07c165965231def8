"""Each chip's limits for the `cv18xx.*` kernels."""

from dataclasses import replace
from functools import cache

from kfuzz.core.limits import FITS_IN_MEMORY, Limits, Rule
from kfuzz.devices.cv18xx import chips
from kfuzz.devices.cv18xx.chips import ALIGNMENT, LANE_BYTES, MAX_COUNT, MAX_EXTENT, Chip


def _named(names: str) -> tuple[str, ...]:
    return tuple(f"cv18xx.{name}" for name in names.split())


SAME, SAME_PAD = PACKED = _named("depthwise_same depthwise_same_pad")
DEPTHWISE, _ = _DEPTHWISES = _named("depthwise depthwise_per_channel")
_CONVOLUTIONS = _named("conv conv_per_channel")
_PER_CHANNEL = _named("depthwise_per_channel conv_per_channel")
AVG_POOL, _, MIN_POOL = _POOLS = _named("avg_pool max_pool min_pool")
ADD, SUB, MUL, MAC, _, _, LOOKUP = _ELEMENTWISE = _named("add sub mul mac maximum minimum lookup")
MATMUL = "cv18xx.matmul"
CHIP_KERNELS = (*_DEPTHWISES, *PACKED, *_CONVOLUTIONS, *_POOLS, MATMUL, *_ELEMENTWISE)

_FITS, _TILED = f"lane_bytes <= {LANE_BYTES}", f"lane_bytes > {LANE_BYTES}"
# A driver cannot cut one window, or one filter. These may take this much, which leaves room for a
# tile of outputs.
_MAX_WINDOW_BYTES = LANE_BYTES * 3 // 4
_MAX_WIDE_TERMS = 1024  # of a 16-bit matmul, whose sums cannot be cut
_UINT8_NEEDS_RELU = Rule("uint8-needs-relu", "out_dtype != 'uint8' or relu")


def kernels_of(chip: Chip) -> tuple[str, ...]:
    return tuple(kernel for kernel in CHIP_KERNELS if chip.is_newer or kernel != MIN_POOL)


@cache
def driver_limits(chip: Chip, kernel: str) -> Limits:
    """Return the limits of our driver, which tiles every kernel but the packed ones."""
    limits = chip_limits(chip, kernel)
    lent = tuple(r for r in limits.rules if r.name == FITS_IN_MEMORY and kernel not in PACKED)
    return replace(limits, rules=tuple(r for r in limits.rules if r not in lent), lent=lent)


@cache
def chip_limits(chip: Chip, kernel: str) -> Limits:
    """Return the limits within which `kernel` is legal on `chip` and fits in its local memory."""
    facts = {"lanes": str(chip.lanes), "element": "2 if dtype == 'bfloat16' else 1"}
    if kernel in PACKED:
        own = _packed(chip, kernel)
    elif kernel == MATMUL:
        own = _matmul(chip)
    elif kernel in _ELEMENTWISE:
        own = _elementwise(chip, kernel)
    else:
        own = _window(chip, kernel)
    memory = [f"lane_bytes > {LANE_BYTES * 7 // 8}"]
    if kernel not in PACKED:
        memory += [f"{memory[0]} and {_FITS}", _TILED, f"lane_bytes > {3 * LANE_BYTES}"]
    fits = Limits((Rule(FITS_IN_MEMORY, _FITS),), bins={"local memory": tuple(memory)})
    return Limits(facts=facts) + own + fits


def _at_most(limit: int, *names: str) -> list[Rule]:
    return [Rule(f"{name}-limit", f"{name} <= {limit}") for name in names]


def _aligned(elements: str) -> str:
    return f"up({elements} * element, {ALIGNMENT})"


def _when_tiled(*conditions: str) -> dict[str, tuple[str, ...]]:
    return {"tiled": tuple(f"{_TILED} and {condition}" for condition in conditions)}


def _left_shift(chip: Chip, condition: str) -> list[Rule]:
    return [] if chip.is_newer else [Rule("no-left-shift", condition, enforced=False)]


def _window(chip: Chip, kernel: str) -> Limits:
    is_filter, is_dense = kernel not in _POOLS, kernel in _CONVOLUTIONS
    has_insertion = is_filter or kernel == AVG_POOL
    rules = _at_most(chip.max_stride, "stride_h", "stride_w")
    rules += _at_most(chips.MAX_PAD, "pad_top", "pad_bottom", "pad_left", "pad_right")
    tiled = ["height > 8 * width", "width > 8 * height", "channels > 2 * lanes", "batch > 2"]
    tiled += ["stride_h > 1 and kernel_h > 2 and pad_top > 0 and height > 8 * width"]
    tiled += ["stride_w > 1 and kernel_w > 2 and pad_right > 0 and width > 8 * height"]
    if has_insertion:
        rules += _at_most(chip.max_ins, "ins_h", "ins_w", "ins_last_h", "ins_last_w")
        tiled += ["ins_h > 0 and height > 8 * width", "ins_w > 0 and width > 8 * height"]
    if is_filter:
        rules += _at_most(chip.max_dilation, "dilation_h", "dilation_w")
        rules.append(_UINT8_NEEDS_RELU)
        tiled += ["dilation_h > 1 and kernel_h > 1 and height > 8 * width"]
    if is_dense:
        rules += _at_most(MAX_COUNT, "batch")
        rules += _at_most(MAX_EXTENT, "channels", "out_channels", "extent_h", "extent_w")
    else:
        rules += _at_most(MAX_COUNT, "batch", "channels")
        rules += _at_most(MAX_EXTENT, "width", "kernel_h", "kernel_w", "out_w", "height", "out_h")
    if kernel in _PER_CHANNEL:
        rules += _left_shift(chip, "not left_shifts")
    elif has_insertion:
        rules += _at_most(chips.MAX_RSHIFT, "rshift")
    if kernel in _DEPTHWISES:
        signed_somewhere = "dtype != 'uint8' or has_weight or weight_const_signed or has_bias"
        # The per-channel command takes such operands with one kind of output, which we leave out.
        rules.append(Rule("all-unsigned", signed_somewhere, enforced=kernel == DEPTHWISE))
    if is_dense:
        rules.append(Rule("one-row-insertion", "height > 1 or ins_h == 0"))
        tiled += ["out_channels > 2 * lanes"]
    if kernel == MIN_POOL:
        rules.append(Rule("min-pool-window", "taps > 1"))
    fits = f"{_FITS} or window_bytes <= {_MAX_WINDOW_BYTES}"
    rules.append(Rule("window-fits-memory", fits, enforced=False))
    counts = ("channels", "out_channels") if is_dense else ("channels",)
    tiles = dict.fromkeys(counts, (chip.lanes,)) | {"out_w": (ALIGNMENT,)}
    return Limits(tuple(rules), _window_facts(kernel), tiles=tiles, bins=_when_tiled(*tiled))


def _window_facts(kernel: str) -> dict[str, str]:
    """Return the bytes of a lane that a case takes, and those that its smallest tile takes."""
    facts = {"lane_channels": "(channels - 1) // lanes + 1"}
    window = _aligned("min(height, max(span_h, stride_h)) * min(width, max(span_w, stride_w))")
    image, output = _aligned("height * width"), _aligned("out_h * out_w")
    if kernel in _CONVOLUTIONS:
        outputs = "lane_out_channels"
        facts[outputs] = "(out_channels - 1) // lanes + 1"
        used = f"batch * (lane_channels * {image} + {outputs} * {output})"
        used += f" + {_aligned(f'{outputs} * channels * taps')}"
        window = f"lane_channels * {window} + channels * taps * element"
    else:
        outputs, used = "lane_channels", f"batch * lane_channels * ({image} + {output})"
    if kernel in _DEPTHWISES:
        used += f" + has_weight * lane_channels * {_aligned('taps')}"
        window += " + has_weight * taps * element"
    if kernel in _PER_CHANNEL:
        used += f" + {_aligned(f'(5 + 4 * has_bias) * {outputs}')}"
    elif kernel not in _POOLS:
        used += f" + has_bias * {_aligned(f'2 * {outputs}')}"
    return facts | {"lane_bytes": used, "window_bytes": window}


def _packed(chip: Chip, kernel: str) -> Limits:
    rows = "height // stride_h" if kernel == SAME else "out_h"
    facts = {
        "bands": f"divisor({rows}, lanes // channels)",
        "band_out": f"{rows} // bands",
        "band_rows": "(band_out - 1) * stride_h + kernel_h",
        "lane_bytes": f"{_aligned('band_rows * width')} + {_aligned('band_out * out_w')}"
        f" + {_aligned('taps')} + has_bias * {ALIGNMENT}",
    }
    cut = "height" if kernel == SAME else "(height - kernel_h)"
    reload_fits = f"out_h * out_w * element <= {LANE_BYTES} and out_h <= {MAX_EXTENT}"
    rules = (
        Rule("channels-fit-lanes", "channels <= lanes"),
        Rule("stride-divides-rows", f"{cut} % stride_h == 0"),
        Rule("reload-fits", f"unpack != 'reload' or ({reload_fits})"),
        *_at_most(chip.max_stride, "stride_h", "stride_w"),
        *_at_most(chips.MAX_PAD, "pad_left", "pad_right"),
        *_at_most(MAX_EXTENT, "width", "kernel_h", "kernel_w", "out_w"),
        *_at_most(chips.MAX_RSHIFT, "rshift"),
        *_at_most(MAX_EXTENT, "band_rows"),
        _UINT8_NEEDS_RELU,
    )
    tiles = {"channels": (chip.lanes,), "out_w": (ALIGNMENT,)}
    return Limits(rules, facts, options=("unpack", "eu_align"), tiles=tiles)


def _matmul(chip: Chip) -> Limits:
    def row(columns: str) -> str:
        return f"up({columns} * element, {ALIGNMENT} * lanes) // lanes"

    rows = "k + m * (2 if out_dtype == 'int16' else 1) + has_bias * (4 if multiplier > 0 else 2)"
    # A lane's piece of a row has a limit, and so has a row in one copy.
    max_columns = min(MAX_EXTENT // ALIGNMENT * ALIGNMENT * chip.lanes, 2**15 - 1)
    wide = "out_dtype != 'int16'"
    rules = (
        *_at_most(chips.MAX_RSHIFT, "rshift"),
        *_left_shift(chip, "rshift >= 0"),
        _UINT8_NEEDS_RELU,
        Rule("n-limit", f"n <= {max_columns}", enforced=False),
        Rule("multiplier-needs-8-bits", f"{wide} or multiplier == 0", enforced=False),
        Rule("16-bit-terms", f"{wide} or k <= {_MAX_WIDE_TERMS} or {_FITS}", enforced=False),
    )
    tiled = [f"{size} > 2048" for size in "mkn"] + ["m > 64 and k > 2048"]
    tiled += [f"k > 2048 and {mode}" for mode in ("multiplier > 0", "relu", "element == 2")]
    return Limits(
        rules,
        {"lane_bytes": f"m * ({row('k')}) + ({rows}) * ({row('n')})"},
        tiles=dict.fromkeys("kn", (ALIGNMENT, ALIGNMENT * chip.lanes)),
        bins=_when_tiled(*tiled),
    )


def _elementwise(chip: Chip, kernel: str) -> Limits:
    rules = _at_most(MAX_COUNT, "batch", "channels") + _at_most(MAX_EXTENT, "height", "width")
    operands = {SUB: "2", LOOKUP: "1"}.get(kernel, "(1 + has_b)")
    two_planes = "(2 if dtype != 'bfloat16' else 1)"
    output = "2 if out_dtype == 'int16' else 1"
    if kernel in (ADD, SUB):
        tensors = f"{operands} * {two_planes} + ({output})"
    else:
        tensors = f"{operands} + ({ {MUL: output, MAC: two_planes}.get(kernel, 1) })"
    used = f"({tensors}) * batch * lane_channels * {_aligned('height * width')}"
    facts = {
        "lane_channels": "(channels - 1) // lanes + 1",
        "lane_bytes": f"{used} + 256 * element" if kernel == LOOKUP else used,
    }
    if kernel in (ADD, SUB, MUL, MAC):
        rules += _at_most(chips.MAX_MAC_RSHIFT if kernel == MAC else chips.MAX_RSHIFT, "rshift")
    if kernel in (ADD, MUL, MAC):
        rules.append(Rule("relu-needs-int8", "not relu or out_dtype == 'int8'"))
        unsigned = "dtype == 'uint8'" if kernel == ADD else "dtype == 'uint8' and not b_signed"
        is_right = f"not ({unsigned})" if kernel == MAC else "unsigned == (out_dtype == 'uint8')"
        rules.append(Rule("output-sign", is_right))
        facts["unsigned"] = unsigned
    if kernel == MUL:
        rules += _left_shift(chip, "rshift >= 0")
    tiled = ("height > 8 * width", "width > 8 * height", "channels > 2 * lanes", "batch > 2")
    tiles = {"channels": (chip.lanes,), "width": (ALIGNMENT,)}
    return Limits(tuple(rules), facts, tiles=tiles, bins=_when_tiled(*tiled))
