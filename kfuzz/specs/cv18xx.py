"""The five CV18xx kernels, and what each chip supports of them."""

from functools import cache

from kfuzz.core.limits import Limits, Rule
from kfuzz.space.signature import Input, Knob, Role, Signature
from kfuzz.specs import chips
from kfuzz.specs.chips import Chip
from kfuzz.specs.window import FOUR_PADS, MAX_SIZE, flag, gaps, geometry, size, steps, window_fits

BF16 = "dtype == 'bfloat16'"
BYTE = "dtype != 'bfloat16'"


def _bf16_bits(name: str, when: str = BF16) -> Knob:
    return Knob(name, range(2**16), 0, when=when, codes=(0x3F80, 0xBF80, 0x4000, 0x3F00, 0xFF7F))


def _kernel(stored: str | None = None) -> tuple[Knob, ...]:
    return tuple(Knob(f"kernel_{a}", range(1, MAX_SIZE + 1), 1, stored=stored) for a in "hw")


_DTYPE = Knob("dtype", ("int8", "uint8", "bfloat16"), "int8", Role.SHAPE)
_IMAGE = (_DTYPE, size("channels"), size("height"), size("width"), *steps("stride_h", "stride_w"))
_PADS = gaps("pad_top", "pad_bottom", "pad_left", "pad_right")
_INS = gaps("ins_h", "ins_w", "ins_last_h", "ins_last_w")
_FILL = (Knob("ins_val", range(-128, 128), 0, when=BYTE), _bf16_bits("ins_fp"))
_RSHIFT = Knob("rshift", range(64), 0, when=BYTE)
_EPILOGUE = (
    flag("has_bias", Role.SHAPE),
    _RSHIFT,
    flag("relu"),
    Knob("out_dtype", ("int8", "uint8"), "int8", when=BYTE),
)
_RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")
_DATA = Knob("data", _RECIPES, "uniform", Role.RECIPE)

_X = Input("x", "dtype", ("batch", "channels", "height", "width"))
_WEIGHT_DTYPE = f"'bfloat16' if {BF16} else 'int8'"
_WEIGHT_SHAPE = (1, "channels", "kernel_h", "kernel_w")
_BIAS = Input("bias", f"'float32' if {BF16} else 'int16'", ("channels",), when="has_bias")


def _signature(
    name: str, knobs: tuple[Knob, ...], inputs: tuple[Input, ...], *, packed: bool = False
) -> Signature:
    batch = "1" if packed else "batch"
    facts = geometry(FOUR_PADS, knobs) | {
        "outputs": f"{batch} * channels * out_h * out_w",
        "fill": "ins_val + ins_fp",  # whichever the dtype reads; the other is 0
        "work": "outputs * taps",
        "footprint": f"{batch} * channels * extent_h * extent_w",
    }
    if name == "cv18xx.depthwise_same":  # its garbage rows are computed too
        facts["work"] = "channels * max(out_h, height // stride_h) * out_w * taps"
    # The kernel library takes the output's size on trust; only a packing works it out.
    return Signature(name, (*knobs, _DATA), inputs, facts, window_fits(enforced=packed))


def _packed(name: str) -> Signature:
    knobs = (
        *_IMAGE,
        size("kernel_h"),
        size("kernel_w"),
        *gaps("pad_left", "pad_right"),
        *_FILL,
        *_EPILOGUE,
        # How garbage rows are dropped: by the host, or by a strided load back into local memory.
        Knob("unpack", ("skip", "reload"), "skip", Role.OPTION),
        Knob("eu_align", (1, 0), 1, Role.OPTION),
    )
    x = Input("x", "dtype", (1, "channels", "height", "width"))
    return _signature(
        name,
        knobs,
        (x, Input("weight", _WEIGHT_DTYPE, _WEIGHT_SHAPE, order="IOHW"), _BIAS),
        packed=True,
    )


DEPTHWISE = _signature(
    "cv18xx.depthwise",
    (
        size("batch"),
        *_IMAGE,
        Knob("has_weight", (True, False), True, Role.SHAPE),
        *_kernel(stored="not has_weight"),
        *_PADS,
        *steps("dilation_h", "dilation_w"),
        *_INS,
        *_FILL,
        *_EPILOGUE,
        Knob("weight_const", range(-(2**15), 2**15), 0, when=f"{BYTE} and not has_weight"),
        flag("weight_const_signed", when=f"{BYTE} and not has_weight"),
        _bf16_bits("weight_const_fp", when=f"{BF16} and not has_weight"),
    ),
    (_X, Input("weight", _WEIGHT_DTYPE, _WEIGHT_SHAPE, "has_weight", "IOHW"), _BIAS),
)
DEPTHWISE_SAME = _packed("cv18xx.depthwise_same")
DEPTHWISE_SAME_PAD = _packed("cv18xx.depthwise_same_pad")
AVG_POOL = _signature(
    "cv18xx.avg_pool",
    (
        size("batch"),
        *_IMAGE,
        *_kernel(),
        *_PADS,
        *_INS,
        *_FILL,
        _RSHIFT,
        Knob("avg_const", range(256), 0, when=BYTE),
        _bf16_bits("avg_const_fp"),
    ),
    (_X,),
)
MAX_POOL = _signature(
    "cv18xx.max_pool", (size("batch"), *_IMAGE, *_kernel(), *_PADS, *_FILL), (_X,)
)

