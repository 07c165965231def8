"""Draws the knobs of operators whose ranks vary: their shapes, broadcasts and axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from hypothesis import strategies as st

from kfuzz.space.knobs import Role
from kfuzz.space.space import nearest
from kfuzz.strategies.formats import draw_formats
from kfuzz.strategies.proposal import Proposal, Proposals

SMALL = (1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 7)
RANKS = (1, 2, 2, 3, 3, 4, 4, 5)
MAX_ELEMENTS = 20_000  # in a typical case
LONGEST_ROW = 8192
EVERY_VALUE = 2**16


def _proposals(propose: Callable[[Proposal], None]) -> Proposals:
    """Return a strategy that draws the formats, modes and flags, and then calls `propose`."""

    def whole(proposal: Proposal) -> None:
        drawn = draw_formats(proposal)
        for name, knob in proposal.space.knobs.items():
            is_mode = knob.role is Role.RECIPE or isinstance(knob.default, bool | str | float)
            if is_mode and name not in drawn and knob.has_effect(proposal.point):
                proposal.set_any(name)
        propose(proposal)

    return Proposals(whole)


def _rank(proposal: Proposal, length: str) -> int:
    return int(nearest(proposal.space.allowed[length], proposal.pick(RANKS)))


def _lengths(proposal: Proposal, rank: int, row: int = -1) -> list[int]:
    """Draw a mostly small shape. One axis, usually `row`, may be long or lie at a tile edge."""
    shape = [proposal.pick(SMALL) for _ in range(rank)]
    kind = proposal.pick(("small", "small", "small", "edge", "edge", "edge", "two edges", "long"))
    axis = row % rank if proposal.chance(65) else proposal.below(rank)
    if kind == "long":
        power = 2 ** proposal.between(7, LONGEST_ROW.bit_length() - 1)
        shape[axis] = power + proposal.pick((0, 1, 1, -1, 3, 17))
    elif kind != "small":
        shape[axis] = proposal.around_tile("shape_last" if axis == rank - 1 else f"shape{axis}")
    if kind == "two edges":
        shape[proposal.below(rank)] = proposal.around_tile("")
    while math.prod(shape) > MAX_ELEMENTS:
        others = [other for other in range(rank) if other != axis and shape[other] > 1]
        shape[max(others, key=shape.__getitem__, default=axis)] //= 2
    return shape


def _set(proposal: Proposal, name: str, values: Sequence[int]) -> list[int]:
    """Set a list of knobs to the nearest allowed values, and return those values."""
    knob_list = proposal.space.signature.lists[name]
    for knob, value in knob_list.holding(values).items():
        proposal.set(knob, value)
    return knob_list.values_at(proposal.point)


def _draw_shape(proposal: Proposal, name: str = "shape") -> list[int]:
    """Draw a shape, and the kernel's `axis` if it has one. That axis is the most often long."""
    rank, row = _rank(proposal, f"{name}_len"), -1
    if proposal.has("axis"):
        row = proposal.set("axis", proposal.pick((rank - 1, *range(rank))))
    return _set(proposal, name, _lengths(proposal, rank, row))


def _set_scale(proposal: Proposal, knob: str, wanted: float) -> None:
    """Set a scale near `wanted`, which the caller chooses so that few outputs saturate."""
    scales = sorted(proposal.space.allowed[knob])
    proposal.set(knob, nearest(scales, wanted * proposal.pick((1, 1, 0.6, 0.8, 1.5))))


def _is_quantized(proposal: Proposal, knob: str) -> bool:
    return proposal.has(knob) and proposal.space.knobs[knob].has_effect(proposal.point)


def _half_range(proposal: Proposal) -> int:
    """Return half the integer range: 128 for int8, 32768 for int16."""
    return 2**15 if proposal["dtype"] == "int16" else 2**7


def _binary(proposal: Proposal, is_product: bool = False) -> None:
    result = _lengths(proposal, proposal.pick(RANKS))
    shapes = [list(result), list(result)]
    kind = proposal.pick(("same", "same", "scalar", "one side", "one side", "one side", "both"))
    side = proposal.below(2)
    if kind == "scalar":
        shapes[side] = [1] * proposal.pick((0, 0, 1, len(result)))
    elif kind != "same":
        for axis in range(len(result)):
            if proposal.chance(50):
                shapes[side if kind == "one side" else proposal.below(2)][axis] = 1
        if proposal.chance(50):
            shapes[side] = shapes[side][proposal.below(len(result)) :]
    _set(proposal, "a_shape", shapes[0])
    _set(proposal, "b_shape", shapes[1])
    if _is_quantized(proposal, "output_scale"):
        a, b = (proposal.pick((2, 4, 8, 8, 30)) / _half_range(proposal) for _ in range(2))
        _set_scale(proposal, "a_scale", a)
        _set_scale(proposal, "b_scale", b)
        _set_scale(proposal, "output_scale", a * b * _half_range(proposal) if is_product else a + b)


def _activation(proposal: Proposal) -> None:
    _draw_shape(proposal)
    if proposal["data"] == "every" and proposal["dtype"] != "float32":
        count = 256 if proposal["dtype"] == "int8" else EVERY_VALUE
        if count == 256 or proposal.chance(25):
            _set(proposal, "shape", [count])
    if _is_quantized(proposal, "output_scale"):
        function = proposal["function"]
        reach = proposal.pick((2, 4) if function == "exp" else (2, 4, 8, 8, 16))
        _set_scale(proposal, "input_scale", reach / _half_range(proposal))
        tops = {"sigmoid": 1, "tanh": 1, "exp": math.exp(reach), "rsqrt": 4, "relu6": min(reach, 6)}
        _set_scale(proposal, "output_scale", tops.get(function, reach) / _half_range(proposal))
        if function in ("sigmoid", "tanh") and proposal.chance(60):
            _set_usual_output(proposal, is_signed=function == "tanh")


