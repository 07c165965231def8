"""Says how inaccurate a float kernel is, as a percentage that an engineer can judge."""

from collections.abc import Iterator, Sequence

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Difference
from kfuzz.core.spread import percent

MAX_ERROR = 0.25  # past this, an output is wrong rather than inaccurate
MIN_AGREEMENT = 0.9  # the share of the errors that must have one sign for a bias
MIN_CASES = 5


def size_of_errors(differences: Sequence[Difference]) -> Iterator[str]:
    """Yield a note on the relative error of the wrong outputs, if it is usually small."""
    measured = [each for each in map(_median_error, differences) if each is not None]
    if len(measured) < max(MIN_CASES, len(differences) / 2):
        return
    errors, limits = np.array(measured).T
    size = float(np.median(np.abs(errors)))
    if size > MAX_ERROR:
        return
    is_biased = abs(np.sign(errors).mean()) >= 2 * MIN_AGREEMENT - 1
    way = ("too large" if np.median(errors) > 0 else "too small") if is_biased else "off"
    limit = float(np.median(limits))
    accurate = f"is within {percent(limit)}" if limit else "gives them exactly"
    yield f"The wrong outputs are typically {percent(size)} {way}. An accurate kernel {accurate}."


@np.errstate(all="ignore")
def _median_error(difference: Difference) -> tuple[float, float] | None:
    """Return the median relative error of the wrong outputs, and the median that is allowed."""
    want, wrong = difference.expected, difference.wrong
    if want.low is None or want.high is None or dtype_of(want.value).is_integer:
        return None

    def at_wrong(array: Array) -> Array:
        return np.broadcast_to(array, wrong.shape)[wrong].astype(np.float64)

    value = at_wrong(want.value)
    errors = at_wrong(difference.actual) / value - 1
    limits = np.maximum(at_wrong(want.high) - value, value - at_wrong(want.low)) / np.abs(value)
    is_known = np.isfinite(errors + limits)
    if is_known.mean() < 0.5:
        return None
    errors = errors[is_known]
    return float(errors[np.abs(errors).argsort()[errors.size // 2]]), np.median(limits[is_known])
