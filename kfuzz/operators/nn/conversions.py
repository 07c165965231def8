"""Operators that change a tensor's format: quantise, dequantise and cast."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import DTYPES, dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import unenforced
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.bounds import allow_any_where
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import near, ranked
from kfuzz.operators.nn.facts import FLOAT, FLOATS
from kfuzz.operators.terms import Values
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.strategies import plain_data, shapes

CODES = ("int8", "uint8", "int16")
EVERY_DTYPE = (*FLOATS, *CODES, "int32")
SINGLE = FORMATS["float32"]
DIVISION_ROUNDINGS = 3  # a reciprocal, a product, and the sum with the zero point
TIES: dict[str, Callable[[Array], Array]] = {
    "half-even": np.rint,
    "half-away": lambda values: np.trunc(values + np.copysign(0.5, values)),
}
_GROUPS: ranked.Groups = {
    **ranked.shape_groups(),
    "elements": ranked.row_bins("elements"),
    "tails": ranked.tail_bins("elements"),
}
_ZERO_POINTS = {
    "zero point": ["zero_point == 0", "zero_point < 0", "0 < zero_point < 128", "zero_point > 127"]
}
_add_conversion = partial(
    ranked.add_ranked_kernel, inputs={"x": ("dtype", ("*shape",))}, strategy=shapes.CONVERSION
)


def _code_knobs(dtype: str) -> dict[str, Values]:
    return {
        "scale": Values(ranked.SCALES),
        "zero_point": Values(range(-128, 256), when=f"{dtype} != 'int16'"),
    }


def _zero_point_rules(dtype: str) -> dict[str, str]:
    return {
        "signed-zero-point": f"{dtype} == 'uint8' or zero_point <= 127",
        "unsigned-zero-point": f"{dtype} != 'uint8' or zero_point >= 0",
    }


@np.errstate(all="ignore")
def _quantize(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, dtype = case.params, DTYPES[case.params["to_dtype"]]
    if not p["scale"]:
        raise Refusal("a scale of 0 has no meaning")
    exact = case.inputs["x"].astype(np.float64) / p["scale"]
    # Past this, the usual conversion to int32 is undefined.
    is_defined = np.abs(exact) < 2**30
    exact = np.where(is_defined, exact, 0)
    is_power = math.frexp(p["scale"])[0] == 0.5
    error = (np.abs(exact) * DIVISION_ROUNDINGS + 256) * SINGLE.unit
    value = TIES.get(settings["ties"], np.rint)(exact)
    low, high = np.ceil(exact - error - 0.5), np.floor(exact + error + 0.5)
    is_tie = exact % 1 == 0.5
    if is_power and settings["ties"] in TIES:
        low, high = np.where(is_tie, value, [low, high])
    codes = (
        (each + p["zero_point"]).clip(dtype.lowest, dtype.highest) for each in (value, low, high)
    )
    value, low, high = codes
    y = allow_any_where(Expected(value.astype(dtype.numpy), low, high), ~is_defined)
    saturates = (exact + p["zero_point"] < dtype.lowest) | (exact + p["zero_point"] > dtype.highest)
    return Expectation({"y": y}, {"tie": bool(is_tie.any()), "saturates": bool(saturates.any())})


def _dequantize(case: CaseWithFacts, settings: Settings) -> Expectation:
    """A kernel may scale the code and the zero point apart."""
    p, codes = case.params, case.inputs["x"].astype(np.float64)
    value = (codes - p["zero_point"]) * p["scale"]
    is_power = math.frexp(p["scale"])[0] == 0.5
    error = 0 if is_power else (np.abs(codes) + abs(p["zero_point"])) * p["scale"] * SINGLE.unit
    return Expectation({"y": near.floats_between(value, value - error, value + error, SINGLE)})


@np.errstate(all="ignore")
def _cast(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, wanted = case.inputs["x"], DTYPES[case.params["to_dtype"]]
    if dtype_of(x).is_integer and wanted.is_integer:
        return Expectation({"y": Expected(x.astype(wanted.numpy), clamp=NO_CLAMP)})
    values = x.astype(np.float64)
    if wanted.is_integer:
        fits = (wanted.lowest <= np.trunc(values)) & (np.trunc(values) <= wanted.highest)
        y = Expected(np.where(fits, np.trunc(values), 0).astype(wanted.numpy), clamp=NO_CLAMP)
        return Expectation({"y": allow_any_where(y, ~fits)})
    # An int32 may go through float32 on its way, and a subnormal may be flushed.
    ways = [values, SINGLE.rounded(values)]
    if not dtype_of(x).is_integer:
        ways += near.maybe_flushed(x, FORMATS[x.dtype.name])
    low, high = np.min(ways, axis=0), np.max(ways, axis=0)
    return Expectation({"y": near.floats_between(values, low, high, FORMATS[wanted.name])})


_add_conversion(
    "nn.quantize",
    summary="float32 to integer codes, with a scale and a zero point",
    dtypes=FLOATS[:1],
    knobs={"shape": ranked.SHAPE, "to_dtype": CODES, **_code_knobs("to_dtype")},
    facts={"y_dtype": "to_dtype"},
    rules=unenforced(_zero_point_rules("to_dtype")),
    oracle=_quantize,
    settings={"ties": ("any", *TIES)},
    conventions={f"ties that are rounded {name}": {"ties": name} for name in TIES},
    fill=plain_data.fill_conversion,
    groups=_GROUPS | _ZERO_POINTS | {"output": [f"to_dtype == {each!r}" for each in CODES]},
    crosses=[("tails", "output"), ("zero point", "output")],
    events={"tie": "data == 'ties' and scale == 1", "saturates": "data == 'large'"},
)
_add_conversion(
    "nn.dequantize",
    summary="integer codes to float32, with a scale and a zero point",
    dtypes=CODES,
    plain_dtypes=CODES,
    knobs={"shape": ranked.SHAPE, **_code_knobs("dtype")},
    facts={"y_dtype": "'float32'"},
    rules=unenforced(_zero_point_rules("dtype")),
    oracle=_dequantize,
    fill=plain_data.fill_x,
    groups=_GROUPS | _ZERO_POINTS,
    crosses=[("tails", "dtype"), ("zero point", "dtype")],
)
_add_conversion(
    "nn.cast",
    summary="one number format to another",
    dtypes=EVERY_DTYPE,
    plain_dtypes=EVERY_DTYPE,
    knobs={"shape": ranked.SHAPE, "to_dtype": EVERY_DTYPE},
    facts={"y_dtype": "to_dtype"},
    oracle=_cast,
    fill=plain_data.fill_conversion,
    groups=_GROUPS | {"output": [f"to_dtype == {each!r}" for each in EVERY_DTYPE]},
    crosses=[("dtype", "output"), ("tails", "output"), ("tails", "dtype")],
    relations=[FLOAT.replace("dtype", "to_dtype")],
)
