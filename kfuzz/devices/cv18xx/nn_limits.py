"""Each chip's limits and arithmetic for the standard operators, which `limits = "cv181x"` selects.

They admit the cases that one compute command runs, with every operand in local memory at once.
docs/reference/cv18xx-limits.md says which command that is for each operator.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from kfuzz.core.limits import FITS_IN_MEMORY, Limits, Rule, unenforced
from kfuzz.devices.cv18xx.chips import ALIGNMENT, LANE_BYTES, MAX_COUNT, MAX_EXTENT, MAX_PAD, Chip

MAX_ROW_BYTES = 2**16 - 1  # of a matrix that is copied to or from local memory
TABLE_BYTES = 256  # an 8-bit lookup table, of which every lane has a copy
_THREE_FORMATS = "dtype in ('int8', 'uint8', 'bfloat16')"
_TWO_FORMATS = "dtype in ('int8', 'bfloat16')"
_NO_HIGH_CLAMP = "act_max in (127, 255) and (dtype != 'uint8' or act_max == 255)"
_RELU_OR_NONE = f"act_min in (-128, 0) and {_NO_HIGH_CLAMP} and activation != 'relu6'"
_NO_CLAMP = "act_min == -128 and act_max == 127 and activation == 'none'"


class _Axis(NamedTuple):
    letter: str
    size: str
    before: str
    after: str


_ROWS = _Axis("h", "height", "pad_top", "pad_bottom")
_COLUMNS = _Axis("w", "width", "pad_left", "pad_right")


def nn_settings(own: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that describe the chips, for a target whose `own` settings override them.

    The per-tensor commands shift right, and add a 16-bit bias. A target that chooses other `scales`
    uses the commands with a multiplier, which add a 32-bit bias and still cannot shift left.
    """
    per_tensor = {"scales": "shift", "bias_bits": 16, "extremes": True}
    return {
        **(per_tensor if _only_shifts(own) else {"max_shift": 0}),
        "average_rounding": "single",
        "accumulator": "truncating",
        "infinities": "cv18xx",
        "rounded_reciprocal": True,
        "steps": 0,
    }


def nn_limits(chip: Chip, kernel: str, own: Mapping[str, Any]) -> Limits:
    """Return the limits of one of `NN_KERNELS`, for a target with these settings of its own."""
    facts = {"lanes": str(chip.lanes), "element": "2 if dtype == 'bfloat16' else 1"}
    memory = Limits(
        rules=(Rule(FITS_IN_MEMORY, f"lane_bytes <= {LANE_BYTES}"),),
        bins={"local memory": (f"lane_bytes > {LANE_BYTES * 7 // 8}",)},
    )
    return Limits(facts=facts) + _LIMITS[kernel](chip, _only_shifts(own)) + memory


def _only_shifts(own: Mapping[str, Any]) -> bool:
    return bool(own.get("scales", "shift") == "shift")


def _at_most(largest: Mapping[str, int]) -> tuple[Rule, ...]:
    """Return the rules that keep these facts within their register fields."""
    return tuple(Rule(f"{name}-limit", f"{name} <= {limit}") for name, limit in largest.items())


def _aligned(elements: str) -> str:
    return f"up({elements} * element, {ALIGNMENT})"


def _per_lane(channels: str) -> str:
    return f"(({channels} - 1) // lanes + 1)"


def _product_formats(zero_points: Sequence[str], is_per_tensor: bool) -> Limits:
    """Return the formats of the commands that sum products. A uint8 output implies the ReLU."""
    rules = {
        "formats": f"{_THREE_FORMATS} and out_dtype == 'same'",
        "weight-formats": "dtype != 'uint8' and weight_format == 'usual'"
        " or dtype == 'uint8' and weight_format == 'int8'",
        "no-zero-points": " and ".join(f"{name}_zero_point == 0" for name in zero_points),
        "relu-or-none": _RELU_OR_NONE,
    }
    if is_per_tensor:
        rules["one-scale"] = "dtype == 'bfloat16' or per_tensor"
    extras = ("int8", "uint8", "int8_weights", "activation", *["per_tensor"] * is_per_tensor)
    return Limits(unenforced(rules), extras=extras)


