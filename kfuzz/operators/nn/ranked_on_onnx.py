"""The operators whose ranks vary on ONNX Runtime, each as a model of one node or a few."""

from collections.abc import Callable, Sequence
from functools import partial

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding, Release
from kfuzz.operators.nn.facts import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.on_onnx import FIRST_WITH_OPSET, model_lines, node

OPSET, OPSET_OF_RMS_NORM = 21, 23
_FLOATS = "dtype in ('float32', 'float16')"
_NO_BFLOAT16 = "dtype != 'bfloat16'"
_ELEMENT_TYPES = {"float32": "FLOAT"}  # the others are their names in upper case
_ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "gelu": "Gelu",
    "hard_swish": "HardSwish",
    "exp": "Exp",
}


def _lines(
    case: CaseWithFacts, nodes: Sequence[str], opset: int = OPSET, **constants: str
) -> list[str]:
    """Each constant is given as the arguments of `np.array`."""
    domains = ["com.microsoft"] if any("com.microsoft" in each for each in nodes) else []
    return [
        *(f"{name} = np.array({text})" for name, text in constants.items()),
        *model_lines(case.facts | {"opset": opset}, nodes, [*case.inputs], [*constants], domains),
    ]


def _binary(operator: str, case: CaseWithFacts) -> list[str]:
    p = case.params
    if operator in ("Min", "Max") or case.facts["dtype"] != "int8":
        return _lines(case, [node(operator, "ab")])
    constants = {}
    for name in ("a", "b", "output"):
        constants[f"{name}_scale"] = f"{p[f'{name}_scale']}, np.float32"
        constants[f"{name}_zero_point"] = f"{p[f'{name}_zero_point']}, np.int8"
    names = [*constants]
    inputs = ["a", *names[:2], "b", *names[2:]]
    nodes = [node(f"QLinear{operator}", inputs, domain='"com.microsoft"')]
    return _lines(case, nodes, OPSET, **constants)


def _activation(case: CaseWithFacts) -> list[str]:
    function, dtype = case.params["function"], case.facts["dtype"]
    if function == "relu6":
        ends = {"low": f"0, np.{dtype}", "high": f"6, np.{dtype}"}
        return _lines(case, [node("Clip", ["x", *ends])], OPSET, **ends)
    graphs = {
        "leaky_relu": [node("LeakyRelu", "x", alpha=case.params["alpha"])],
        "gelu_tanh": [node("Gelu", "x", approximate='"tanh"')],
        "silu": [node("Sigmoid", "x", ["gate"]), node("Mul", ["x", "gate"])],
        "rsqrt": [node("Sqrt", "x", ["root"]), node("Reciprocal", ["root"])],
    }
    return _lines(case, graphs.get(function) or [node(_ACTIVATIONS[function], "x")])


def _reduction(operator: str, case: CaseWithFacts) -> list[str]:
    reduces = node(operator, ["x", "axes"], keepdims=str(int(case.params["keep_dims"])))
    return _lines(case, [reduces], axes=str(case.params["axes"]))


def _argmax(case: CaseWithFacts) -> list[str]:
    p = case.params
    finds = node("ArgMax", "x", ["index"], axis=p["axis"], keepdims=str(int(p["keep_dims"])))
    return _lines(case, [finds, node("Cast", ["index"], to="TensorProto.INT32")])


def _along_axis(operator: str, case: CaseWithFacts) -> list[str]:
    return _lines(case, [node(operator, [*case.inputs], axis=str(case.params["axis"]))])


def _norm(operator: str, opset: int, case: CaseWithFacts) -> list[str]:
    return _lines(case, [node(operator, [*case.inputs], epsilon=case.params["epsilon"])], opset)


def _transpose(case: CaseWithFacts) -> list[str]:
    return _lines(case, [node("Transpose", "x", perm=case.params["perm"])])


def _pad(case: CaseWithFacts) -> list[str]:
    p = case.params
    pads, value = str(p["pads_before"] + p["pads_after"]), f"{p['value']}, np.{case.facts['dtype']}"
    return _lines(case, [node("Pad", ["x", "pads", "value"])], pads=pads, value=value)


