"""Operators that only move elements, and so are exact to the bit."""

from collections.abc import Callable
from functools import partial
from itertools import permutations

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import unenforced
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import ranked
from kfuzz.operators.nn.ranked import MAX_RANK, SHAPE
from kfuzz.operators.registry import KERNELS
from kfuzz.operators.terms import AxisOf, ListOf, PermutationOf
from kfuzz.operators.window import GAP, SIZE
from kfuzz.strategies import plain_data, shapes

AXES = range(MAX_RANK)
_X = {"x": ("dtype", ("*shape",))}
_RECIPES = ("uniform", "position", "specials", "extremes")
_SHAPE_GROUPS: ranked.Groups = {
    **ranked.shape_groups(),
    "row": ranked.row_bins("shape_last"),
    "tails": ranked.tail_bins("shape_last"),
}
_add_layout = partial(ranked.add_ranked_kernel, dtypes=ranked.PLAIN_DTYPES, recipes=_RECIPES)


def _exactly(move: Callable[..., Array], case: CaseWithFacts, settings: Settings) -> Expectation:
    params = KERNELS[case.kernel].signature.arguments(case)
    y = np.array(move(**case.inputs, **params), order="C")
    return Expectation({"y": Expected(y, clamp=NO_CLAMP)})


def _transpose(x: Array, perm: list[int]) -> Array:
    return x.transpose(perm)


def _pad(x: Array, pads_before: list[int], pads_after: list[int], value: float) -> Array:
    dtype = dtype_of(x)
    if not dtype.lowest <= value <= dtype.highest or (dtype.is_integer and not value.is_integer()):
        raise Refusal(f"{x.dtype} does not hold the value {value}")
    ends = zip(pads_before, x.shape, pads_after, strict=True)
    y = np.full([sum(each) for each in ends], value).astype(x.dtype)
    y[tuple(slice(start, start + n) for start, n in zip(pads_before, x.shape, strict=True))] = x
    return y


def _concat(a: Array, b: Array, axis: int, c: Array | None = None) -> Array:
    return np.concatenate([a, b] if c is None else [a, b, c], axis)


def _slice(x: Array, starts: list[int], sizes: list[int], steps: list[int]) -> Array:
    each = zip(starts, sizes, steps, strict=True)
    return x[tuple(slice(start, start + size * step, step) for start, size, step in each)]


def _gather(x: Array, indices: Array, axis: int) -> Array:
    if indices.min() < 0 or indices.max() >= x.shape[axis]:
        raise Refusal("an index lies outside its axis")
    return x.take(indices, axis)


_add_layout(
    "nn.transpose",
    summary="permute the axes",
    inputs=_X,
    knobs={"shape": SHAPE, "perm": PermutationOf("shape")},
    facts={"moves_last": "perm[-1] != shape_len - 1"},
    oracle=partial(_exactly, _transpose),
    strategy=shapes.TRANSPOSE,
    fill=plain_data.fill_x,
    groups={
        **_SHAPE_GROUPS,
        "permutation": [
            f"perm == {list(each)}"
            for rank in range(1, MAX_RANK + 1)
            for each in permutations(range(rank))
        ],
        "last axis": ["moves_last", "not moves_last"],
        "several tiles": [
            f"perm == [1, 0] and shape0 > {n} and shape1 > {n}" for n in (4, 8, 16, 32)
        ],
    },
    crosses=[("tails", "last axis", "dtype")],
)

_PADS = ListOf(GAP, length="shape")
_add_layout(
    "nn.pad",
    summary="pad each axis with a constant",
    inputs=_X,
    knobs={
        "shape": SHAPE,
        "pads_before": _PADS,
        "pads_after": _PADS,
        "value": (0.0, 1.0, -1.0, 7.0, 100.0, -128.0),  # which every dtype holds
    },
    facts={
        "outputs": " * ".join(f"(pads_before{i} + shape{i} + pads_after{i})" for i in AXES),
        "total_before": "sum(pads_before)",
        "total_after": "sum(pads_after)",
        "last_before": "pads_before[-1]",
        "last_after": "pads_after[-1]",
        "work": "outputs",
        "footprint": "outputs",
    },
    oracle=partial(_exactly, _pad),
    strategy=shapes.PAD,
    fill=plain_data.fill_x,
    groups={
        **_SHAPE_GROUPS,
        "pads": [
            "sum(pads_before) + sum(pads_after) == 0",
            *(f"pads_before{i} > 0 and pads_after{i} == 0" for i in AXES),
            *(f"pads_before{i} == 0 and pads_after{i} > 0" for i in AXES),
            *(f"0 < pads_before{i} != pads_after{i} > 0" for i in AXES),
            "pads_before[-1] > shape_last",
        ],
        "value": ["value == 0", "value > 0", "value < 0"],
    },
    crosses=[("value", "dtype"), ("tails", "dtype")],
    relations=[
        "sum(pads_before) > 0",
        "sum(pads_after) > 0",
        "sum(pads_before) + sum(pads_after) > 0",
        "pads_before[-1] > 0",
        "pads_after[-1] > 0",
    ],
)

