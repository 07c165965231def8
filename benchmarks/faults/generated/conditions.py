"""The conditions of generated bugs: clauses like those in a kernel's `if` statements."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.space.conditions import parse

DATA_SHARE = 0.2  # the share of conditions with a clause about the data

SIZES = (
    *("channels", "filters", "group_channels", "group_filters", "height", "width"),
    *("out_h", "out_w", "taps", "m", "k", "n"),
)
SMALL = (
    *(f"{name}_{axis}" for name in ("kernel", "stride", "dilation") for axis in "hw"),
    *("batch", "groups", "depth_multiplier", "rshift"),
)
ZERO_BY_DEFAULT = (
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "pad_h", "pad_w"),
    *("ins_h", "ins_w", "ins_last_w", "output_pad_h", "output_pad_w"),
)
FLAGS = (
    *("has_bias", "has_scale", "has_weight", "relu", "ceil_mode", "count_include_pad"),
    *("transpose_a", "transpose_b", "depthwise", "a_is_broadcast", "b_is_broadcast"),
)
MODES = (
    *(f"dtype == '{name}'" for name in ("int8", "uint8", "bfloat16", "float16", "float32")),
    *("mode == 'max'", "mode == 'avg'", "out_dtype == 'uint8'"),
    *("input_zero_point != 0", "output_zero_point != 0", "act_max < 127", "ins_val != 0"),
)
FAST_PATHS = (
    *(f"kernel_h == {n} and kernel_w == {n}" for n in (1, 2, 3, 3, 5)),
    *(f"stride_h == {n} and stride_w == {n}" for n in (1, 2)),
    *("height == 1 and kernel_h == 1", "out_h == 1 and out_w == 1", "m == 1", "n == 1"),
)
RELATIONS = (
    *("out_w < stride_w", "out_h < stride_h", "act_min == output_zero_point"),
    *("kernel_w > width", "kernel_h == height", "kernel_w < stride_w", "kernel_h == stride_h"),
    *("kernel_h != kernel_w", "kernel_h > kernel_w", "stride_h != stride_w", "height > width"),
    *("dilation_h != dilation_w", "pad_top != pad_bottom", "pad_left < pad_right"),
    *("pad_left >= kernel_w", "pad_top > stride_h", "pad_h != pad_w", "pad_w >= stride_w"),
    *("pad_left % stride_w != 0", "width % stride_w != 0", "span_w > width", "out_w == width"),
    *("channels == filters", "filters > channels", "ins_h > ins_w"),
    *("m == n", "k > n", "m > k", "a_batch_len != b_batch_len"),
)


@dataclass(frozen=True)
class Clause:
    text: str
    # A clause about the data is a test of one input. Its text is then only for people to read.
    input: str = ""
    test: Callable[[Array], object] | None = None

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self.input]) if self.test else parse(self.text).names

    def holds(self, case: CaseWithFacts) -> bool:
        if self.test is None:
            return bool(parse(self.text).value(case.facts))
        with np.errstate(invalid="ignore"):
            return self.input in case.inputs and bool(self.test(case.inputs[self.input]))


def meets(clauses: Iterable[Clause], case: CaseWithFacts) -> bool:
    return all(clause.holds(case) for clause in clauses)


def written(clauses: Iterable[Clause]) -> str:
    return " and ".join(f"<{each.text}>" if each.test else each.text for each in clauses)


def _holding(value: int) -> Callable[[Array], object]:
    return lambda array: array.dtype.kind in "iu" and (array.astype(np.int64) == value).any()


def _about_data(source: str) -> list[Clause]:
    return [
        Clause(f"{source} is all negative", source, lambda x: (x < 0).all()),
        Clause(f"{source} has a negative value", source, lambda x: (x < 0).any()),
        Clause(f"{source} has an infinity", source, lambda x: np.isinf(x).any()),
        *(Clause(f"{source} has the integer {n}", source, _holding(n)) for n in (-128, 127, 255)),
        Clause("a weight is 0", "weight", lambda weight: (weight == 0).any()),
        Clause("a bias is negative", "bias", lambda bias: (bias < 0).any()),
        Clause("a shift is to the left", "shift", lambda shift: shift.max() > 0),
        *(
            Clause(f"a multiplier is within 2^{n} of 2^31", "multiplier", _above(2**31 - 2**n))
            for n in (4, 8, 16)
        ),
    ]


def _above(minimum: int) -> Callable[[Array], object]:
    return lambda array: int(array.max()) >= minimum


def _forms(rng: Random) -> Sequence[Sequence[str]]:
    """Return candidate clauses, grouped by their form."""
    tile, edge = rng.choice((2, 3, 4, 4, 8, 8, 16, 32)), rng.choice((4, 6, 8, 12, 16, 32, 64, 128))
    remainder = rng.choice(("!= 0", "!= 0", "== 0", "== 1", f"== {tile - 1}"))
    side, few = rng.choice((">", ">", ">=", "<")), rng.choice((1, 1, 2, 3, 4))
    return (
        [f"{name} {side} {edge}" for name in SIZES],
        [f"{name} % {tile} {remainder}" for name in SIZES],
        [
            *(f"{name} > {few}" for name in SMALL),
            *(f"{name} > {few - 1}" for name in ZERO_BY_DEFAULT),
        ],
        [*FAST_PATHS, *(f"{name} == {few}" for name in rng.sample(SMALL + SIZES, 8))],
        [*MODES, *(rng.choice((name, name, f"not {name}")) for name in FLAGS)],
        RELATIONS,
    )


def clauses(rng: Random, count: int, facts: Collection[str], inputs: Sequence[str]) -> list[Clause]:
    """Draw clauses that share no name. A clause on the data comes last, as it is slowest."""
    about_data = [each for each in _about_data(inputs[0]) if each.input in inputs]
    chosen = [rng.choice(about_data)] if rng.random() < DATA_SHARE else []
    while len(chosen) < count:
        free = set(facts).difference(*(each.names for each in chosen))
        if texts := [text for text in rng.choice(_forms(rng)) if parse(text).names <= free]:
            chosen.insert(0, Clause(rng.choice(texts)))
    return chosen
