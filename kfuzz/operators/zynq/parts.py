"""Concat and split by channel, with `parts` parts of `part<i>` channels each."""

from kfuzz.operators.terms import ListOf, Values
from kfuzz.operators.window import SIZE
from kfuzz.operators.zynq import oracles
from kfuzz.operators.zynq.common import PLANE, SAME_SHAPE, add_zynq_kernel, image
from kfuzz.strategies import zynq as strategies
from kfuzz.strategies.zynq import MAX_PARTS, PARTS

_COUNTS = range(1, MAX_PARTS + 1)
# The first part is always there.
_IS_THERE = {part: f"parts > {i}" if i else None for i, part in enumerate(PARTS)}
# An absent part keeps its default of 1 channel, which the last term subtracts again.
_FACTS = {"channels": f"{' + '.join(PARTS)} - ({MAX_PARTS} - parts)", **SAME_SHAPE}

add_zynq_kernel(
    "zynq.concat",
    summary="images joined by channel",
    inputs={f"x{i}": image(part, _IS_THERE[part]) for i, part in enumerate(PARTS)},
    knobs={
        "parts": Values(_COUNTS, parameter=False),
        **{part: Values(SIZE, when=_IS_THERE[part], parameter=False) for part in PARTS},
        **PLANE,
    },
    facts=_FACTS,
    oracle=oracles.concat,
    strategy=strategies.PARTED,
    events={},
)

add_zynq_kernel(
    "zynq.split",
    summary="an image cut by channel",
    inputs={"x": image()},
    knobs={
        "sections": ListOf(SIZE, length=_COUNTS, length_name="parts", item_name="part"),
        **PLANE,
    },
    facts=_FACTS,
    oracle=oracles.split,
    tight_pairs=False,
    strategy=strategies.PARTED,
    events={},
)