def _window(chip: Chip, axes: Sequence[_Axis], *operand_bytes: str) -> Limits:
    """Return the limits on the tensors of a sliding window, beside `operand_bytes` of weights."""
    largest = dict.fromkeys(("batch", "channels"), MAX_COUNT)
    for axis in axes:
        extents = (axis.size, f"kernel_{axis.letter}", f"out_{axis.letter}")
        largest |= dict.fromkeys(extents, MAX_EXTENT)
    x = f"{_per_lane('channels')} * {_aligned(' * '.join(axis.size for axis in axes))}"
    y = f"lane_filters * {_aligned(' * '.join(f'out_{axis.letter}' for axis in axes))}"
    facts = {
        "lane_filters": _per_lane("filters"),
        "lane_bytes": " + ".join([f"batch * ({x} + {y})", *operand_bytes]),
    }
    tiles = {"channels": (chip.lanes,), "out_w": (ALIGNMENT,)}
    return Limits(_at_most(largest), facts, tiles=tiles)


def _strides_and_pads(chip: Chip, axes: Sequence[_Axis]) -> Limits:
    largest = {f"stride_{axis.letter}": chip.max_stride for axis in axes}
    largest |= {pad: MAX_PAD for axis in axes for pad in (axis.before, axis.after)}
    return Limits(_at_most(largest))


def _convolution(chip: Chip, only_shifts: bool, axes: Sequence[_Axis], padded: str) -> Limits:
    """Return what the forward and the transposed convolution share.

    `padded` is the input's length along the axis `{a}`, after insertion and padding.
    """
    # A dense weight is packed, while each channel of a depthwise one is aligned.
    dense = _aligned("lane_filters * channels * taps")
    weight = f"({dense} if groups == 1 else lane_filters * {_aligned('taps')})"
    bias = f"has_bias * {_aligned('2 * lane_filters')}"
    if not only_shifts:  # each filter has a 32-bit bias, a 32-bit multiplier and an 8-bit shift
        scales = _aligned("lane_filters * (5 + 4 * has_bias)")
        bias = f"({bias} if dtype == 'bfloat16' else {scales})"
    largest = {f"dilation_{axis.letter}": chip.max_dilation for axis in axes}
    grouping = {"dense-or-depthwise": "groups == 1 or group_channels == 1 and group_filters == 1"}
    # The simulator asserts these of a dense convolution, though the vendor's library does not.
    lengths = {name: name for name in ("channels", "filters")}
    lengths |= {f"padded-{axis.size}": padded.format(a=axis.letter) for axis in axes}
    of_dense = (
        Rule(f"dense-{name}-limit", f"groups > 1 or {length} <= {MAX_EXTENT}")
        for name, length in lengths.items()
    )
    return (
        _product_formats(("input", "weight", "output"), only_shifts)
        + Limits((*unenforced(grouping), *_at_most(largest), *of_dense))
        + _window(chip, axes, weight, bias)
        + Limits(tiles={"filters": (chip.lanes,)})
    )


def _forward(chip: Chip, only_shifts: bool, axes: Sequence[_Axis]) -> Limits:
    return _convolution(chip, only_shifts, axes, "extent_{a}") + _strides_and_pads(chip, axes)


def _transposed(chip: Chip, only_shifts: bool) -> Limits:
    """Return the limits of a transposed convolution, which the chip runs by insertion.

    The command has `ins = stride - 1` and `ins_last = output_pad`. Each of its pads is what the
    case's own pad leaves of `span - 1`.
    """
    largest: dict[str, int] = {}
    rules = []
    for letter, _, *pads in (_ROWS, _COLUMNS):
        largest |= {f"stride_{letter}": chip.max_ins + 1, f"output_pad_{letter}": chip.max_ins}
        for pad in pads:
            rules.append(Rule(f"{pad}-within-window", f"{pad} < span_{letter}"))
            rules.append(Rule(f"{pad}-limit", f"span_{letter} - 1 - {pad} <= {MAX_PAD}"))
    # The vendor's library refuses to insert rows into a dense convolution's single row.
    rules += unenforced({"rows-to-insert-between": "height > 1 or stride_h == 1 or groups > 1"})
    shared = _convolution(chip, only_shifts, (_ROWS, _COLUMNS), "out_{a} + span_{a} - 1")
    return shared + Limits((*_at_most(largest), *rules))


