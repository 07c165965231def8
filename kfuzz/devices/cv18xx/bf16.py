"""The device's bf16 arithmetic: float32 sums that round toward zero, with no subnormals.

Sums are held in float64, where a product of two bf16 values is exact and nothing overflows. NaN
marks a value that has overflowed float32, because it propagates like the device's sticky overflow.
"""

from collections.abc import Iterator

import numpy as np

from kfuzz.core.case import Array

try:
    from kfuzz.devices.cv18xx._bf16_accumulate import accumulate as _compiled_accumulate

    IS_COMPILED = True
except ImportError:  # kfuzz was installed without a compiler
    IS_COMPILED = False

SATURATED = 0x7F7F  # the output for any overflow, Inf or NaN, of either sign
_NAN = 0x7FC0
_EXPONENT = 0x7F80
_SMALLEST = float(np.finfo(np.float32).smallest_normal)
_LARGEST = float(np.finfo(np.float32).max)
_FLOAT32_BITS = np.int64(-(2**29))  # a mask that truncates a float64 to float32's precision

# Products are formed this many at a time, so that they stay in the cache.
_BLOCK = 2**14
# With fewer outputs than this, the overhead of each NumPy call costs more than the arithmetic.
_FEW_OUTPUTS = 512


def _decoding_table() -> Array:
    bits = np.arange(2**16, dtype=np.uint32)
    exponent = bits & _EXPONENT
    bits[exponent == 0] = 0
    bits[exponent == _EXPONENT] = _NAN
    return (bits << 16).view(np.float32)


# The float32 value that the device reads from each bf16 bit pattern.
VALUES = _decoding_table()


def to_bits(values: Array) -> Array:
    """Round float32 values to bf16, nearest and ties to even. Inf and NaN saturate."""
    float32_bits = values.view(np.uint32)
    bits = ((float32_bits + (0x7FFF + ((float32_bits >> 16) & 1))) >> 16).astype(np.uint16)
    bits[(bits & _EXPONENT) == _EXPONENT] = SATURATED
    return bits


def divide(bits: int, count: int) -> int:
    """Divide a bf16 by a count as the host does, which keeps subnormals and NaN."""
    with np.errstate(all="ignore"):
        quotient = np.array([bits << 16], np.uint32).view(np.float32) / np.float32(count)
    if np.isnan(quotient[0]):
        return _NAN
    return int(to_bits(quotient)[0])


def weighted_sum(windows: Array, weights: Array, bias: Array | None, relu: bool) -> Array:
    """Return the bf16 bits of each window's weighted sum.

    `windows` has the shape (kh, kw, planes, oh, ow), and `weights` has the shape (kh, kw, planes).
    """
    return rounded(totals(windows, weights, bias), relu)


def totals(windows: Array, weights: Array, bias: Array | None, start: Array | float = 0) -> Array:
    """Return the accumulators of `weighted_sum`, which begin at `start`."""
    kh, kw, *shape = windows.shape
    total: Array = np.full(shape, start, np.float64).ravel()
    weights = weights.astype(np.float64)[..., None, None]
    with np.errstate(invalid="ignore"):  # a bias may be a signalling NaN
        for taps in _tap_blocks(kh, kw, total.size):
            products = np.multiply(windows[taps], weights[taps], order="C")
            total = _accumulate(total, products.reshape(-1, total.size))
        if bias is not None:
            addend = bias.astype(np.float64)
            addend[np.isnan(addend)] = np.nan  # a NaN's payload must not affect the rounding
            total = _accumulate(total, addend.repeat(total.size // bias.size)[None])
    return total.reshape(shape)


def added(start: Array | float, term: Array) -> Array:
    """Return the accumulators after adding one term to each. Only `start` may be subnormal."""
    total = np.full(term.shape, start, np.float64).ravel()
    return _accumulate(total, term.astype(np.float64).reshape(1, -1)).reshape(term.shape)


def rounded(total: Array, relu: bool) -> Array:
    """Return the bf16 bits of accumulators."""
    bits = to_bits(total.astype(np.float32))
    if relu:
        bits[bits >= 0x8000] = 0
    return bits


def _tap_blocks(kh: int, kw: int, outputs: int) -> Iterator[tuple[slice, slice]]:
    """Yield blocks of kernel positions (taps) in the device's order, which is row by row."""
    taps = max(_BLOCK // outputs, 1)
    rows = taps // kw if 0 < kw <= taps else 1  # a truncated kernel can be empty
    for row in range(0, kh, rows):
        for column in range(0, kw, taps):
            yield slice(row, row + rows), slice(column, column + taps)


def _accumulate(total: Array, products: Array) -> Array:
    """Add each row of `products` to `total` in turn. Both arrays may be overwritten."""
    if IS_COMPILED:
        _compiled_accumulate(total, products)
        return total
    _in_range(products)
    if total.size < _FEW_OUTPUTS:
        # Adding and masking takes two NumPy calls per tap instead of the dozen in `_add`, and
        # nearly always gives the same result. So do that first, check all the steps with one
        # `_add`, and redo only the steps after the first wrong one.
        sums = np.concatenate([total[None], products])
        previous = sums[0]
        for row, bits in zip(sums[1:], sums[1:].view(np.int64), strict=True):
            row += previous
            bits &= _FLOAT32_BITS
            previous = row
        exact = _add(sums[:-1], products)
        # Overflow is sticky, so the later steps of an output that has overflowed need no check.
        overflowed = np.logical_or.accumulate(np.isnan(exact))
        wrong = ((exact != sums[1:]) & ~overflowed).any(axis=1)
        first = wrong.argmax() if wrong.any() else len(products) - 1
        total = np.where(overflowed[first], np.nan, exact[first])
        products = products[first + 1 :]
    for row in products:
        total = _add(total, row)
    return total


def _add(a: Array, b: Array) -> Array:
    """Return `a + b`, rounded toward zero to the precision of a float32."""
    total = a + b
    bits = total.view(np.int64)
    # Where float64 lost a tiny operand of the other sign, the true sum is slightly closer to zero.
    # Subtracting 1 from the bits of those sums gives the next float64 toward zero.
    lost_operand = ((total == a) | (total == b)) & (a * b < 0)
    bits -= lost_operand
    bits &= _FLOAT32_BITS
    return _in_range(total)


def _in_range(values: Array) -> Array:
    """Flush float32 subnormals to zero and replace overflows with NaN, in place."""
    size = np.abs(values)
    values[size < _SMALLEST] = 0
    values[size >= _LARGEST] = np.nan
    return values
