"""Writes the stand-alone script of a finding, around the lines that call the framework."""

import base64
import textwrap
import zlib
from collections.abc import Mapping

import numpy as np

from kfuzz.core import tensors
from kfuzz.core.case import Array, Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expected, bits

WIDTH = 96
LISTED = 64  # the most values of a tensor that are spelled out
PACKED = 4000  # the most characters of one that is compressed
RUNS = 64  # past that, an expected output is given as the sums of this many runs
EPSILONS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}

_PLAIN = f"""\
def noise(shape, dtype, digits=24):
    s = np.arange(1, np.prod(shape) + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    s += {tensors.PLAIN_SEED}
    s = (s ^ s >> 30) * 0xBF58476D1CE4E5B9
    s = (s ^ s >> 27) * 0x94D049BB133111EB
    top = (s.view(np.int64) >> 48).reshape(shape)
    if np.dtype(dtype).kind != "f":
        return top.astype(dtype)
    fraction, exponent = np.frexp(top / 2**14)
    return np.ldexp(np.rint(fraction * 2**digits), exponent - digits).astype(dtype)
"""
_UNPACK = """\
def unpack(shape, dtype, text):
    return np.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype).reshape(shape)
"""


def portable(array: Array) -> Array:
    """Return the array in a dtype that plain NumPy has. float32 holds every narrower float."""
    dtype = dtype_of(array)
    if dtype.in_numpy:
        return array
    return array.astype(
        (np.int8 if dtype.is_signed else np.uint8) if dtype.is_integer else np.float32
    )


def program(
    build: dict[str, str],
    preamble: str,
    lines: list[str],
    case: Case,
    expected: Mapping[str, Expected],
) -> str:
    """Return the script, or nothing if an input is too large to list and follows no pattern."""
    inputs = [_assignment(name, array) for name, array in case.inputs.items()]
    if not all(inputs):
        return ""
    # The checks' own variables must not replace an output of the same name.
    suffix = ""
    while any(variable + suffix in expected for variable in ("expected", "runs", "sums")):
        suffix += "_"
    checks = [line for name, each in expected.items() for line in _check(name, each, suffix)]
    body = "\n".join([*inputs, "", *lines, "", *checks])
    helpers = [text for call, text in (("noise(", _PLAIN), ("unpack(", _UNPACK)) if call in body]
    standard = "import base64\nimport zlib\n\n" if _UNPACK in helpers else ""
    seen = ", ".join(f"{name} {version}" for name, version in build.items())
    head = f"# Fails with {seen or 'the build under test'}.\n{standard}{preamble}"
    return "\n".join([head, *helpers, body, ""])


def _check(name: str, wanted: Expected, suffix: str) -> list[str]:
    y = wanted.value
    want, parts, totals = f"expected{suffix}", f"runs{suffix}", f"sums{suffix}"
    eps = EPSILONS.get(y.dtype.name, 0.0)
    if expected := _assignment(want, y):
        # A shrunk case's sums are nearly always exact, but a mean may be taken by a reciprocal.
        is_exact = wanted.low is None or np.all(wanted.low == wanted.high)
        slack = "0" if is_exact else f"{2 * eps:.2g}"
        return [
            expected,
            f'print("expected", {want}.shape, {want}, "actual", {name}.shape, {name}, sep="\\n")',
            f"assert {name}.shape == {want}.shape and {name}.dtype == {want}.dtype",
            f"np.testing.assert_allclose({name}.astype(float), {want}, rtol={slack})",
        ]
    runs = np.array_split(y.astype(float).ravel(), RUNS)
    with np.errstate(invalid="ignore"):
        sums = np.array([run.sum() for run in runs])
    # Rounding errors of both signs add up as a random walk.
    slack = f"{4 * eps * max(np.linalg.norm(run[np.isfinite(run)]) for run in runs):.2g}"
    return [
        f"# The output is long, so it is compared by the sums of {RUNS} runs.",
        _assignment(want, sums),
        f"{parts} = np.array_split({name}.astype(float).ravel(), {RUNS})",
        f"{totals} = np.array([run.sum() for run in {parts}])",
        f'print("expected", {want}, "actual", {totals}, sep="\\n")',
        f"assert {name}.shape == {y.shape}, {name}.shape",
        f"np.testing.assert_allclose({totals}, {want}, rtol=0, atol={slack})",
    ]


def _assignment(name: str, given: Array) -> str:
    """Return Python that makes the array, in the shortest form that fits, or nothing."""
    array = portable(given)
    shape, dtype, flat = array.shape, f"np.{array.dtype.name}", array.ravel()
    places = np.flatnonzero(bits(flat))
    if (bits(flat) == bits(flat)[0]).all():
        return f"{name} = np.full({shape}, {_number(flat[0])}, {dtype})"
    if flat.size <= LISTED:
        return _wrapped(f"{name} = np.array({_list(flat)}, {dtype}).reshape{shape}")
    if len(places) <= LISTED // 2:
        filled = f"np.put({name}, {_list(places)}, {_list(flat[places])})"
        return f"{name} = np.zeros({shape}, {dtype})\n{_wrapped(filled)}"
    if tensors.is_plain(given) and (dtype_of(given).in_numpy or given.itemsize == 2):
        digits = "" if array.dtype == given.dtype else ", digits=8"  # those of bfloat16
        return f"{name} = noise({shape}, {dtype}{digits})"
    text = base64.b64encode(zlib.compress(array.tobytes(), 9)).decode()
    if len(text) > PACKED:
        return ""
    return f'{name} = unpack({shape}, {dtype}, """\n{textwrap.fill(text, WIDTH)}""")'


def _wrapped(line: str) -> str:
    return textwrap.fill(line, WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def _list(values: Array) -> str:
    return f"[{', '.join(map(_number, values))}]"


def _number(value: np.generic) -> str:
    """Return the fewest digits that give the same value in its own type."""
    text = str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return text if text == "-0.0" else text.removesuffix(".0")