def _slice(case: CaseWithFacts) -> list[str]:
    starts, sizes, steps = (case.params[name] for name in ("starts", "sizes", "steps"))
    ends = [start + size * step for start, size, step in zip(starts, sizes, steps, strict=True)]
    nodes = [node("Slice", ["x", "starts", "ends", "axes", "steps"])]
    axes = list(range(len(starts)))
    return _lines(case, nodes, starts=str(starts), ends=str(ends), axes=str(axes), steps=str(steps))


def _resize(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    attributes = {
        "mode": '"nearest"' if facts["mode"] == "nearest" else '"linear"',
        "coordinate_transformation_mode": f'"{facts["coordinates"]}"',
        "nearest_mode": '"floor"'
        if facts["coordinates"] == "asymmetric"
        else '"round_prefer_ceil"',
    }
    sizes = [facts[name] for name in ("batch", "channels", "out_h", "out_w")]
    return _lines(
        case, [node("Resize", ["x", "", "", "sizes"], "y", **attributes)], sizes=str(sizes)
    )


def _linear_codes(operator: str, codes: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    scale, zero = f"{facts['scale']}, np.float32", f"{facts['zero_point']}, np.{facts[codes]}"
    return _lines(case, [node(operator, ["x", "scale", "zero"])], scale=scale, zero=zero)


def _cast(case: CaseWithFacts) -> list[str]:
    dtype = case.params["to_dtype"]
    element = _ELEMENT_TYPES.get(dtype, dtype.upper())
    return _lines(case, [node("Cast", "x", to=f"TensorProto.{element}")])


def _has_rms_norm(release: Release | None) -> list[str]:
    is_older = release is not None and release < FIRST_WITH_OPSET[OPSET_OF_RMS_NORM]
    return [_FLOATS, *(["False"] if is_older else [])]


def _binding(lines: Callable[[CaseWithFacts], list[str]], *rules: str, extras: str = "") -> Binding:
    return Binding(lines, [_NO_BFLOAT16, *rules], ["ort_optimize"], extras=extras.split())


_UNCLAMPED = f"{NO_LOW_CLAMP} and {NO_HIGH_CLAMP}"
_INTEGERS = "int8 int16 int32"
BINDINGS = {
    "add": _binding(partial(_binary, "Add"), _UNCLAMPED, extras="int8"),
    "sub": _binding(partial(_binary, "Sub")),
    "mul": _binding(partial(_binary, "Mul"), _UNCLAMPED, extras="int8"),
    "minimum": _binding(partial(_binary, "Min"), extras="int32"),
    "maximum": _binding(partial(_binary, "Max"), extras="int32"),
    "activation": _binding(_activation, extras="leaky_relu"),
    "reduce_sum": _binding(partial(_reduction, "ReduceSum")),
    "reduce_mean": _binding(partial(_reduction, "ReduceMean")),
    "reduce_max": _binding(partial(_reduction, "ReduceMax"), extras="int8 int32"),
    "argmax": _binding(_argmax, extras="int8 int32"),
    "softmax": _binding(partial(_along_axis, "Softmax")),
    "layer_norm": _binding(partial(_norm, "LayerNormalization", OPSET)),
    "rms_norm": Binding(
        partial(_norm, "RMSNormalization", OPSET_OF_RMS_NORM), _has_rms_norm, ["ort_optimize"]
    ),
    "transpose": _binding(_transpose, extras=_INTEGERS),
    "pad": _binding(_pad, extras="int8 int32"),
    "concat": _binding(partial(_along_axis, "Concat"), extras=_INTEGERS),
    "slice": _binding(_slice, extras=_INTEGERS),
    "gather": _binding(partial(_along_axis, "Gather"), extras=_INTEGERS),
    "resize2d": _binding(_resize, extras="int8"),
    "quantize": Binding(partial(_linear_codes, "QuantizeLinear", "to_dtype")),
    "dequantize": Binding(partial(_linear_codes, "DequantizeLinear", "dtype")),
    "cast": _binding(_cast, "to_dtype != 'bfloat16'"),
}
