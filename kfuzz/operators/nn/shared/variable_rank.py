"""Knobs and bins for operators that take tensors of any rank, from 1 to `MAX_RANK`."""

from collections.abc import Mapping, Sequence

import numpy as np

from kfuzz import Bins, ListOf, Values
from kfuzz.operators.nn.shared.dtypes import FLOAT, FLOATS, dtype_bins
from kfuzz.toolkit import SIZE, Groups, KnobTerm, describe_events

MAX_RANK = 5
SHAPE = ListOf(SIZE, length=range(1, MAX_RANK + 1))
ONE_INPUT = {"x": ("dtype", ("*shape",))}
SHAPE_FACTS = {"elements": "prod(shape)"}
QUANTIZED_TYPES = ("int8", "int16")
INTEGER_TYPES = (*QUANTIZED_TYPES, "int32")  # of operators that only choose or move elements
QUANTIZED_DTYPES = (*FLOATS, *QUANTIZED_TYPES)
PLAIN_DTYPES = (*FLOATS, *INTEGER_TYPES)
QUANTIZED = "dtype in ('int8', 'int16')"
_TILES = (4, 8, 16, 32, 64)
# The scales that are drawn: 1, and three in each power of two. All are float32 numbers.
SCALES = (
    1.0,
    *(
        float(np.float32(m * 2.0**e))
        for e in range(-17, 8)
        for m in (1, 1.23, 1.61)
        if (m, e) != (1, 0)
    ),
)
ZERO_POINT = Values(range(-128, 128), when="dtype == 'int8'")

SPECIAL_EVENTS = dict.fromkeys(
    ("nan_input", "inf_input", "subnormal_input", "negative_zero_input"),
    f"{FLOAT} and data == 'specials'",
)


def quantized_knobs(*tensors: str) -> dict[str, KnobTerm]:
    """Return a scale and a zero point for each tensor: `real = (code - zero_point) * scale`."""
    knobs: dict[str, KnobTerm] = {}
    for name in tensors:
        knobs |= {f"{name}_scale": Values(SCALES, when=QUANTIZED), f"{name}_zero_point": ZERO_POINT}
    return knobs


def row_bins(length: str) -> list[str]:
    """Return bins for the length of the axis along which a kernel's inner loop runs."""
    edges = (f"{length} == {tile + offset}" for tile in _TILES for offset in (-1, 0, 1))
    long = (f"{length} > {least} and {length} % 2 == 1" for least in (128, 1024, 4096))
    return [f"{length} == 1", *edges, *long, f"{length} > 128 and {length} % 64 == 0"]


def tail_bins(length: str) -> list[str]:
    """Return a coarse version of `row_bins`, to cross with other groups."""
    return [f"1 < {length} < 4", f"{length} > 16 and {length} % 8 != 0", f"{length} % 16 == 0"]


def shape_groups(shape: str = "shape") -> Groups:
    ranks = range(1, MAX_RANK + 1)
    return {
        "rank": [f"{shape}_len == {rank}" for rank in ranks],
        "axes of length 1": [
            f"{shape}_len > {max(axis, 1)} and {shape}{axis} == 1 and prod({shape}) > 1"
            for axis in range(MAX_RANK)
        ],
    }


def variable_rank_bins(
    dtypes: Sequence[str],
    groups: Groups,
    crosses: Sequence[Sequence[str]] = (),
    events: Mapping[str, str] | None = None,
    relations: Sequence[str] = (),
) -> Bins:
    """Return these bins, with a group for the dtypes and a description of each event."""
    return Bins(
        groups={**groups, "dtype": dtype_bins(dtypes)},
        crosses=crosses,
        events=events or {},
        descriptions=describe_events(events or {}),
        relations=[*relations, *([FLOAT] if FLOATS[0] in dtypes else [])],
    )


# For a kernel that works along one axis.
AXIS_FACTS = {**SHAPE_FACTS, "terms": "shape[axis]", "reduces_last": "axis == shape_len - 1"}
AXIS_GROUPS: Groups = {
    **shape_groups(),
    "axis": [
        f"shape_len == {rank} and axis == {axis}"
        for rank in range(1, MAX_RANK + 1)
        for axis in range(rank)
    ],
    "terms": row_bins("terms"),
    "tails": tail_bins("terms"),
    "inner": ["reduces_last", *(f"not reduces_last and {e}" for e in tail_bins("shape_last"))],
}
