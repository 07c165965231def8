"""Measures how long an axis may be, for a kernel that does not declare its work.

A thin case of such a kernel may be far larger than it seems. An attention over 2**17 positions, for
one, has 2**34 scores.
"""

import math
import tracemalloc
from contextlib import suppress
from random import Random

from kfuzz.core.errors import Refusal
from kfuzz.engine.search.growing import large_points
from kfuzz.engine.search.large_goals import POWERS, Size, thin_goal, thin_sizes
from kfuzz.operators.kernel import Kernel
from kfuzz.space.space import Space

MAX_BYTES = 2**27  # with the other axes at their shortest
# Memory that grows by less than this factor when a length doubles is linear in it. That is clear
# only from this power of two on, as NumPy's fixed buffers outweigh a shorter axis.
QUADRATIC, CLEAR_POWER = 3, 11


def max_lengths(kernel: Kernel, space: Space) -> dict[Size, int]:
    """Return a limit for each length in which the reference's memory grows faster than linearly."""
    if space.signature.sizes.knows_work or tracemalloc.is_tracing():
        return {}
    lengths = (size for size in thin_sizes(space) if not size.is_product)
    return {size: limit for size in lengths if (limit := _max_length(kernel, space, size))}


def _max_length(kernel: Kernel, space: Space, size: Size) -> int | None:
    earlier = math.inf
    for power in POWERS:
        peak = _peak_bytes(kernel, space, size, power)
        if not peak or (power >= CLEAR_POWER and peak < QUADRATIC * earlier):
            return None
        if peak * max(peak / earlier, 2) > MAX_BYTES:
            return int(1.25 * 2**power)  # which leaves room for a case just past the power
        earlier = peak
    return None


def _peak_bytes(kernel: Kernel, space: Space, size: Size, power: int) -> int | None:
    within = space.narrowed(thin_goal(size, power).condition)
    if within.plainly_empty:
        return None
    points = large_points(within, space.facts({}), [(size, 2**power + 1)], Random(0))
    if not points:
        return None
    case = kernel.signature.case(points[-1], kernel.strategy.tensors(points[-1], 0))
    tracemalloc.start()
    try:
        with suppress(Refusal):
            kernel.expect_under(case, kernel.default_settings)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
