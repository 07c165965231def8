"""Coverage bins of matmul, fully connected and attention."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from kfuzz.operators.event_descriptions import descriptions_of
from kfuzz.operators.kernel import Bins, Conditions
from kfuzz.operators.nn.bins import SPECIAL_EVENTS
from kfuzz.operators.nn.facts import FLOAT
from kfuzz.operators.nn.format_bins import FORMAT_CROSSES, format_groups, product_events
from kfuzz.operators.nn.formats import INTEGER, REQUANTIZED, Formats
from kfuzz.operators.terms import Values
from kfuzz.strategies.matrices import TILES

Groups = dict[str, Conditions]


def _past(tile: int, *axes: str) -> str:
    """Each of these axes has a whole tile, and then a partial one."""
    return " and ".join(f"{axis} > {tile} and {axis} % {tile} != 0" for axis in axes)


def tile_groups(axes: Sequence[str], summed: str) -> Groups:
    """The group "tails" is a coarse view of the others, to cross with a kernel's modes."""
    groups: Groups = {}
    for axis in axes:
        edges = (f"{axis} == {tile + offset}" for tile in TILES for offset in (-1, 0, 1))
        groups[axis] = [f"{axis} == 1", *edges, f"{axis} == 256", _past(256, axis)]
    long_edges = (f"{summed} == {edge + offset}" for edge in (512, 1024) for offset in (-1, 0, 1))
    long_sums = [_past(1024, summed), f"{summed} > 2048 and {summed} % 2 == 1"]
    groups["long sums"] = [*long_edges, *long_sums, _past(4096, summed)]
    pairs = [_past(tile, *pair) for pair in combinations(axes, 2) for tile in (16, 64, 128)]
    whole = [" and ".join(f"{a} > {t} and {a} % {t} == 0" for a in axes) for t in (8, 32)]
    groups["several tiles"] = [*pairs, *(_past(tile, *axes) for tile in TILES), *whole]
    groups["tails"] = [
        *(_past(tile, axis) for axis in axes for tile in (16, 128)),
        long_sums[0],
        _past(32, *axes),
    ]
    return groups


def mode_groups(dtypes: Sequence[str], options: Mapping[str, Values]) -> Groups:
    return {
        "dtype": [f"dtype == {each!r}" for each in dtypes],
        # A target that does not read an option holds it at its first value, which so has no bin.
        "code path": [f"{n} == {v!r}" for n, option in options.items() for v in option.values[1:]],
    }


def product_bins(
    axes: Sequence[str],
    formats: Formats,
    zero_points: Sequence[str],
    modes: Groups,
    crosses: Sequence[Sequence[str]],
    relations: Sequence[str] = (),
    has_bias: str = "True",
) -> Bins:
    """`axes` are the names of the rows, the terms of a sum, and the columns."""
    m, k, n = axes
    groups = tile_groups(axes, k) | modes | format_groups(formats, (k, n))
    groups["shape"] = [
        f"{m} == 1 and {n} > 16 and {k} > 16",
        f"{n} == 1 and {m} > 16 and {k} > 16",
        f"{k} == 1 and {m} > 4 and {n} > 4",
        f"{m} == {k} == {n} > 1",
        f"1 < {m} < {k} < {n}",
        f"{m} > {k} > {n} > 1",
    ]
    groups["integer output"] = [
        f"{REQUANTIZED} and not per_tensor",
        "per_tensor",
        "out_dtype == 'int32'",
    ]
    groups["zero points"] = [
        *(f"{name} == {value}" for name in zero_points for value in (-128, 127, 255)),
        " and ".join(f"{name} != 0" for name in zero_points),
        *("output_zero_point < 0", "output_zero_point > 0", "act_min > -128", "act_max < 127"),
    ]
    usual = [
        ("tails", "dtype"),
        ("tails", "code path"),
        ("tails", "integer output"),
        ("shape", "dtype"),
        *FORMAT_CROSSES,
        ("weight format", "blocks"),
    ]
    events = SPECIAL_EVENTS | product_events(k, n, has_bias)
    return Bins(
        groups=groups,
        crosses=[*usual, *crosses],
        events=events,
        descriptions=descriptions_of(events),
        relations=[
            *relations,
            f"{m} != {n}",
            f"{m} != {k}",
            f"{k} != {n}",
            FLOAT,
            INTEGER,
            f"{k} % block_size != 0",
        ],
        growable=axes,
    )