def _set_usual_output(proposal: Proposal, is_signed: bool) -> None:
    """Set the output quantisation that model converters use for the range [0, 1] or [-1, 1]."""
    is_whole_byte = proposal["dtype"] == "int8" and not is_signed
    proposal.set("output_scale", 1 / _half_range(proposal) / (2 if is_whole_byte else 1))
    proposal.set("output_zero_point", -128 if is_whole_byte else 0)


def _reduction(proposal: Proposal, is_sum: bool = False) -> None:
    rank = _rank(proposal, "shape_len")
    axes = sorted(
        proposal.draw(st.permutations(range(rank)))[: proposal.pick((1, *range(1, rank + 1)))]
    )
    shape = _set(proposal, "shape", _lengths(proposal, rank, proposal.pick(axes)))
    _set(proposal, "axes", axes)
    if _is_quantized(proposal, "output_scale"):
        _set_scale(proposal, "input_scale", proposal.pick((1, 8)) / _half_range(proposal))
        terms = math.prod(shape[axis] for axis in axes if axis < len(shape))
        grows = terms if is_sum else 1
        _set_scale(
            proposal, "output_scale", proposal["input_scale"] * proposal.pick((grows, grows**0.5))
        )
        if grows == 1 and proposal.chance(40):  # equal scales have their own code path
            proposal.set("output_scale", proposal["input_scale"])
            proposal.set("output_zero_point", proposal["input_zero_point"])


def _rows(proposal: Proposal) -> None:
    _draw_shape(proposal)
    if _is_quantized(proposal, "input_scale"):
        _set_scale(proposal, "input_scale", proposal.pick((1, 4, 8, 16)) / _half_range(proposal))


def _transpose(proposal: Proposal) -> None:
    _set(proposal, "perm", proposal.draw(st.permutations(range(len(_draw_shape(proposal))))))


def _pad(proposal: Proposal) -> None:
    rank = len(_draw_shape(proposal))
    sizes = proposal.pick(((0, 0, 0, 0, 1, 2), (0, 0, 1, 1, 2, 3), (0, 0, 0, 0, 0, 1, 9, 17)))
    for name in ("pads_before", "pads_after"):
        _set(proposal, name, [proposal.pick(sizes) for _ in range(rank)])


def _concat(proposal: Proposal) -> None:
    shape = _draw_shape(proposal, "a_shape")
    for name in ("b_shape", "c_shape")[: 1 + proposal["has_c"]]:
        length = proposal.around_tile("") if proposal.chance(15) else proposal.pick(SMALL)
        _set(proposal, name, [length if i == proposal["axis"] else n for i, n in enumerate(shape)])


def _slice(proposal: Proposal) -> None:
    starts, sizes, steps = [], [], []
    for length in _draw_shape(proposal):
        is_whole = proposal.chance(35)
        starts.append(0 if is_whole or proposal.chance(30) else proposal.below(length))
        steps.append(1 if is_whole else proposal.pick((1, 1, 1, 2, 2, 3, 5)))
        max_size = (length - 1 - starts[-1]) // steps[-1] + 1
        sizes.append(max_size if is_whole or proposal.chance(50) else proposal.between(1, max_size))
    for name, values in (("starts", starts), ("sizes", sizes), ("steps", steps)):
        _set(proposal, name, values)


def _gather(proposal: Proposal) -> None:
    _draw_shape(proposal)
    rank = proposal.pick((0, 1, 1, 1, 2))
    is_long = rank == 1 and proposal.chance(15)
    _set(
        proposal,
        "index_shape",
        [proposal.around_tile("") if is_long else proposal.pick(SMALL) for _ in range(rank)],
    )


def _resize(proposal: Proposal) -> None:
    proposal.set("batch", proposal.pick((1, 1, 1, 2, 3)))
    proposal.set(
        "channels",
        proposal.around_tile("channels") if proposal.chance(15) else proposal.pick(SMALL),
    )
    factor = proposal.pick_or_none((2, 2, 3, 4, 0.5), 50)
    for size, out in (("height", "out_h"), ("width", "out_w")):
        length = proposal.set(size, proposal.pick((*SMALL, 6, 8, 10, 13, 16, 33)))
        proposal.set(
            out, math.ceil(length * factor) if factor else proposal.between(1, 2 * length + 3)
        )


def _conversion(proposal: Proposal) -> None:
    _draw_shape(proposal)
    if proposal.has("zero_point"):
        is_unsigned = "uint8" in (proposal["dtype"], proposal.point.get("to_dtype"))
        centred = proposal.pick((0, 0, -128, 127, proposal.between(-128, 127)))
        proposal.set("zero_point", centred + 128 * is_unsigned)


BINARY = _proposals(_binary)
PRODUCT = _proposals(partial(_binary, is_product=True))  # its output scale suits a product
ACTIVATION = _proposals(_activation)
REDUCTION = _proposals(_reduction)
SUM = _proposals(partial(_reduction, is_sum=True))  # its output scale grows with the terms
ROWS = _proposals(_rows)
TRANSPOSE = _proposals(_transpose)
PAD = _proposals(_pad)
CONCAT = _proposals(_concat)
SLICE = _proposals(_slice)
GATHER = _proposals(_gather)
RESIZE = _proposals(_resize)
CONVERSION = _proposals(_conversion)
