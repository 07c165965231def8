"""Evaluates a NumPy reference with simulated rounding, to learn how accurate a kernel can be.

The reference gets arrays that round every operand of every operation. Each use of a value is
rounded anew, since a kernel may compute it twice. docs/reference/tolerances.md has the assumptions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from random import Random
from typing import Any

import numpy as np

from kfuzz.bounds.interception import intercepted
from kfuzz.bounds.sums import accumulator_format, input_format
from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError
from kfuzz.core.oracle import Expected
from kfuzz.core.spread import AMPLIFICATION, LOST_BITS, Spread
from kfuzz.operators.kernel import Settings
from kfuzz.refs.nn_formats import FORMATS, Format

FUNCTION_PRECISION = 18  # bits, which admits the fast exponentials and roots of libraries
# Random errors grow as the root of a sum's length. If the terms are equal, every addition in one
# binade errs the same way, and the error grows as the length times this.
DRIFT = 1 / 8
# A narrow accumulator stops growing once each term is below half its ULP. A sum that may be off by
# more than this share can be any number of times too small, which no sample would show.
MAX_SUM_ERROR = 1 / 2
# The max relative error of a rounding, in unit roundoffs, averaged over a binade.
MEAN_ROUNDING = 0.73
HEADROOM = 4  # a value within this factor of overflow may overflow in another order of operations
# With a larger error in an exponent, a softmax picks its winner by chance, and a few dozen samples
# may all miss the one that a correct kernel picks. Exponents below the min have no such effect.
MAX_EXPONENT_ERROR, MIN_EXPONENT = 2.0, -8.0
NEGLIGIBLE = 2.0**-100  # libraries clamp the argument of exp, so they may not return exactly 0

_ARITHMETIC = {np.add, np.subtract, np.multiply, np.square}
_EXPONENTIALS = {np.exp, np.exp2}
_KNOWN = {*_ARITHMETIC, *_EXPONENTIALS, np.divide, np.reciprocal, np.sqrt, np.log, np.tanh}
# These only select, compare or change a sign, which rounds nothing.
_EXACT = {
    *(np.maximum, np.minimum, np.negative, np.absolute, np.isnan, np.isinf, np.isfinite),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}


@dataclass(frozen=True, eq=False)
class _Model:
    reference: Callable[..., Array]
    inputs: Mapping[str, Array]
    precision: int  # of a value that is stored between two operations, in bits
    tiny: float  # smaller values may be flushed to 0
    accumulator: Format

    @np.errstate(all="ignore")
    def sample(self, seed: int) -> Array:
        sample = _Sample(self, seed)
        return sample.stored(intercepted(self.reference, self.inputs, sample.apply))

    @cached_property
    def exact_exponents(self) -> list[Array]:
        """The argument of each exponential that the reference takes, without rounding."""
        exponents = []

        def record(ufunc: np.ufunc, method: str, operands: list[Array], keywords: Any) -> Any:
            if ufunc in _EXPONENTIALS:
                exponents.append(operands[0])
            return getattr(ufunc, method)(*operands, **keywords)

        intercepted(self.reference, self.inputs, record)
        return exponents


class _Sample:
    """One evaluation with rounding errors. It gives NaN where its errors would mean nothing.

    As in a real kernel, equal values get equal errors. Values that are closer than a ULP may round
    alike or apart, and either can be the worse for a result. So half of the samples round to a
    grid, and the others scatter each value by a hash of its bits.
    """

    def __init__(self, model: _Model, seed: int) -> None:
        self.model, self.random = model, Random(seed)
        self.rounded = self._to_grid if seed % 2 else self._scattered
        self.exponentials = 0  # so far

    def apply(self, ufunc: np.ufunc, method: str, operands: list[Array], keywords: Any) -> Any:
        operation = partial(getattr(ufunc, method), **keywords)
        if ufunc in _EXACT:
            return operation(*operands)
        operands = [self.stored(each) for each in operands]
        if ufunc is np.matmul:
            return self._summed(operation, operands, operands[0].shape[-1])
        if (ufunc, method) == (np.add, "reduce"):
            return self._summed(operation, operands, self._count(operands[0], keywords))
        if method != "__call__" or ufunc not in _KNOWN:
            name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            raise UsageError(f"the error model does not know numpy.{name}")
        if ufunc in _EXPONENTIALS:
            operands = [self._near_exact_exponent(operands[0])]
        result = np.asarray(operation(*operands))
        is_approximate = ufunc not in _ARITHMETIC and self.model.precision > FUNCTION_PRECISION
        return self.rounded(FUNCTION_PRECISION, result) if is_approximate else result

    def stored(self, values: Array) -> Array:
        rounded = self.rounded(self.model.precision, np.asarray(values, np.float64))
        sizes = np.abs(rounded)
        if self.random.random() < 0.5:
            # Flushing changes a value by its own size. Only the size of the change matters.
            rounded[sizes < self.model.tiny] *= 1 + AMPLIFICATION
        rounded[(sizes > FORMATS["float32"].largest / HEADROOM) & (sizes < np.inf)] = np.nan
        return rounded

    def _count(self, terms: Array, keywords: Any) -> Array:
        """Return the number of terms in each sum whose addition can round."""
        axes = {"axis": keywords.get("axis", 0), "keepdims": keywords.get("keepdims", False)}
        accumulator, sizes = self.model.accumulator, np.abs(terms)
        if accumulator.dtype.itemsize > 2:
            return np.asarray(terms.size // sizes.sum(**axes).size)
        # Counting every term would leave long rows unchecked. Those that together are below one
        # rounding of the sum cannot add more error than that.
        negligible = accumulator.unit_roundoff * sizes.mean(axes["axis"], keepdims=True)
        return np.asarray(np.count_nonzero(sizes > negligible, **axes))

    def _summed(
        self, operation: Callable[..., Array], operands: list[Array], terms: Array | int
    ) -> Array:
        accumulator, additions = self.model.accumulator, np.maximum(terms - 1, 0)
        magnitude = np.asarray(operation(*map(np.abs, operands)))
        one_addition = self.rounded(accumulator.precision, magnitude) - magnitude
        growth = np.maximum(np.sqrt(additions), DRIFT * additions)
        may_overflow = magnitude > accumulator.largest / HEADROOM
        may_stop_growing = growth * accumulator.unit_roundoff > MAX_SUM_ERROR
        total = operation(*operands) + one_addition * growth
        return np.where(may_overflow | may_stop_growing, np.nan, total)

    def _near_exact_exponent(self, exponent: Array) -> Array:
        exact = self.model.exact_exponents[self.exponentials]
        self.exponentials += 1
        matters = np.maximum(exponent, exact) > MIN_EXPONENT
        return np.where(matters & (np.abs(exponent - exact) > MAX_EXPONENT_ERROR), np.nan, exponent)

    def _to_grid(self, precision: int, values: Array) -> Array:
        offset = 2 ** self.random.random()
        fractions, exponents = np.frexp(values * offset)
        kept = precision - LOST_BITS
        return np.asarray(np.ldexp(np.rint(fractions * 2**kept) / offset, exponents - kept))

    def _scattered(self, precision: int, values: Array) -> Array:
        codes = values.view(np.uint64)
        hashes = (codes ^ (codes >> np.uint64(32))) + np.uint64(self.random.getrandbits(64))
        hashes *= np.uint64(self.random.getrandbits(64) | 1)
        reach = MEAN_ROUNDING * AMPLIFICATION * 2.0**-precision
        return np.asarray(values * (1 + hashes.view(np.int64) * (reach / 2**63)))


def with_error_model(
    expected: Expected,
    exact: Array,
    reference: Callable[..., Array],
    inputs: Mapping[str, Array],
    settings: Settings,
) -> Expected:
    """Return `expected` with a second check: that the errors are those of an accurate kernel.

    `exact` is `reference(**inputs)`, in float64. The inputs are floats of the output's dtype. The
    check also applies where the bounds of `expected` allow any value.
    """
    dtype = expected.value.dtype
    output_format, narrow = FORMATS[dtype.name], input_format(dtype, settings)
    precision = narrow.precision - 1 if narrow else output_format.precision  # a unit may truncate
    tiny = output_format.flushed_below
    model = _Model(reference, inputs, precision, tiny, accumulator_format(dtype, settings))
    spread = Spread(
        np.where(np.abs(exact) < output_format.largest / HEADROOM, exact, np.nan),
        model.sample,
        2.0 ** -min(precision, FUNCTION_PRECISION),
        max(tiny, NEGLIGIBLE) / 4,
    )
    return replace(expected, spread=spread)