_LIKE_A = ListOf(SIZE, length="a_shape")
_add_layout(
    "nn.concat",
    summary="join two or three tensors along an axis",
    inputs={name: ("dtype", (f"*{name}_shape",)) for name in "abc"},
    optional=["c"],
    knobs={"a_shape": SHAPE, "b_shape": _LIKE_A, "c_shape": _LIKE_A, "axis": AxisOf("a_shape")},
    facts={
        "joins_last": "axis == a_shape_len - 1",
        "a_length": "a_shape[axis]",
        "b_length": "b_shape[axis]",
        "outputs": "prod(a_shape) + prod(b_shape) + prod(c_shape) * has_c",
    },
    rules=unenforced(
        {
            "b-fits": " and ".join(f"(axis == {i} or b_shape{i} == a_shape{i})" for i in AXES),
            "c-fits": " and ".join(
                f"(axis == {i} or c_shape{i} == a_shape{i} or not has_c)" for i in AXES
            ),
        }
    ),
    oracle=partial(_exactly, _concat),
    strategy=shapes.CONCAT,
    fill=plain_data.fill_parts,
    groups={
        **ranked.shape_groups("a_shape"),
        "axis": [
            f"a_shape_len == {r + 1} and axis == {axis}" for r in AXES for axis in range(r + 1)
        ],
        "tails": ranked.tail_bins("a_shape_last"),
        "parts": ["has_c", "not has_c"],
        "lengths": [f"a_shape[axis] {test} b_shape[axis]" for test in ("<", "==", ">")],
    },
    crosses=[("axis", "parts"), ("tails", "dtype"), ("lengths", "parts")],
    relations=["a_shape[axis] != b_shape[axis]"],
)

_add_layout(
    "nn.slice",
    summary="take evenly spaced elements along each axis",
    inputs=_X,
    knobs={
        "shape": SHAPE,
        "starts": ListOf(range(SIZE[-1]), length="shape"),
        "sizes": ListOf(SIZE, length="shape"),
        "steps": ListOf(range(1, 256), length="shape"),
    },
    facts={
        "outputs": "prod(sizes)",
        "is_strided": "prod(steps) > 1",
        "last_start": "starts[-1]",
        "last_size": "sizes[-1]",
        "last_step": "steps[-1]",
        "total_start": "sum(starts)",
    },
    rules=unenforced(
        {"inside": " and ".join(f"starts{i} + (sizes{i} - 1) * steps{i} < shape{i}" for i in AXES)}
    ),
    oracle=partial(_exactly, _slice),
    strategy=shapes.SLICE,
    fill=plain_data.fill_x,
    groups={
        **_SHAPE_GROUPS,
        "starts": [f"starts{i} > 0" for i in AXES],
        "steps": ["not is_strided", *(f"steps{i} > 1 and sizes{i} > 1" for i in AXES)],
        "sizes": [
            "outputs == 1",
            "outputs == prod(shape) > 1",
            *(f"1 < sizes{i} < shape{i}" for i in AXES),
        ],
    },
    crosses=[("tails", "dtype"), ("steps", "dtype")],
    relations=["sum(starts) > 0", "starts[-1] > 0", "steps[-1] > 1"],
)

_add_layout(
    "nn.gather",
    summary="take the slices at some indices of an axis",
    inputs=_X | {"indices": ("int32", ("*index_shape",))},
    knobs={"shape": SHAPE, "axis": AxisOf("shape"), "index_shape": ListOf(SIZE, length=range(3))},
    facts={
        **ranked.AXIS_FACTS,
        "outputs": "prod(shape) // terms * prod(index_shape)",
        "work": "outputs + prod(shape)",
        "footprint": "work",
    },
    oracle=partial(_exactly, _gather),
    strategy=shapes.GATHER,
    fill=plain_data.fill_gather,
    groups=ranked.AXIS_GROUPS | {"indices": [f"index_shape_len == {rank}" for rank in range(3)]},
    crosses=[("inner", "dtype"), ("indices", "rank")],
)
