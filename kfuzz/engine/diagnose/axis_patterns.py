"""Describes where all the failures of one bug lie, using the kernel's `output_axes`.

A *claim* is a set of indices on one axis, such as its partial last tile. Of the claims that hold
for every failure, the narrowest is reported, since it implies most of the others.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.nouns import plural_of
from kfuzz.engine.diagnose.places import along, with_names

USUAL_TILES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 3, 6, 12, 24, 48, 96)
# A claim is made only if one wrong element, placed at random in each shape of output that failed,
# would meet it less often than this. Shapes are counted, not failures, since triage runs one shape
# many times with much the same data.
MAX_CHANCE = 1e-3
MIN_SHAPES = 3  # the claim must exclude some index in at least this many output shapes
# The share of the failures that must reach a limit such as "the last 3". Any set of failures has a
# farthest index, but it means something only if many of them stop there.
MIN_AT_LIMIT = 0.25
MIN_USUAL_SHARE = 0.75


class Seen(NamedTuple):
    """The wrong indices of one failure along one axis."""

    places: Array
    length: int
    shape: tuple[int, ...]


class Claim(NamedTuple):
    text: str
    allows: Callable[[Array, int], Array]  # (indices, axis length) -> which of them it includes
    tile: int | None = None


class Pattern(NamedTuple):
    texts: list[str]
    tiles: dict[str, int]  # the tile size that each claim mentions, by axis name


def pattern(
    masks: Sequence[Array], declared: Sequence[str], tiles: Mapping[str, list[int]]
) -> Pattern:
    """Return the pattern that the masks of wrong elements share, with at most one claim per axis.

    `tiles` maps an axis name to the tile sizes that the target or the trigger gives it.
    """
    masks = [mask for mask in masks if mask.ndim >= len(declared)]
    if not masks:
        return Pattern([], {})
    names = with_names(masks[0], declared)[1]
    masks = [with_names(mask, declared)[0] for mask in masks]
    claims: dict[int, Claim] = {}
    for axis, name in enumerate(names):
        seen = [Seen(along(mask, axis), mask.shape[axis], mask.shape) for mask in masks]
        # Axis 0 merges all the leading axes, and no kernel tiles across those.
        sizes = list(dict.fromkeys([*tiles.get(name, []), *USUAL_TILES])) if axis else []
        if claim := _best_claim(list(_claims(name, seen, sizes)), seen):
            claims[axis] = claim
    texts = {axis: claim.text for axis, claim in claims.items()}
    rows, columns = len(names) - 2, len(names) - 1
    for confined, other in ((rows, columns), (columns, rows)):
        if len(declared) > 1 and confined in texts and other not in texts:
            texts[confined] += _span_suffix(masks, confined, other, names[other])
    named = {names[axis]: claim.tile for axis, claim in claims.items() if claim.tile}
    return Pattern(list(texts.values()), named)


def _best_claim(claims: Sequence[Claim], seen: Sequence[Seen]) -> Claim | None:
    """Return the true claim that is least likely to hold by chance. The earlier one wins a tie."""
    shapes = Counter(length for length, _ in {(failure.length, failure.shape) for failure in seen})
    best, min_chance = None, math.log(MAX_CHANCE)
    for claim in claims:
        if not all(claim.allows(failure.places, failure.length).all() for failure in seen):
            continue
        shares = {length: claim.allows(np.arange(length), length).mean() for length in shapes}
        witnesses = sum(count for length, count in shapes.items() if shares[length] < 1)
        chance = sum(count * math.log(shares[length]) for length, count in shapes.items())
        if witnesses >= MIN_SHAPES and chance < min_chance:
            best, min_chance = claim, chance
    return best


def _claims(name: str, seen: Sequence[Seen], tiles: Sequence[int]) -> Iterator[Claim]:
    """Yield candidate claims for one axis, simplest first. They need not be true."""
    plural = plural_of(name)
    firsts, lasts = ([int(failure.places[end]) for failure in seen] for end in (0, -1))
    depths = [failure.length - first for failure, first in zip(seen, firsts, strict=True)]
    start, end, depth = min(firsts), max(lasts), max(depths)
    enough = MIN_AT_LIMIT * len(seen)

    if depths.count(depth) >= enough:
        text = name if depth == 1 else f"{depth} {plural}"
        yield Claim(f"only the last {text}", lambda at, length: at >= length - depth)
    starts, ends = start > 0 and firsts.count(start) >= enough, lasts.count(end) >= enough
    if ends:
        text = name if end == 0 else f"{end + 1} {plural}"
        yield Claim(f"only the first {text}", lambda at, _: at <= end)
    if starts:
        text = f"never the first {name}" if start == 1 else f"only {plural} from {start} on"
        yield Claim(text, lambda at, _: at >= start)
    if starts and ends and any(failure.length > end + 1 for failure in seen):
        text = f"{name} {start}" if start == end else f"{plural} {start} to {end}"
        yield Claim(f"only {text}", lambda at, _: (start <= at) & (at <= end))
    for tile in tiles:
        yield from _tile_claims(name, seen, tile)


def _tile_claims(name: str, seen: Sequence[Seen], tile: int) -> Iterator[Claim]:
    def claim(text: str, allows: Callable[[Array, int], Array]) -> Claim:
        return Claim(f"only {text}", allows, tile)

    def is_usual(holds: Callable[[Seen], object]) -> bool:
        longer = [failure for failure in seen if failure.length > tile]
        return sum(bool(holds(failure)) for failure in longer) >= max(MIN_AT_LIMIT * len(longer), 1)

    plural = plural_of(name)
    # An error inside a tile of 16 is also inside one of 32, so it must reach the tile's edge.
    if is_usual(lambda failure: failure.places[0] % tile == 0):
        yield claim(f"the partial last tile of {tile} {plural}", lambda at, n: at >= n - n % tile)
        yield claim(f"the last tile of {tile} {plural}", lambda at, n: at >= (n - 1) // tile * tile)
    if is_usual(lambda failure: (failure.places[-1] + 1) % tile == 0):
        yield claim(f"whole tiles of {tile} {plural}", lambda at, n: at < n - n % tile)
    if len({failure.shape for failure in seen if len(failure.places) > 1}) >= MIN_SHAPES:
        offset = int(seen[0].places[0]) % tile
        place = {0: f"the first {name}", tile - 1: f"the last {name}"}.get(offset)
        text = f"{place or f'{name} {offset}'} of each tile of {tile}"
        if tile == 2:
            text = f"{'odd' if offset else 'even'} {plural}"
        yield claim(text, lambda at, _: at % tile == offset)


def _span_suffix(masks: Sequence[Array], confined: int, other: int, name: str) -> str:
    """Return a suffix such as ", in every row" if the errors span the `other` axis, or else ""."""
    long_masks = [mask for mask in masks if mask.shape[other] > 1]
    if len({mask.shape for mask in long_masks}) < MIN_SHAPES:
        return ""
    lines = (mask.any(axis=confined) for mask in long_masks)
    share = np.mean([(line.all(axis=-1) == line.any(axis=-1)).all() for line in lines])
    if share == 1:
        return f", in every {name}"
    # Some data hides an error, as a row of zeros does.
    return f", usually in every {name}" if share >= MIN_USUAL_SHARE else ""