def _pool(chip: Chip, axes: Sequence[_Axis], own: Mapping[str, str], *extras: str) -> Limits:
    rules = {
        "formats": _THREE_FORMATS,
        "no-dilation": " and ".join(f"dilation_{axis.letter} == 1" for axis in axes),
        "no-ceil-mode": "not ceil_mode",
        **own,
    }
    shape = _strides_and_pads(chip, axes) + _window(chip, axes)
    return Limits(unenforced(rules), extras=extras) + shape


def _max_pool(chip: Chip, only_shifts: bool, axes: Sequence[_Axis]) -> Limits:
    return _pool(chip, axes, {"no-clamp": f"not has_clamp and {_NO_CLAMP}"})


def _average_pool(chip: Chip, only_shifts: bool, axes: Sequence[_Axis]) -> Limits:
    """Return the limits of an average. The chip counts padding, and in 8 bits can only shift."""
    rules = {
        "no-clamp": f"act_min == (0 if dtype == 'uint8' else -128) and {_NO_HIGH_CLAMP}"
        " and activation == 'none'",
        # One term for each pad, since the solver repairs a condition by moving a single knob.
        "padding-is-counted": " and ".join(
            f"(count_include_pad or {pad} == 0)" for a in axes for pad in (a.before, a.after)
        ),
        "divisor-is-a-power-of-two": " and ".join(
            f"(dtype == 'bfloat16' or 2048 % kernel_{axis.letter} == 0)" for axis in axes
        ),
    }
    return _pool(chip, axes, rules, "uint8")


def _matrices(chip: Chip, m: str, k: str, n: str, bias_rows: str) -> Limits:
    """Return the limits of an [m, k] by [k, n] product. Each row is spread over all the lanes."""

    def row_bytes(columns: str) -> str:
        return f"(up({columns} * element, {ALIGNMENT * chip.lanes}) // lanes)"

    used = f"{m} * {row_bytes(k)} + ({k} + {m} + {bias_rows}) * {row_bytes(n)}"
    rows = (
        Rule("row-copy-limit", f"{n} * element <= {MAX_ROW_BYTES}"),
        # A lane's share of a row is a tensor's width.
        Rule("row-width-limit", f"{row_bytes(n)} <= {MAX_EXTENT} * element"),
    )
    return Limits(
        (*_at_most({m: MAX_COUNT, k: MAX_COUNT}), *rows),
        {"lane_bytes": used},
        tiles=dict.fromkeys((k, n), (ALIGNMENT, ALIGNMENT * chip.lanes)),
    )


def _matmul(chip: Chip, only_shifts: bool) -> Limits:
    rules = {
        "one-matrix": "a_batch_len == 0 and b_batch_len == 0",
        "no-transposes": "not transpose_a and not transpose_b",
    }
    formats = _product_formats(("a", "b", "output"), is_per_tensor=True)
    return formats + Limits(unenforced(rules)) + _matrices(chip, "m", "k", "n", "0")


def _fully_connected(chip: Chip, only_shifts: bool) -> Limits:
    # The bias has a row for each of its elements' parts, which have the size of an input element.
    bias_rows = "has_bias * 2" if only_shifts else "has_bias * (4 // element)"
    formats = _product_formats(("input", "weight", "output"), is_per_tensor=True)
    return formats + _matrices(chip, "batch", "channels", "filters", bias_rows)


