"""The operators whose ranks vary on Arm's reference model of TOSA.

Each `run` is a graph of one operator. NumPy gives its inputs the ranks and layouts that it needs.
"""

import math
from collections.abc import Callable
from functools import partial

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.on_tosa import NAN, typed
from kfuzz.operators.nn.output_shape import output_shape


def _binary(operator: str, case: CaseWithFacts) -> list[str]:
    rank = case.facts["rank"]
    more = {
        "MUL": ", np.int8([0])], {}",
        "MINIMUM": f"], {{}}, {NAN}",
        "MAXIMUM": f"], {{}}, {NAN}",
    }
    rest = more.get(operator, "], {}").format(output_shape(case))
    return [
        f"a, b = (t.reshape((1,) * ({rank} - t.ndim) + t.shape) for t in (a, b))",
        f'y = run("{operator}", [a, b{rest})',
    ]


def _activation(case: CaseWithFacts) -> list[str]:
    function = case.params["function"]
    if function not in ("relu", "relu6"):
        return [f'y = run("{function.upper()}", [x], x.shape)']
    return [
        f"ends = np.array([0, {'6' if function == 'relu6' else 'np.inf'}], x.dtype)",
        f'y = run("CLAMP", [x], x.shape, *ends.view(np.uint8).reshape(2, -1).tolist(), {NAN})',
    ]


def _reduction(operator: str, case: CaseWithFacts) -> list[str]:
    shape, lines = list(case.inputs["x"].shape), []
    for axis in case.params["axes"]:
        shape[axis] = 1
        attributes = f"{axis}, {NAN}" if operator == "REDUCE_MAX" else axis
        lines.append(f'x = run("{operator}", [x], {shape}, {attributes})')
    return [*lines, f"y = x.reshape({output_shape(case)})"]


def _argmax(case: CaseWithFacts) -> list[str]:
    axis, shape = case.params["axis"], case.inputs["x"].shape
    rest = shape[:axis] + shape[axis + 1 :]
    return [
        f'y = run("ARGMAX", [x], {rest}, {axis}, {NAN}, dtype="int32")',
        f"y = y.reshape({output_shape(case)})",
    ]


def _transpose(case: CaseWithFacts) -> list[str]:
    return [f'y = run("TRANSPOSE", [x], {output_shape(case)}, {case.params["perm"]})']


def _pad(case: CaseWithFacts) -> list[str]:
    p = case.params
    pads = [pad for pair in zip(p["pads_before"], p["pads_after"], strict=True) for pad in pair]
    value = f"np.array([{p['value']}]).astype(x.dtype)"
    return [f'y = run("PAD", [x, {pads}, {value}], {output_shape(case)})']


def _concat(case: CaseWithFacts) -> list[str]:
    parts = ", ".join(case.inputs)
    return [f'y = run("CONCAT", [{parts}], {output_shape(case)}, {case.params["axis"]})']


def _slice(case: CaseWithFacts) -> list[str]:
    starts, sizes = case.params["starts"], case.params["sizes"]
    return [f'y = run("SLICE", [x, {starts}, {sizes}], {sizes})']


def _gather(case: CaseWithFacts) -> list[str]:
    shape, axis, count = case.inputs["x"].shape, case.params["axis"], case.inputs["indices"].size
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return [
        f"x, indices = x.reshape({outer}, -1, {inner}), np.tile(indices.ravel(), ({outer}, 1))",
        f'y = run("GATHER", [x, indices], {(outer, count, inner)}).reshape({output_shape(case)})',
    ]


def _resize(case: CaseWithFacts) -> list[str]:
    """An output at `i` reads the input at `(i * step + offset) / unit`."""
    facts, scales, offsets, borders = case.facts, [], [], []
    for size, outputs in ((facts["height"], facts["out_h"]), (facts["width"], facts["out_w"])):
        unit, step, offset = 2 * outputs, 2 * size, 0
        if facts["coordinates"] == "half_pixel":
            offset = size - outputs
        elif facts["coordinates"] == "align_corners":
            unit, step = outputs - 1, size - 1
        scales += [unit, step]
        offsets.append(offset)
        borders.append((outputs - 1) * step + offset - (size - 1) * unit)
    shape = [facts[name] for name in ("batch", "out_h", "out_w", "channels")]
    return [
        f"inputs = [x.transpose(0, 2, 3, 1), {scales}, {offsets}, {borders}]",
        f'y = run("RESIZE", inputs, {shape}, ts.ResizeMode.{facts["mode"].upper()})',
        "y = y.transpose(0, 3, 1, 2)",
    ]


def _cast(case: CaseWithFacts) -> list[str]:
    return [f'y = run("CAST", [x], x.shape, dtype="{case.params["to_dtype"]}")']


def _binding(lines: Callable[[CaseWithFacts], list[str]], *rules: str, extras: str = "") -> Binding:
    return Binding(partial(typed, lines), rules, extras=extras.split())


_INTEGERS = "int8 int16 int32"
_RESIZES = [
    "mode != 'nearest' or coordinates != 'asymmetric'",  # it has no floor
    "coordinates != 'align_corners' or (min(height, width) > 1 and min(out_h, out_w) > 1)",
    "height < 8 * out_h and width < 8 * out_w and max(out_h, out_w) <= 1024",
]
_CASTS = [
    "to_dtype != dtype and dtype != 'uint8' and to_dtype != 'uint8'",
    "dtype not in ('float16', 'bfloat16') or to_dtype not in ('float16', 'bfloat16')",
    # It rounds a float to the nearest integer, where the others cut off the fraction.
    "dtype in ('int8', 'int16', 'int32') or to_dtype not in ('int8', 'int16', 'int32')",
]
BINDINGS = {
    **{name: _binding(partial(_binary, name.upper())) for name in ("add", "sub", "mul")},
    "minimum": _binding(partial(_binary, "MINIMUM"), extras="int32"),
    "maximum": _binding(partial(_binary, "MAXIMUM"), extras="int32"),
    "activation": _binding(
        _activation, "function in ('relu', 'relu6', 'sigmoid', 'tanh', 'exp', 'rsqrt')"
    ),
    "reduce_sum": _binding(partial(_reduction, "REDUCE_SUM")),
    "reduce_max": _binding(partial(_reduction, "REDUCE_MAX"), extras=_INTEGERS),
    "argmax": _binding(_argmax, extras="int8 int16"),
    "transpose": _binding(_transpose, extras=_INTEGERS),
    "pad": _binding(_pad, extras=_INTEGERS),
    "concat": _binding(_concat, extras=_INTEGERS),
    "slice": _binding(_slice, "not is_strided", extras=_INTEGERS),
    "gather": _binding(_gather, extras=_INTEGERS),
    "resize2d": _binding(_resize, *_RESIZES),
    "cast": _binding(_cast, *_CASTS),
}
