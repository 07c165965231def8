"""Chooses which parts of a very large output to check, where a checksum can vouch for the rest.

The checksum only points at suspects. Every verdict still comes from the oracle, on some part.
"""

from collections.abc import Iterator
from random import Random

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.space.parts import Parts, Selection, part_lengths

MAX_SUMMED_FOOTPRINT = 2**28  # a checksum converts whole tensors, which takes memory
SAMPLE_FOOTPRINT = 2**19
TILE, STRIP = 128, 4  # the sample has strips of this many indices at the edges of tiles
# A block is suspect if its score is this many times the median. Rounding errors are about normal,
# and this is over 6 standard deviations.
SUSPECT_SCORE = 10
MAX_SUSPECT_PARTS, MAX_SUSPECT_ROWS = 3, 16


def parts_to_check(parts: Parts, outputs: Tensors) -> Iterator[Selection]:
    """Yield a sample of tiles and the checksum's suspects, or else every part."""
    signature, case = parts.signature, parts.whole
    checksum, name = signature.sizes.checksum, signature.main_output
    scores = None
    if checksum and len(parts.output_axes) == 1 and case.facts["footprint"] <= MAX_SUMMED_FOOTPRINT:
        scores = checksum(case, outputs[name])
    if scores is not None:
        yield _sample(parts)
        scores = np.where(np.isnan(scores), np.inf, scores)
        is_suspect = (scores > SUSPECT_SCORE * np.median(scores)) | np.isinf(scores)
        is_suspect.flat[scores.argmax()] = True  # if most blocks are wrong, none stands out
        scores = np.where(is_suspect, scores, 0)
        for _ in range(MAX_SUSPECT_PARTS):
            if scores.any():
                yield _take_worst(parts, outputs[name].shape, scores)
    # If the worst suspects were right after all, the checksum does not suit this data.
    if scores is None or scores.any():
        yield from parts.distinct_parts(outputs)


def _sample(parts: Parts) -> Selection:
    """Return the first and last indices of each axis, those at some tile edges, and random ones."""
    counts = part_lengths(parts.signature, parts.whole.facts, [*parts.lengths], SAMPLE_FOOTPRINT)
    rng, sample = Random(0), {}
    for split, length in parts.lengths.items():
        last_edge = (length - 1) // TILE * TILE
        edges = [length, 0, last_edge, *(TILE * rng.randint(0, length // TILE) for _ in range(2))]
        at_edges = (edge + offset for offset in range(-1, STRIP - 1) for edge in edges)
        chosen = [index for index in at_edges if 0 <= index < length][: max(counts[split] // 2, 1)]
        chosen += rng.sample(range(length), counts[split] - len(chosen))
        sample[split] = np.unique(chosen)
    return sample


def _take_worst(parts: Parts, shape: tuple[int, ...], scores: Array) -> Selection:
    """Return the part with the worst block and the worst ones above and below it, and clear those.

    Those blocks differ only on the last axis but one, so a part has them at little more cost.
    """
    *outer, _, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
    line = scores[tuple(outer)][:, column]
    rows = np.sort(
        np.argsort(-line, kind="stable")[: min(MAX_SUSPECT_ROWS, np.count_nonzero(line))]
    )
    line[rows] = 0
    blocks = [*([index] for index in outer), rows, [column]]
    selection = {}
    for split, along in parts.output_axes[parts.signature.main_output].items():
        length = shape[along.axis]
        step = -(-length // scores.shape[along.axis])
        indices = (np.asarray(blocks[along.axis])[:, None] * step + np.arange(step)).ravel()
        selection[split] = np.unique(indices[indices < length] // along.block)
    return selection
