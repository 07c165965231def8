"""Simplifies an input that has a value domain, trying only valid values.

Repairing one edit may change other elements, as in a partition, so edits could cycle. A candidate
is therefore tried only if it is nearer to the simplest values, judged by the first element whose
distance differs.
"""

from collections.abc import Callable, Iterator

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.domains import Domain

MAX_RUNS = 48  # the max number of runs of elements that are reset or lowered separately
MAX_HALVINGS = 24


def simplify_within(
    domain: Domain, facts: Facts, array: Array, fails: Callable[[Array], bool]
) -> None:
    """Call `fails` on ever simpler values, continuing from each one that still fails."""
    simplest = domain.repair(np.zeros_like(array), facts).astype(np.float64).ravel()
    best = array.astype(np.float64).ravel()

    def attempt(places: Array | int, values: Array | float) -> bool:
        nonlocal best
        edited = best.copy()
        edited[places] = values
        candidate = domain.repair(edited.reshape(array.shape).astype(array.dtype), facts)
        flat = candidate.astype(np.float64).ravel()
        gain = np.abs(best - simplest) - np.abs(flat - simplest)
        is_kept = bool(gain.any() and gain[gain != 0][0] > 0 and fails(candidate))
        best = flat if is_kept else best
        return is_kept

    runs = [np.flatnonzero(best != simplest)]
    while 0 < len(runs) <= MAX_RUNS:
        needed = [run for run in runs if not attempt(run, simplest[run])]
        runs = [half for run in needed if len(run) > 1 for half in np.array_split(run, 2)]
    places = np.flatnonzero(best != simplest)
    for place in places.tolist() if len(places) <= MAX_RUNS else ():
        # Equal values are also lowered together, since a bug may need a repeated index.
        for group in _alone_and_with_equals(best, place):
            passing = simplest[place]
            if attempt(group, passing):
                continue
            for _ in range(MAX_HALVINGS):
                middle = np.trunc((passing + best[place]) / 2)
                if not min(passing, best[place]) < middle < max(passing, best[place]):
                    break
                passing = passing if attempt(group, middle) else middle


def _alone_and_with_equals(values: Array, place: int) -> Iterator[Array]:
    if len(equals := np.flatnonzero(values == values[place])) > 1:
        yield equals
    yield np.array([place])
