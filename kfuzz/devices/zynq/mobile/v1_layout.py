"""The sizes of V1's conv PE, and where it expects each filter, bias and scale."""

from functools import lru_cache

import numpy as np

from kfuzz.core.case import Array
from kfuzz.devices.zynq.memory import up

WORD = 16  # elements per word; rows and filters are padded to whole words
BUFFER_WORDS = 2048  # the size of the line buffer, and of each of the 32 filter buffers
MAX_FILTERS = 2048
FILTER_BLOCK = 32
BIAS_BLOCK = 8
ROWS_AT_ONCE = 4  # output rows that the PE computes together


def capacity(filter_bytes: int) -> int:
    """Return how many filters of this padded length one job can hold."""
    return min(MAX_FILTERS, BUFFER_WORDS // (filter_bytes // WORD) * FILTER_BLOCK)


def _padded_indices(groups: int, group_filters: int, block: int) -> Array:
    """Return each filter's index after every group is padded to whole blocks."""
    starts = np.arange(groups) * up(group_filters, block)
    return (starts[:, None] + np.arange(group_filters)).ravel()


# Within a block, the first four of every eight filters fill one half and the others the second.
_SLOT_IN_BLOCK = np.array([16 * (i // 4 % 2) + 4 * (i // 8) + i % 4 for i in range(FILTER_BLOCK)])


@lru_cache(maxsize=8)  # for each job, the host and then the device need the same answer
def filter_slots(groups: int, group_filters: int) -> Array:
    """Return each filter's slot, which is its position in the order that the PE reads filters.

    The filter buffer has the shape [slot // 2, word, slot % 2, WORD].
    """
    indices = _padded_indices(groups, group_filters, FILTER_BLOCK)
    slots: Array = indices // FILTER_BLOCK * FILTER_BLOCK + _SLOT_IN_BLOCK[indices % FILTER_BLOCK]
    return slots


@lru_cache(maxsize=8)
def bias_places(groups: int, group_filters: int) -> Array:
    """Return the index of each filter's bias in the float32 buffer. Its scale is at index + 4."""
    indices = _padded_indices(groups, group_filters, BIAS_BLOCK)
    places: Array = 8 * (indices // 4) + indices % 4
    return places
