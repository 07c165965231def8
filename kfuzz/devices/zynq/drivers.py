"""The limits, coverage bins and arithmetic of each Zynq driver.

The limits are those that the vendor's operators state. They include the cases that a driver accepts
and then gets wrong, even where the fix is to refuse them.
"""

from dataclasses import dataclass

from kfuzz.core.limits import Limits, Rule


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """How a driver computes, as far as its oracle needs to know. The defaults allow every way."""

    per_tensor: bool = True  # one quantisation step may serve all the filters
    per_filter: bool = True  # each filter may have a step of its own
    half_constants: bool = True  # scales and biases may be truncated to float16
    float_sums: bool = True  # a convolution may add in float32 instead of exactly
    # Above this many channels, a one-column image is summed in parts, each rounded to float16.
    split_channels: int | None = 2047


@dataclass(frozen=True)
class Driver:
    name: str
    arithmetic: Arithmetic
    limits: dict[str, Limits]  # by kernel


def _edge(fact: str, limit: object) -> tuple[str, ...]:
    """Return the conditions that `fact` is at `limit`, one past it, and further past it."""
    return (f"{fact} == {limit}", f"{fact} == {limit} + 1", f"{fact} > {limit} + 1")


def _at_capacity(filters: str) -> tuple[str, ...]:
    return tuple(f"capacity > 0 and {edge}" for edge in _edge(filters, "capacity"))


# A limit of the KD model, not of the driver. A depthwise split of a prime number of channels has a
# job for each, and a hundred thousand jobs would stall a fuzzing run for half a minute.
MAX_JOBS = 4096


def _few_jobs(filters: str) -> Rule:
    """Return the rule that gives very many filters a board on which the model does not refuse."""
    return Rule("job-count", f"capacity == 0 or {filters} <= {MAX_JOBS} * capacity", enforced=False)


_ROW_FACTS = {"row": "width * channels", "out_row": "out_w * filters"}
_ROW_BINS = {
    "input rows": ("height > 1 and row % 16 == 0", "height > 1 and row % 16 != 0"),
    "output rows": ("out_h > 1 and out_row % 16 == 0", "out_h > 1 and out_row % 16 != 0"),
}
ROWS = Limits(facts=_ROW_FACTS, tiles={"channels": (16,)}, bins=_ROW_BINS)

# The maximum of a window that holds only padding is undefined, and frameworks disagree on it.
_NO_EMPTY_MAXIMUM = Rule(
    "no-empty-maximum", "mode == 'avg' or (pad_h < kernel_h and pad_w < kernel_w)", enforced=False
)
POOL = ROWS + Limits(
    rules=(_NO_EMPTY_MAXIMUM,),
    # Past 2**14 the float16 reciprocal of the area is subnormal.
    bins={"area": ("15000 < taps <= 16384", "16384 < taps <= 32768", "taps > 32768")},
)

_KD_FILTERS = ROWS + Limits(
    # A case file may describe a larger board, but kfuzz never generates one.
    rules=(Rule("board-size", "column <= 8 and filter_cap <= 2048", enforced=False),),
    facts={
        "block": "4 * column",
        "capacity": "min(filter_cap, filter_cap // (up(depth, 16) // 16) * block)",
    },
    options=("filter_cap", "column"),
    tiles={"filters": (16,)},
    bins={
        "capacity": (*_at_capacity("filters"), "filters > 2 * capacity > 0"),
        "board": ("column == 2", "column == 4", "column == 8", "filter_cap == 2048"),
        "filter length": ("depth % 16 == 0", "0 < capacity < filter_cap", "capacity == 0"),
    },
)
KD = Driver(
    "zynq-kd",
    Arithmetic(per_tensor=False, float_sums=False),
    {
        "zynq.conv": _KD_FILTERS
        + Limits(
            rules=(
                # The vendor's operator sends these to the depthwise PE.
                Rule("not-depthwise", "groups == 1 or group_channels > 1", enforced=False),
                _few_jobs("group_filters"),
                Rule("split-has-one-group", "groups == 1 or channels <= 2047 or width > 1"),
            ),
            facts={"slots": "up(group_filters, block) * groups"},
            options=("force_bn_fold",),
            bins={
                "packs": (
                    "groups > 1 and slots <= capacity",
                    "groups > 1 and slots > capacity >= up(group_filters, block)",
                    "groups > 1 and slots > 2 * capacity > 0",
                    "groups > 1 and up(group_filters, block) > capacity > 0",
                ),
                "channel split": (
                    *(f"width == 1 and {edge}" for edge in _edge("channels", 2047)),
                    "width == 1 and 2047 < channels < 2 * 2047 and channels % 2 == 1",
                    "width == 1 and channels > 2 * 2047",
                    "width == 1 and channels > 2047 and filters > block",
                    "width > 1 and channels > 2047",
                ),
            },
        ),
        "zynq.dwconv": ROWS
        + Limits(
            facts={"line": "width * channels * kernel_h"},
            options=("split", "force_bn_fold"),
            bins={
                "line buffer": (
                    "split and 122880 < line <= 131072",
                    "split and line > 131072 and channels > 1",
                    "split and line > 131072 and channels > 1 and out_h > 1",
                    "split and line > 2 * 131072 and channels > 2",
                    "split and width * kernel_h > 131072",
                    "not split and line > 131072",
                ),
                "16-bit sizes": (*_edge("out_h", 65535)[:2], *_edge("out_w", 65535)[:2]),
            },
        ),
        "zynq.fc": _KD_FILTERS + Limits(rules=(_few_jobs("filters"),)),
        "zynq.scale": ROWS,
    },
)