SIGNATURES = {
    each.name: each for each in (DEPTHWISE, DEPTHWISE_SAME, DEPTHWISE_SAME_PAD, AVG_POOL, MAX_POOL)
}


@cache
def limits(chip: Chip, kernel: str) -> Limits:
    """The cases of `kernel` that are legal on `chip` and fit in its local memory."""
    signature = SIGNATURES[kernel]
    largest = {
        **dict.fromkeys(("stride_h", "stride_w"), chip.max_stride),
        **dict.fromkeys((knob.name for knob in _PADS), chips.MAX_PAD),
        **dict.fromkeys((knob.name for knob in _INS), chip.max_ins),
        **dict.fromkeys(("dilation_h", "dilation_w"), chip.max_dilation),
        **dict.fromkeys(("batch", "channels"), chips.MAX_COUNT),
        **dict.fromkeys(("width", "kernel_h", "kernel_w", "out_w"), chips.MAX_EXTENT),
        "rshift": chips.MAX_RSHIFT,
    }
    packed = "unpack" in signature.knobs
    facts = {"lanes": str(chip.lanes), "element": f"2 if {BF16} else 1"}
    rules = []
    if packed:
        facts |= _band_facts(kernel)
        rules += _band_rules(kernel)
        largest["band_rows"] = chips.MAX_EXTENT
        del largest["channels"]
    else:
        facts |= _plain_facts(signature)
        largest |= dict.fromkeys(("height", "out_h"), chips.MAX_EXTENT)
    rules += [
        Rule(f"{name}-limit", f"{name} <= {most}")
        for name, most in largest.items()
        if name in signature.names or name in facts
    ]
    rules.append(Rule("local-memory", f"lane_bytes <= {chips.LANE_BYTES}"))
    if "out_dtype" in signature.knobs:
        rules.append(Rule("uint8-needs-relu", "out_dtype != 'uint8' or relu"))
    if signature is DEPTHWISE:
        signed_somewhere = "dtype != 'uint8' or has_weight or weight_const_signed or has_bias"
        rules.append(Rule("all-unsigned", signed_somewhere))
    return Limits(
        rules=tuple(rules),
        facts=facts,
        options=("unpack", "eu_align") if packed else (),
        tiles={"channels": (chip.lanes,), "out_w": (chips.ALIGNMENT,)},
        bins={"local memory": (f"lane_bytes > {chips.LANE_BYTES * 7 // 8}",)},
    )


def _aligned(elements: str) -> str:
    return f"up({elements} * element, {chips.ALIGNMENT})"


def _plain_facts(signature: Signature) -> dict[str, str]:
    used = f"batch * lane_channels * ({_aligned('height * width')} + {_aligned('out_h * out_w')})"
    if signature is DEPTHWISE:
        used += f" + has_weight * lane_channels * {_aligned('taps')}"
        used += f" + has_bias * {_aligned('2 * lane_channels')}"
    return {"lane_channels": "(channels - 1) // lanes + 1", "lane_bytes": used}


def _band_facts(kernel: str) -> dict[str, str]:
    rows = "height // stride_h" if kernel == DEPTHWISE_SAME.name else "out_h"
    return {
        "bands": f"divisor({rows}, lanes // channels)",
        "band_out": f"{rows} // bands",
        "band_rows": "(band_out - 1) * stride_h + kernel_h",
        "lane_bytes": f"{_aligned('band_rows * width')} + {_aligned('band_out * out_w')}"
        f" + {_aligned('taps')} + has_bias * {chips.ALIGNMENT}",
    }


def _band_rules(kernel: str) -> list[Rule]:
    cut = "height" if kernel == DEPTHWISE_SAME.name else "(height - kernel_h)"
    reload_fits = f"out_h * out_w * element <= {chips.LANE_BYTES} and out_h <= {chips.MAX_EXTENT}"
    return [
        Rule("channels-fit-lanes", "channels <= lanes"),
        Rule("stride-divides-rows", f"{cut} % stride_h == 0"),
        Rule("reload-fits", f"unpack != 'reload' or ({reload_fits})"),
    ]
