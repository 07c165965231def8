"""The integer arithmetic against Python's own, and the narrow floats against gfloat."""

import math
from fractions import Fraction
from itertools import product

import gfloat
import gfloat.formats
import numpy as np
import pytest

from kfuzz import refs
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.packing import Packing
from kfuzz.refs.nn_formats import BLOCK_FORMATS, FORMATS
from kfuzz.refs.quantization import Quantization, Scale

HALF = Fraction(1, 2)
WHOLE = {
    "single": lambda q: math.floor(q + HALF),
    "half-even": round,
    "half-away": lambda q: math.floor(abs(q) + HALF) * (1 if q > 0 else -1),
    "floor": math.floor,
    "toward-zero": math.trunc,
}


def wrapped(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def by_python(total, multiplier, right_shift, how):
    half = 2 ** (how.accumulator_bits - 1)
    total = min(max(total, -half), half - 1) if how.saturates else total
    if how.short_multiplier:
        multiplier, right_shift = min((multiplier + 2**15) // 2**16, 2**15 - 1), right_shift - 16
    exact = Fraction(wrapped(total, how.accumulator_bits) * multiplier, 2**right_shift)
    return wrapped(WHOLE[how.rounding](exact), 32)


@pytest.mark.parametrize("rounding", WHOLE)
def test_every_record_agrees_with_pythons_integers(rounding):
    rng = np.random.default_rng(1)
    for bits, saturates, short in product((16, 24, 32, 48, 64), (False, True), (False, True)):
        how, most = Quantization(rounding, bits, saturates, short), min(bits + 2, 62)
        sums = rng.integers(-(2**most), 2**most, 150) >> rng.integers(0, most, 150)
        multipliers = rng.choice([2**30, 3 << 29, 2**31 - 1, *rng.integers(2**30, 2**31, 3)], 150)
        shifts = rng.choice([31, 32, 33, *range(24, 62)], 150)
        rows = zip(sums.tolist(), multipliers.tolist(), shifts.tolist(), strict=True)
        wanted = [by_python(*row, how) for row in rows]
        assert how.scaled(sums, Scale(multipliers, shifts)).tolist() == wanted, how


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_scale_is_kept_exactly(dtype):
    scales = (np.random.default_rng(1).random(50) * 2.0 ** np.arange(-30, 20)).astype(dtype)
    multipliers, shifts = (each.tolist() for each in Scale.of_float(scales))
    exact = [Fraction(m, 2**s) for m, s in zip(multipliers, shifts, strict=True)]
    assert exact == [Fraction(each) for each in scales.tolist()]


OCP = {
    "float8_e4m3fn": gfloat.formats.format_info_ocp_e4m3,
    "float8_e5m2": gfloat.formats.format_info_ocp_e5m2,
    "float6_e2m3fn": gfloat.formats.format_info_ocp_e2m3,
    "float6_e3m2fn": gfloat.formats.format_info_ocp_e3m2,
    "float4_e2m1fn": gfloat.formats.format_info_ocp_e2m1,
    "float8_e8m0fnu": gfloat.formats.format_info_ocp_e8m0,
}


def every_code(name):
    return np.arange(2 ** DTYPES[name].bits, dtype=np.uint8).view(DTYPES[name].numpy)


@pytest.mark.parametrize("name", OCP)
def test_every_code_has_gfloats_value(name):
    ours = every_code(name).astype(np.float64)
    theirs = np.array([gfloat.decode_float(OCP[name], code).fval for code in range(len(ours))])
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all()


@pytest.mark.parametrize("name", list(OCP)[:-1])
def test_rounding_between_neighbouring_codes_is_gfloats(name):
    form, values = (FORMATS | BLOCK_FORMATS)[name], every_code(name).astype(np.float64)
    codes = np.unique(values[np.isfinite(values)])
    beyond = codes[-1] + form.step(codes[-1:])
    codes = np.concatenate([-2 * beyond, -beyond, codes, beyond, 2 * beyond])
    ties = (codes[1:] + codes[:-1]) / 2
    probes = np.concatenate([codes, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    saturated = [gfloat.round_float(OCP[name], each, sat=True) for each in probes]
    np.testing.assert_array_equal(form.cast(probes).astype(np.float64), saturated)
    if name in FORMATS:
        overflowed = [gfloat.round_float(OCP[name], each) for each in probes]
        np.testing.assert_array_equal(
            form.rounded(probes).astype(form.dtype).astype(float), overflowed
        )


MX = {
    "float8_e4m3fn": gfloat.formats.format_info_mxfp8_e4m3,
    "float8_e5m2": gfloat.formats.format_info_mxfp8_e5m2,
    "float6_e2m3fn": gfloat.formats.format_info_mxfp6_e2m3,
    "float6_e3m2fn": gfloat.formats.format_info_mxfp6_e3m2,
    "float4_e2m1fn": gfloat.formats.format_info_mxfp4_e2m1,
    "int8": gfloat.formats.format_info_mxint8,
}


@pytest.mark.parametrize("name", MX)
def test_every_mx_element_has_gfloats_value_under_its_scale(name):
    elements = np.resize(every_code(name), (8, 32))
    for code in (0, 1, 100, 127, 128, 254, 255):
        scale = np.full((8, 1), code, np.uint8).view(DTYPES["float8_e8m0fnu"].numpy)
        rows = elements.view(np.uint8).tolist()
        theirs = [list(gfloat.decode_block(MX[name], [code, *row])) for row in rows]
        np.testing.assert_array_equal(refs.dequantize_blocks(elements, scale, 32), theirs)


INT4 = np.array([[1, -2, 3], [-8, 7, 0]]).astype(DTYPES["int4"].numpy)
FP6 = np.uint8([[0x01, 0x02, 0x03, 0x3F]]).view(DTYPES["float6_e2m3fn"].numpy)


@pytest.mark.parametrize(
    ("array", "packing", "data"),
    [
        (INT4, Packing(), "e1 83 07"),
        (INT4, Packing("high-first"), "1e 38 70"),
        (INT4, Packing(by_rows=True), "e1 03 78 00"),
        (INT4, Packing("high-first", by_rows=True), "1e 30 87 00"),
        (INT4, Packing("none"), "01 fe 03 f8 07 00"),
        (FP6, Packing(), "81 30 fc"),
        (FP6, Packing("high-first"), "04 20 ff"),
    ],
)
def test_packing(array, packing, data):
    packed = packing.packed(array)
    assert packed.tobytes().hex(" ") == data
