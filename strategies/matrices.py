"""Draws the knobs of matrix products and attention, with sizes around the edges of tiles."""

import math
from collections.abc import Sequence

from kfuzz.space.knobs import Role
from kfuzz.space.space import nearest
from kfuzz.strategies.choices import TABLE_SIZE
from kfuzz.strategies.formats import draw_formats, draw_overflowing_sum
from kfuzz.strategies.proposal import Proposal, Proposals

TILES = (4, 8, 16, 32, 64, 128)  # common tile sizes, for a target that declares none
SMALL = (1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9)
LONG = (256, 512, 1024, 1024, 1024, 2048, 4096, 8192)
MULTIPLES = (1, 1, 1, 1, 2, 2, 3, 4)
OFFSETS = (0, 0, 1, 1, 1, -1, -1, 2, 3, None, None)  # None is anywhere within the next tile
# How many axes lie at a tile edge, with one entry per percent of cases. The remaining cases have
# one long axis.
EDGE_COUNTS = (*[0] * 38, *[1] * 31, *[2] * 13, *[3] * 6)
# Sizes are reduced to fit this much work, except in a few cases that span large tiles.
USUAL_WORK, LARGE_PERCENT = 2**18, 10
HEAD_SIZES = (8, 16, 16, 32, 32, 40, 64, 64, 80, 96, 128, 256)


def draw_sizes(proposal: Proposal, axes: Sequence[str], summed: str) -> int:
    """Draw the sizes of `axes`, which are mostly small, and return their product."""
    sizes = {axis: proposal.pick(SMALL) for axis in axes}
    place, max_work = proposal.below(100), USUAL_WORK
    if place < len(EDGE_COUNTS):
        first = proposal.below(len(axes))
        for axis in (*axes[first:], *axes[:first])[: EDGE_COUNTS[place]]:
            sizes[axis] = _near_edge(proposal, axis, TILES)
        if EDGE_COUNTS[place] == len(axes) and proposal.chance(LARGE_PERCENT):
            max_work *= 16
    else:
        long = summed if proposal.chance(70) else proposal.pick(axes)
        sizes[long] = _near_edge(proposal, "", LONG if long == summed else LONG[:3], multiples=(1,))
        if proposal.chance(25):
            other = proposal.pick([axis for axis in axes if axis != long])
            sizes[other] = _near_edge(proposal, other, TILES[:4], multiples=(1,))
    if terms := draw_overflowing_sum(proposal):
        sizes[summed] = terms
    if proposal.point.get("block_scales", "none") != "none" and proposal.chance(60):
        sizes[summed] = _near_edge(proposal, "", (proposal["block_size"],))
    while math.prod(sizes.values()) > max_work:
        largest = max(axes, key=sizes.__getitem__)
        sizes[largest] = sizes[largest] // 2 + 1  # 129 becomes 65, and so stays past an edge
    for axis, size in sizes.items():
        allowed = proposal.space.allowed[axis]
        # With a low limit, clipping would put most sizes at the limit and few below it.
        if size > allowed[-1] and len(allowed) <= TABLE_SIZE and proposal.chance(60):
            sizes[axis] = proposal.pick(allowed)
    return math.prod(proposal.set(axis, size) for axis, size in sizes.items())


def _near_edge(
    proposal: Proposal, axis: str, usual: Sequence[int], multiples: Sequence[int] = MULTIPLES
) -> int:
    declared = proposal.space.tiles(axis)
    tile = proposal.pick(declared if declared and proposal.chance(70) else usual)
    offset = proposal.pick(OFFSETS)
    if offset is None:
        offset = proposal.below(min(tile, 256))
    return max(tile * proposal.pick(multiples) + offset, 1)


def _draw_modes(proposal: Proposal) -> None:
    drawn = draw_formats(proposal)
    for name, knob in proposal.space.knobs.items():
        is_mode = knob.role in (Role.OPTION, Role.RECIPE) or isinstance(knob.default, bool | str)
        if is_mode and name not in drawn:
            proposal.set_any(name)


def _matmul(proposal: Proposal) -> None:
    _draw_modes(proposal)
    work = draw_sizes(proposal, ("m", "k", "n"), summed="k")
    rank = proposal.pick((0, 0, 0, 1, 1, 1, 2, 2, 3))
    if work > USUAL_WORK // 16:
        rank = min(rank, 1 if work <= USUAL_WORK // 2 else 0)
    lengths = (1, 2, 2, 3, 3, 4) if work < 2000 else (1, 2, 2, 3)
    result = [proposal.pick(lengths) for _ in range(rank)]
    if rank == 1 and work < 500 and proposal.chance(15):
        result = [_near_edge(proposal, "batch", TILES[:5], multiples=(1,))]
    for name in ("a_batch", "b_batch"):
        own = result
        if result and proposal.chance(50):
            kept = result[proposal.below(rank + 1) :]
            own = [1 if proposal.chance(50) else length for length in kept]
        for knob, value in proposal.space.signature.lists[name].holding(own).items():
            proposal.set(knob, value)


def _fully_connected(proposal: Proposal) -> None:
    _draw_modes(proposal)
    draw_sizes(proposal, ("batch", "channels", "filters"), summed="channels")


def _attention(proposal: Proposal) -> None:
    _draw_modes(proposal)
    draw_sizes(proposal, ("q_length", "kv_length", "head_size"), summed="kv_length")
    longer = max(proposal["q_length"], proposal["kv_length"])
    if longer <= 260 and proposal.chance(30):  # self-attention
        proposal.set("q_length", proposal.set("kv_length", longer))
    scores = proposal["q_length"] * proposal["kv_length"]
    if proposal.chance(15):
        proposal.set("head_size", proposal.pick(HEAD_SIZES))
    if scores * proposal["head_size"] > 4 * USUAL_WORK:
        proposal.set("head_size", max(USUAL_WORK // scores, 1))
    room = USUAL_WORK // (scores * (proposal["head_size"] + 16))
    for knob, counts in (
        ("group_heads", (1, 1, 1, 1, 2, 2, 2, 3, 4, 5, 8, 9)),
        ("kv_heads", (1, 1, 1, 1, 2, 2, 2, 3, 4, 5)),
        ("batch", (1, 1, 1, 2, 2, 3)),
    ):
        room //= proposal.set(knob, max(min(proposal.pick(counts), room), 1))
    _draw_scale(proposal)
    cached = max(proposal["kv_length"] - proposal["q_length"], 0)
    offsets = (0, 0, cached, cached, cached, proposal.below(min(proposal["kv_length"], 256)))
    proposal.set("causal_offset", proposal.pick(offsets))


def _draw_scale(proposal: Proposal) -> None:
    """Draw attention's scale, which is often the value nearest to 1 / sqrt(head_size)."""
    if proposal.chance(40):
        scales = sorted(proposal.space.allowed["scale"])
        proposal.set("scale", nearest(scales, 0.9999 / math.sqrt(proposal["head_size"])))
    else:
        proposal.set_any("scale")


MATMUL = Proposals(_matmul)
FULLY_CONNECTED = Proposals(_fully_connected)
ATTENTION = Proposals(_attention)
