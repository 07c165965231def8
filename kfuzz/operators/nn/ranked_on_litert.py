"""The operators whose ranks vary on LiteRT and TensorFlow Lite Micro, as models of one operator."""

from collections.abc import Callable, Mapping
from functools import partial

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.on_litert import DTYPES, RESOLVERS
from kfuzz.operators.nn.output_shape import output_shape

Lines = Callable[[CaseWithFacts], list[str]]

_PLAIN = "[], 0"
_ACTIVATIONS = {"sigmoid": "LOGISTIC", "gelu_tanh": "GELU"}  # the others are named in upper case


def _codes(facts: Facts, prefix: str) -> str:
    """A tensor's scales and zero point. Where the kernel has none, any that are equal will do."""
    if facts["dtype"] not in ("int8", "int16"):
        return _PLAIN
    return f"[{facts.get(f'{prefix}_scale', 1.0)}], {facts.get(f'{prefix}_zero_point', 0)}"


def _integers(values: object) -> str:
    return f"np.array({values}, np.int32), {_PLAIN}"


def _lines(
    case: CaseWithFacts,
    operator: str,
    options: str | None,
    constants: Mapping[str, str] | None = None,
    *,
    codes: Mapping[str, str] | None = None,
    shape: tuple[int, ...] | None = None,
) -> list[str]:
    """`options` are the arguments of `table`. `codes` and `shape` replace the usual ones."""
    facts = case.facts
    prefixes = {name: "input" if name == "x" else name for name in case.inputs} | {"y": "output"}
    codes = {name: _codes(facts, each) for name, each in prefixes.items()} | dict(codes or {})
    shape = output_shape(case) if shape is None else shape
    operands = {name: f"{name}, {codes[name]}" for name in case.inputs} | dict(constants or {})
    operands["y"] = f"np.empty({shape}, np.{facts.get('y_dtype', facts['dtype'])}), {codes['y']}"
    resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
    return [
        f"options = table({options})" if options else "options = None",
        *("y = run(", f'    "{operator}", options, {resolver}, fed={[*case.inputs]},'),
        *(f"    {name}=({text})," for name, text in operands.items()),
        ")",
    ]


