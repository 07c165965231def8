"""A tighter bound for long sums of noise, whose rounding errors are independent and mostly cancel.

docs/reference/tolerances.md gives the assumptions.
"""

import numpy as np

from kfuzz.core.case import Array

MIN_TERMS = 64  # in a shorter sum, the worst case is about as tight
# The limit, in roundings of the largest partial sum times the root of the number of terms. One
# rounding has a standard deviation of under half of that, so this is over 8 deviations.
ROOT_ROUNDINGS = 4
# The mean size over the root mean square. It is 0.8 for a normal distribution, and 0.56 after a
# ReLU. Near 1, values are alike and round alike. Near 0, the large ones swallow the small.
SIZE_RATIOS = (0.5, 0.9)
MAX_REPEATS, MAX_REPEATED_SHARE = 8, 1 / 256  # bfloat16 has so few values that they recur


def is_noise(values: Array) -> bool:
    """Return whether finite values are as varied as a normal or a uniform sample."""
    sizes = np.abs(values[values != 0])
    if not sizes.size:
        return False
    sizes /= sizes.max()
    if not SIZE_RATIOS[0] < sizes.mean() / np.sqrt(np.square(sizes).mean()) < SIZE_RATIOS[1]:
        return False
    repeats = np.unique(sizes, return_counts=True)[1].max()
    return bool(repeats <= MAX_REPEATS + MAX_REPEATED_SHARE * sizes.size)


def random_error(terms: Array, peak: Array, unit_roundoff: float) -> Array:
    """Return a bound on the error of adding noise, if no partial sum exceeds `peak`."""
    return np.asarray(ROOT_ROUNDINGS * np.sqrt(terms) * unit_roundoff * peak)
