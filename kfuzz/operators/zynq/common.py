"""The parts that the declarations of the Zynq kernels share."""

from collections.abc import Mapping, Sequence
from functools import partial

from kfuzz.core.limits import Limits, Rule
from kfuzz.devices.zynq import drivers
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import Oracle
from kfuzz.operators.parts import Parts, add_parts
from kfuzz.operators.registry import KERNELS
from kfuzz.operators.sizes import Sizes
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of
from kfuzz.operators.zynq.bins import zynq_bins
from kfuzz.operators.zynq.oracles import check_pairs
from kfuzz.operators.zynq.starters import RTL_STARTERS
from kfuzz.strategies import zynq_data
from kfuzz.strategies.proposal import Proposals
from kfuzz.strategies.zynq import RECIPES

MAX_WORK = 2**21  # enough for 33 filters of 32,768 weights

PLANE = knobs_of(SIZE, "height", "width")
KERNEL = knobs_of(SIZE, "kernel_h", "kernel_w")
SLIDE = {**knobs_of(STEP, "stride_h", "stride_w"), **knobs_of(GAP, "pad_h", "pad_w")}
# V1 and V2: what happens on the board during a job, which must not change the result.
BOARD_EVENTS: Knobs = dict.fromkeys(("evict", "lost_interrupt"), Values(FLAG, option=True))
# The facts of an operator whose output has the shape of its input.
SAME_SHAPE = {"out_h": "height", "out_w": "width", "filters": "channels", "depth": "1"}

SIZES = Sizes(
    products=["height * width", "channels * height * width", "outputs", "depth"],
    tiles={"channels": 16, "height": 8, "width": 8},
    real={text: text for text in ["channels == 64 and height == 56 and width == 56"]},
)


def image(channels: str = "channels", when: str | None = None) -> Tensor:
    return Tensor("float16", (1, channels, "height", "width"), when=when)


def per_filter(filters: str, when: str | None = None) -> Tensor:
    return Tensor("float32", (filters,), when=when)


def add_zynq_kernel(
    name: str,
    *,
    summary: str,
    inputs: Mapping[str, Tensor],
    knobs: Knobs,
    facts: Mapping[str, str],
    oracle: Oracle,
    strategy: Proposals,
    events: Mapping[str, str],
    rules: Sequence[Rule] = (),
    limits: Limits = drivers.ROWS,
    tight_pairs: bool = True,
    extras: Mapping[str, str] | None = None,
) -> None:
    """Declare a Zynq kernel.

    `facts` must give `depth`, the number of products per output, and `filters`, the number of
    output channels. Pass `tight_pairs=False` if an output is part of a larger image, and so
    inherits that image's quantisation scales (see `check_pairs`).
    """
    padded = "extent_h * extent_w" if "extent_h" in facts else "height * width"
    add_kernel(
        name,
        summary=summary,
        inputs=inputs,
        knobs=knobs,
        facts={
            **facts,
            "outputs": "filters * out_h * out_w",
            "work": "outputs * depth",
            "footprint": f"channels * {padded} + outputs",
        },
        rules=rules,
        oracle=oracle,
        check_outputs=partial(check_pairs, tight=tight_pairs),
        strategy=strategy,
        fill=lambda rng, facts: zynq_data.fill(KERNELS[name].signature, rng, facts),
        recipes=RECIPES,
        most_work=MAX_WORK,
        bins=zynq_bins(knobs, events),
        limits=limits,
        sizes=SIZES,
        extras=extras,
    )
    add_parts(name, Parts(rtl=RTL_STARTERS[name]))