def _arithmetic(operator: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    is_relu = facts["dtype"] == "int8" and facts["act_min"] > -128
    kind = "RELU" if is_relu else facts["activation"].upper()
    options = f'"{operator.title()}Options", '
    options += f"fusedActivationFunction=schema.ActivationFunctionType.{kind}"
    return _lines(
        case, operator, options if operator == "MUL" else f"{options}, potScaleInt16=False"
    )


def _choice(operator: str, case: CaseWithFacts) -> list[str]:
    return _lines(case, operator, '"MaximumMinimumOptions"')


def _activation(case: CaseWithFacts) -> list[str]:
    function = case.params["function"]
    options = {
        "leaky_relu": f'"LeakyReluOptions", alpha={case.params["alpha"]}',
        "gelu": '"GeluOptions"',
        "gelu_tanh": '"GeluOptions", approximate=True',
    }
    return _lines(case, _ACTIVATIONS.get(function, function.upper()), options.get(function))


def _reduction(operator: str, case: CaseWithFacts) -> list[str]:
    options = f'"ReducerOptions", keepDims={case.params["keep_dims"]}'
    return _lines(case, operator, options, {"axes": _integers(case.params["axes"])})


def _argmax(case: CaseWithFacts) -> list[str]:
    axis, shape = case.params["axis"], case.inputs["x"].shape
    lines = _lines(
        case,
        "ARG_MAX",
        '"ArgMaxOptions", outputType=schema.TensorType.INT32',
        {"axis": _integers([axis])},
        codes={"y": _PLAIN},
        shape=shape[:axis] + shape[axis + 1 :],
    )
    return [*lines, *([f"y = np.expand_dims(y, {axis})"] if case.params["keep_dims"] else [])]


def _softmax(case: CaseWithFacts) -> list[str]:
    of_y = {"int8": "[1 / 256], -128", "int16": "[1 / 32768], 0"}.get(case.facts["dtype"], _PLAIN)
    return _lines(case, "SOFTMAX", '"SoftmaxOptions", beta=1.0', codes={"y": of_y})


def _transpose(case: CaseWithFacts) -> list[str]:
    return _lines(case, "TRANSPOSE", '"TransposeOptions"', {"perm": _integers(case.params["perm"])})


def _pad(case: CaseWithFacts) -> list[str]:
    p, facts = case.params, case.facts
    pads = _integers(list(zip(p["pads_before"], p["pads_after"], strict=True)))
    if not p["value"]:
        return _lines(case, "PAD", '"PadOptions"', {"pads": pads})
    value = f"np.array([{p['value']}], np.{facts['dtype']}), {_codes(facts, 'input')}"
    return _lines(case, "PADV2", '"PadV2Options"', {"pads": pads, "value": value})


def _concat(case: CaseWithFacts) -> list[str]:
    return _lines(case, "CONCATENATION", f'"ConcatenationOptions", axis={case.params["axis"]}')


def _slice(case: CaseWithFacts) -> list[str]:
    starts, sizes, steps = (case.params[name] for name in ("starts", "sizes", "steps"))
    if not case.facts["is_strided"]:
        constants = {"starts": _integers(starts), "sizes": _integers(sizes)}
        return _lines(case, "SLICE", '"SliceOptions"', constants)
    ends = [at + (n - 1) * step + 1 for at, n, step in zip(starts, sizes, steps, strict=True)]
    constants = {"starts": _integers(starts), "ends": _integers(ends), "steps": _integers(steps)}
    return _lines(case, "STRIDED_SLICE", '"StridedSliceOptions"', constants)


def _gather(case: CaseWithFacts) -> list[str]:
    options = f'"GatherOptions", axis={case.params["axis"]}'
    return _lines(case, "GATHER", options, codes={"indices": _PLAIN})


def _resize(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    kind = "NearestNeighbor" if facts["mode"] == "nearest" else "Bilinear"
    operator = "RESIZE_NEAREST_NEIGHBOR" if facts["mode"] == "nearest" else "RESIZE_BILINEAR"
    options = f'"Resize{kind}Options", alignCorners={facts["coordinates"] == "align_corners"}, '
    options += f"halfPixelCenters={facts['coordinates'] == 'half_pixel'}"
    shape = tuple(facts[name] for name in ("batch", "out_h", "out_w", "channels"))
    lines = _lines(case, operator, options, {"size": _integers(shape[1:3])}, shape=shape)
    return ["x = x.transpose(0, 2, 3, 1)", *lines, "y = y.transpose(0, 3, 1, 2)"]


def _linear_codes(operator: str, case: CaseWithFacts) -> list[str]:
    codes = f"[{case.params['scale']}], {case.params['zero_point']}"
    of_x, of_y = (_PLAIN, codes) if operator == "QUANTIZE" else (codes, _PLAIN)
    return _lines(case, operator, None, codes={"x": of_x, "y": of_y})


def _cast(case: CaseWithFacts) -> list[str]:
    return _lines(case, "CAST", None, codes={"x": _PLAIN, "y": _PLAIN})


_CLAMP = f"({NO_LOW_CLAMP} or dtype == 'int8' and act_min == output_zero_point) and {NO_HIGH_CLAMP}"
_ADDS = [
    DTYPES,
    _CLAMP,
    # Its inputs are first brought to a common scale, which must be finer than the output's.
    "max(a_scale, b_scale) <= 64 * output_scale",
]
_ACTIVATES = [
    "function != 'hard_swish' or dtype != 'int8' or input_scale < 128 * output_scale",
    DTYPES,
    "function != 'silu'",
    "function != 'hard_swish' or dtype != 'int16'",
    "function != 'sigmoid' or dtype != 'int8' or "
    "(output_scale == 0.00390625 and output_zero_point == -128)",
    "function not in ('sigmoid', 'tanh') or dtype != 'int16' or output_scale == 0.000030517578125",
]
_QUANTIZED, _INTEGERS = "int8 int16", "int8 int16 int32"
_Entry = tuple[Lines, list[str], str]  # the lines, the limits and the extras
_OPERATORS: dict[str, _Entry] = {
    "add": (partial(_arithmetic, "ADD"), _ADDS, f"{_QUANTIZED} activation"),
    "sub": (partial(_arithmetic, "SUB"), _ADDS, f"{_QUANTIZED} activation"),
    "mul": (partial(_arithmetic, "MUL"), [DTYPES, _CLAMP], f"{_QUANTIZED} activation"),
    "minimum": (partial(_choice, "MINIMUM"), [DTYPES], _INTEGERS),
    "maximum": (partial(_choice, "MAXIMUM"), [DTYPES], _INTEGERS),
    "activation": (_activation, _ACTIVATES, f"{_QUANTIZED} leaky_relu"),
    "reduce_sum": (partial(_reduction, "SUM"), [DTYPES], _QUANTIZED),
    "reduce_mean": (partial(_reduction, "MEAN"), [DTYPES], _QUANTIZED),
    "reduce_max": (partial(_reduction, "REDUCE_MAX"), [DTYPES], _QUANTIZED),
    "argmax": (_argmax, [DTYPES], "int8"),
    "softmax": (_softmax, [DTYPES, "reduces_last"], _QUANTIZED),
    "transpose": (_transpose, [DTYPES], _QUANTIZED),
    "pad": (_pad, [DTYPES], _INTEGERS),
    "concat": (_concat, [DTYPES], _INTEGERS),
    "slice": (_slice, [DTYPES], _INTEGERS),
    "gather": (_gather, [DTYPES], "int8"),
    "resize2d": (_resize, [DTYPES], _QUANTIZED),
    "quantize": (partial(_linear_codes, "QUANTIZE"), [], ""),
    "dequantize": (partial(_linear_codes, "DEQUANTIZE"), [], ""),
    "cast": (_cast, [DTYPES, "to_dtype not in ('float16', 'bfloat16')"], ""),
}
_ONLY_IN_MICRO = {
    "activation": [
        "function not in ('gelu', 'gelu_tanh')",
        "function != 'tanh' or dtype != 'int8' or "
        "(output_scale == 0.0078125 and output_zero_point == 0)",
        "function != 'exp' or dtype == 'float32'",
    ],
    "reduce_max": ["dtype != 'int16'"],
    "slice": ["not is_strided or shape_len < 5"],
    "resize2d": ["mode == 'nearest' or dtype != 'int16'"],
    "quantize": ["to_dtype != 'uint8'"],
    "cast": ["dtype != 'uint8' and to_dtype != 'uint8'"],
}

BINDINGS = {
    name: Binding(lines, rules, ["resolver"], extras=extras.split())
    for name, (lines, rules, extras) in _OPERATORS.items()
}
MICRO_BINDINGS = {
    name: Binding(lines, [*rules, *_ONLY_IN_MICRO.get(name, ())], extras=extras.split())
    for name, (lines, rules, extras) in _OPERATORS.items()
}