def _element_wise(rank: str, nchw: Sequence[str], tensors: str, more_bytes: str = "") -> Limits:
    """Return the limits of so many `tensors` of one shape, whose last four axes are `nchw`."""
    names = ("batch", "channels", "height", "width")
    facts = dict(zip(names, nchw, strict=True))
    one = f"batch * {_per_lane('channels')} * {_aligned('height * width')}"
    largest = dict(zip(names, (MAX_COUNT, MAX_COUNT, MAX_EXTENT, MAX_EXTENT), strict=True))
    rules = {"formats": _TWO_FORMATS, "four-axes": f"{rank} <= 4"}
    return Limits(
        (*unenforced(rules), *_at_most(largest)),
        facts | {"lane_bytes": f"{tensors} * {one}{more_bytes}"},
        extras=("int8",),
    )


def _binary(tensors: str) -> Limits:
    equal = " and ".join(f"a_shape_{part} == b_shape_{part}" for part in ("len", 1, 2, 3, 4))
    same_shape = Limits(unenforced({"no-broadcast": equal}))
    nchw = [f"a_shape_{back}" for back in (4, 3, 2, 1)]  # an axis that it lacks reads as 1
    return same_shape + _element_wise("a_shape_len", nchw, tensors)


def _choice(chip: Chip, only_shifts: bool) -> Limits:
    return _binary("3")


def _arithmetic(chip: Chip, only_shifts: bool, operation: str) -> Limits:
    """Return the limits of a sum, a difference or a product, which in int8 is shifted right."""
    tensors, is_product = ("a", "b", "output"), operation == "mul"
    unit = "a_scale * b_scale" if is_product else "a_scale"  # the scale of the exact result
    rules = {
        "no-zero-points": " and ".join(f"{name}_zero_point == 0" for name in tensors),
        "scales-are-powers-of-two": " and ".join(f"128 % {name}_scale == 0" for name in tensors),
        **({} if is_product else {"same-scales": "a_scale == b_scale"}),
        "right-shift-only": f"{unit} <= output_scale and output_scale <= {unit} * {2**31}",
        **({"no-clamp": _NO_CLAMP} if operation == "sub" else {"relu-or-none": _RELU_OR_NONE}),
    }
    shifts = [f"dtype == 'int8' and output_scale == {unit} * {2**bits}" for bits in (0, 1, 2, 7)]
    extras = () if operation == "sub" else ("activation",)
    # In int8, each operand of a sum is a 16-bit number, with a tensor for each of its bytes.
    return _binary("3" if is_product else "(5 if dtype == 'int8' else 3)") + Limits(
        unenforced(rules), bins={"right shift": tuple(shifts)}, extras=extras
    )


def _activation(chip: Chip, only_shifts: bool) -> Limits:
    """Return the limits of a lookup table in int8, and of a maximum with 0 in bfloat16."""
    functions = unenforced({"table-or-relu": "dtype == 'int8' or function == 'relu'"})
    nchw = [
        "".join(f"shape{rank - back} if shape_len == {rank} else " for rank in range(back, 5)) + "1"
        for back in (4, 3, 2, 1)
    ]
    table = f" + (dtype == 'int8') * {TABLE_BYTES}"
    return Limits(functions) + _element_wise("shape_len", nchw, "2", table)


_AXES = {"1d": (_COLUMNS,), "2d": (_ROWS, _COLUMNS)}
_LIMITS: dict[str, Callable[[Chip, bool], Limits]] = {
    **{f"nn.conv{rank}": partial(_forward, axes=axes) for rank, axes in _AXES.items()},
    "nn.conv_transpose2d": _transposed,
    **{f"nn.avg_pool{rank}": partial(_average_pool, axes=axes) for rank, axes in _AXES.items()},
    **{f"nn.max_pool{rank}": partial(_max_pool, axes=axes) for rank, axes in _AXES.items()},
    "nn.matmul": _matmul,
    "nn.fully_connected": _fully_connected,
    **{f"nn.{name}": partial(_arithmetic, operation=name) for name in ("add", "sub", "mul")},
    **dict.fromkeys(("nn.minimum", "nn.maximum"), _choice),
    "nn.activation": _activation,
}
NN_KERNELS = tuple(_LIMITS)
