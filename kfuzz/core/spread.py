"""Tests a kernel's errors against the spread that rounding gives an accurate kernel's outputs.

The spread is estimated from *samples*: evaluations of the reference with simulated rounding, which
`kfuzz.bounds.error_model` makes. docs/reference/tolerances.md explains the three tests.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array

# Samples round with this many bits too few, and their errors are then scaled back. If an error
# grows faster than linearly, as through an exponential, a few dozen samples then still show it.
LOST_BITS = 2
AMPLIFICATION = 2**LOST_BITS

MAX_DEVIATIONS = 8  # the limit for one output, in standard deviations
RMS_MARGIN = 2.5  # the limit for the root mean square, relative to that of the worst sample
GAIN_DEVIATIONS = 5  # the limit for the mean relative error, in standard deviations
# A kernel also rounds constants that the reference lacks, such as log2(e) or 1 / n. That moves all
# its outputs the same way, by up to this many unit roundoffs.
GAIN_FLOOR = 1.5

# Samples are expensive, so they are added in stages. Each stage gives its number of samples, and
# the share of the limits below which the outputs pass without more.
STAGES = ((0, 0.4), (2, 0.5), (6, 0.6), (16, 0.75), (64, 1.0))
ROUGH_SAMPLES = 2  # enough to tell which outputs the model can check
FAIR_SAMPLES = 16  # enough to settle errors that are far past a limit
FAR_PAST = 2.0


class Excess(NamedTuple):
    """How a kernel's errors exceed those of an accurate one."""

    wrong: Array  # a mask of the outputs that contribute most
    low: Array  # the range of each output that an accurate kernel usually stays within
    high: Array
    description: str


class _Test(NamedTuple):
    share: float  # of its limit
    deviations: float  # outputs that are further off than this are shown as wrong
    description: str


@dataclass(frozen=True, eq=False)
class Spread:
    exact: Array  # in float64. NaN marks an output that the model does not check
    sample: Callable[[int], Array]  # returns the same sample for the same seed
    unit_roundoff: float
    tiny: float  # an absolute error of this size is always allowed
    _errors: list[Array] = field(default_factory=list, init=False)  # of the samples so far

    def without(self, unchecked: Array | bool) -> "Spread":
        return replace(self, exact=np.where(unchecked, np.nan, self.exact))

    @np.errstate(all="ignore")
    def checked(self) -> Array:
        """Return a mask of the outputs to which the model gives a useful range.

        It uses every sample that `excess` drew, so that what passed unchecked is counted as such.
        """
        errors = self._first_errors(max(ROUGH_SAMPLES, len(self._errors)))
        return self._is_useful(self._deviation(errors))

    @np.errstate(all="ignore")
    def bounds(self) -> tuple[Array, Array]:
        """Return a range for each output, for a consumer that cannot run the tests itself.

        It is widened to make up for the small number of samples.
        """
        errors = self._first_errors(FAIR_SAMPLES)
        return self._range(self._deviation(errors), FAR_PAST * MAX_DEVIATIONS)

    @np.errstate(all="ignore")
    def excess(self, actual: Array) -> Excess | None:
        """Return how these outputs are too inaccurate, or None if they pass."""
        error = actual.astype(np.float64) - self.exact
        error = np.where(np.isnan(error), np.inf, error)
        for count, passing_share in STAGES:
            errors = self._first_errors(count)
            deviation = self._deviation(errors)
            used = self._is_useful(deviation)
            if not used.any():
                return None
            tests = list(self._tests(error, errors, deviation, used))
            share = max(test.share for test in tests)
            if share <= passing_share:
                return None
            if count >= FAIR_SAMPLES and share > FAR_PAST:
                break
        failed = [test for test in tests if test.share > 1][-1]  # the later say more of the cause
        wrong = used & (np.abs(error) >= failed.deviations * deviation)
        return Excess(wrong, *self._range(deviation, failed.deviations), failed.description)

    def _tests(
        self, error: Array, errors: list[Array], deviation: Array, used: Array
    ) -> Iterator[_Test]:
        deviation, exact = deviation[used], self.exact[used]
        quotients = error[used] / deviation
        sampled = [each[used] / deviation for each in errors]
        largest = float(np.abs(quotients).max())
        if largest == np.inf:
            yield _Test(largest, MAX_DEVIATIONS, "an accurate kernel gives finite values")
            return
        share = largest / MAX_DEVIATIONS
        words = f"the largest error is {share:.1f} times the limit for an accurate kernel"
        yield _Test(share, MAX_DEVIATIONS, words)

        rms, usual = _rms(quotients), max([1.0, *map(_rms, sampled)])
        words = f"the errors are {rms / usual:.1f} times those of an accurate kernel"
        yield _Test(rms / (RMS_MARGIN * usual), rms / 2, words)

        # The gain is the factor that best maps the exact outputs to the kernel's, less 1.
        sizes = exact / deviation
        if not (norm := sizes @ sizes):
            return
        gain = float(quotients @ sizes / norm)
        gains = np.array([float(each @ sizes / norm) for each in sampled] or [0.0])
        limit = GAIN_FLOOR * self.unit_roundoff + GAIN_DEVIATIONS * _rms(gains)
        words = (
            f"{percent(abs(gain))} too {'large' if gain > 0 else 'small'} on average; "
            f"an accurate kernel is within {percent(limit)}"
        )
        yield _Test(abs(gain) / limit, rms / 2, words)

    def _first_errors(self, count: int) -> list[Array]:
        for seed in range(len(self._errors), count):
            self._errors.append(np.asarray((self.sample(seed) - self.exact) / AMPLIFICATION))
        return self._errors[:count]

    def _deviation(self, errors: list[Array]) -> Array:
        """Return each output's standard deviation. It is at least that of one rounding."""
        least = self.unit_roundoff / 2 * np.abs(self.exact) + self.tiny
        variance = sum(map(np.square, errors), np.zeros(())) / max(len(errors), 1)
        return np.asarray(np.maximum(np.sqrt(variance), least))

    def _is_useful(self, deviation: Array) -> Array:
        """Return where the allowed range is narrow. Elsewhere the samples cannot be trusted."""
        return np.asarray(2 * MAX_DEVIATIONS * deviation <= self._scale)

    @cached_property
    def _scale(self) -> Array:
        return scale_of(self.exact)

    def _range(self, deviation: Array, deviations: float) -> tuple[Array, Array]:
        used, reach = self._is_useful(deviation), deviations * deviation
        return np.where(used, self.exact - reach, -np.inf), np.where(
            used, self.exact + reach, np.inf
        )


def scale_of(values: Array) -> Array:
    """Return the size to compare each output's error with: its own, or the tensor's mean size."""
    sizes = np.abs(values.astype(np.float64))
    finite = sizes[np.isfinite(sizes)]
    return np.asarray(np.maximum(sizes, finite.mean() if finite.size else 0))


def _rms(values: Array) -> float:
    return float(np.sqrt(values @ values / values.size))


def percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