_MOBILE = Arithmetic(per_filter=False, half_constants=False, float_sums=False, split_channels=None)
_PLAIN_CONV = Limits(
    rules=(
        Rule("no-dilation-h", "dilation_h == 1"),
        Rule("no-dilation-w", "dilation_w == 1"),
        Rule("no-batch-norm", "not has_bn"),
    )
)
_PLAIN_FC = Limits(rules=(Rule("no-relu", "not relu"),))
_COEFFICIENTS = Limits(extras=("const0", "const1"))
_CACHE = Limits(options=("evict",))  # for each kernel that runs a job
_V1_EVENTS = _CACHE + Limits(options=("lost_interrupt",))


def _v1_filters(depth: str, filters: str, words: str, words_less_one: str) -> Limits:
    """Return the facts and bins of a kernel that runs on V1's conv PE.

    Each argument is an expression. `words` is the line buffer space that a whole output row needs,
    and `words_less_one` is the same for one column fewer.
    """
    return (
        ROWS
        + _V1_EVENTS
        + Limits(
            facts={
                "capacity": f"min(2048, 2048 // (up({depth}, 16) // 16) * 32)",
                "words": words,
                "words_less_one": words_less_one,
            },
            tiles={"filters": (8, 32)},
            bins={
                "capacity": _at_capacity(filters),
                "filter length": (
                    f"{depth} % 16 == 0",
                    f"16384 < {depth} <= 32768",
                    f"{depth} > 32768",
                ),
                "line buffer": (
                    "1900 < words <= 2048",
                    "out_w > 1 and words_less_one <= 2048 < words",
                    "out_w > 1 and 2048 < words_less_one",
                ),
            },
        )
    )


def _words(columns: str, rows: str) -> str:
    return f"(up(channels * ({columns}), 16) // 16 + 1) * ({rows})"


_PHASE = "kernel_h // stride_h"
_PHASE_ROW = "width + 2 * (max(kernel_w - pad_w - 1, 0) // stride_w)"
V1 = Driver(
    "zynq-v1",
    _MOBILE,
    {
        "zynq.conv": _PLAIN_CONV
        + _v1_filters(
            "depth",
            "filters",
            _words("kernel_w + (out_w - 1) * stride_w", "kernel_h"),
            _words("kernel_w + (out_w - 2) * stride_w", "kernel_h"),
        )
        + Limits(tiles={"group_filters": (8, 32)}),
        "zynq.fc": _PLAIN_FC + _v1_filters("depth", "filters", *[_words("width", "height")] * 2),
        "zynq.deconv": Limits(
            rules=(
                Rule("equal-strides", "stride_h == stride_w"),
                Rule("square-kernel", "kernel_h == kernel_w"),
                Rule("stride-divides-kernel", "kernel_h % stride_h == 0"),
            ),
            # A square kernel this long is affordable only if the pads crop most of its output. A
            # large case never gets there, since it grows one axis and leaves the pads small.
            bins={"long kernel": ("kernel_h > 256 and stride_h > 1 and out_h * out_w <= 16",)},
        )
        + _v1_filters(
            f"channels * ({_PHASE}) * ({_PHASE})",
            "filters * stride_w",
            _words(_PHASE_ROW, _PHASE),
            _words(f"{_PHASE_ROW} - 1", _PHASE),
        ),
        "zynq.pool": POOL + _V1_EVENTS,
        "zynq.ew_add": ROWS
        + _V1_EVENTS
        + _COEFFICIENTS
        + Limits(bins={"16-bit sizes": (*_edge("height", 65535), *_edge("width", 65535))}),
        "zynq.bypass": ROWS + _V1_EVENTS,
        "zynq.concat": ROWS,
        "zynq.split": ROWS,
    },
)

_V2_PIXELS = Limits(tiles={"channels": (16, 32, 64, 128)})
_V2_FILTERS = _V2_PIXELS + _CACHE + Limits(tiles={"filters": (8, 16, 32, 64, 128)})
V2 = Driver(
    "zynq-v2",
    _MOBILE,
    {
        "zynq.conv": _PLAIN_CONV + _V2_FILTERS,
        "zynq.fc": _PLAIN_FC + _V2_FILTERS,
        "zynq.pool": POOL + _V2_PIXELS + _CACHE,
        "zynq.ew_add": _V2_PIXELS + _CACHE + _COEFFICIENTS,
        "zynq.bypass": _V2_PIXELS
        + _CACHE
        + Limits(
            rules=(
                Rule("from-float32", "dtype == 'float32'"),
                Rule("to-float16", "out_dtype == 'float16'"),
            )
        ),
        "zynq.concat": _V2_PIXELS,
    },
)

DRIVERS = {driver.name: driver for driver in (KD, V1, V2)}
