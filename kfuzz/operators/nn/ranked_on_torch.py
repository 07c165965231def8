"""The operators whose ranks vary as PyTorch's functions."""

from collections.abc import Callable
from functools import partial

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.on_torch import to_numpy

Call = str | Callable[[CaseWithFacts], str]  # a text has its parameters in braces

_ACTIVATIONS = {
    "relu": "F.relu(x)",
    "relu6": "F.relu6(x)",
    "leaky_relu": "F.leaky_relu(x, {alpha})",
    "gelu": "F.gelu(x)",
    "gelu_tanh": 'F.gelu(x, approximate="tanh")',
    "silu": "F.silu(x)",
    "hard_swish": "F.hardswish(x)",
    **{name: f"torch.{name}(x)" for name in ("sigmoid", "tanh", "exp", "rsqrt")},
}
_RESIZE_MODES = {
    ("nearest", "asymmetric"): 'mode="nearest"',
    ("nearest", "half_pixel"): 'mode="nearest-exact"',
    ("bilinear", "half_pixel"): 'mode="bilinear"',
    ("bilinear", "align_corners"): 'mode="bilinear", align_corners=True',
}
_QUANTIZED_TYPES = {"int8": "torch.qint8", "uint8": "torch.quint8"}


def _tensor(name: str, dtype: str) -> str:
    if dtype == "bfloat16":  # PyTorch's own conversion would change the bits of a NaN
        return f"torch.tensor(np.int16({name}.view(np.int32) >> 16)).view(torch.bfloat16)"
    return f"torch.tensor({name})"


def _lines(call: Call, case: CaseWithFacts) -> list[str]:
    facts, (first, *_) = case.facts, case.inputs
    lines = [f"{name} = {_tensor(name, array.dtype.name)}" for name, array in case.inputs.items()]
    if facts["reversed_axes"]:
        order = list(reversed(range(case.inputs[first].ndim)))
        lines.append(f"{first} = {first}.permute({order}).contiguous().permute({order})")
    text = call if isinstance(call, str) else call(case)
    dtype = facts["y_dtype" if "y_dtype" in facts else "dtype"]
    return [*lines, f"y = {text.format_map(case.params)}", to_numpy(dtype)]


def _activation(case: CaseWithFacts) -> str:
    return _ACTIVATIONS[case.params["function"]]


def _layer_norm(case: CaseWithFacts) -> str:
    return f"F.layer_norm(x, weight.shape, {', '.join([*case.inputs][1:])}, eps={{epsilon}})"


def _pad(case: CaseWithFacts) -> str:
    pairs = zip(case.params["pads_before"], case.params["pads_after"], strict=True)
    from_last = [pad for pair in reversed(list(pairs)) for pad in pair]
    return f"F.pad(x, {from_last}, value={{value}})"


def _concat(case: CaseWithFacts) -> str:
    return f"torch.cat([{', '.join(case.inputs)}], {{axis}})"


def _slice(case: CaseWithFacts) -> str:
    each = zip(*(case.params[name] for name in ("starts", "sizes", "steps")), strict=True)
    return f"x[{', '.join(f'{at}:{at + n * step}:{step}' for at, n, step in each)}].contiguous()"


def _gather(case: CaseWithFacts) -> str:
    shape, axis = case.inputs["x"].shape, case.params["axis"]
    result = (*shape[:axis], *case.inputs["indices"].shape, *shape[axis + 1 :])
    return f"x.index_select({axis}, indices.flatten()).reshape({result})"


def _resize(case: CaseWithFacts) -> str:
    mode = _RESIZE_MODES[case.params["mode"], case.params["coordinates"]]
    return f"F.interpolate(x, ({{out_h}}, {{out_w}}), {mode})"


def _quantize(case: CaseWithFacts) -> str:
    dtype = _QUANTIZED_TYPES[case.params["to_dtype"]]
    return f"torch.quantize_per_tensor(x, {{scale}}, {{zero_point}}, {dtype}).int_repr()"


def _binding(call: Call, *rules: str, extras: str = "") -> Binding:
    return Binding(partial(_lines, call), rules, ["reversed_axes"], extras=extras.split())


_INTEGERS = "int8 int16 int32"
BINDINGS = {
    **{name: _binding(f"torch.{name}(a, b)") for name in ("add", "sub", "mul")},
    **{name: _binding(f"torch.{name}(a, b)", extras=_INTEGERS) for name in ("minimum", "maximum")},
    "activation": _binding(_activation, extras="leaky_relu"),
    "reduce_sum": _binding("x.sum({axes}, keepdim={keep_dims})"),
    "reduce_mean": _binding("x.mean({axes}, keepdim={keep_dims})"),
    "reduce_max": _binding("x.amax({axes}, keepdim={keep_dims})", extras=_INTEGERS),
    "argmax": _binding("x.argmax({axis}, keepdim={keep_dims}).int()", extras=_INTEGERS),
    "softmax": _binding("F.softmax(x, {axis})"),
    "layer_norm": _binding(_layer_norm),
    "rms_norm": _binding("F.rms_norm(x, weight.shape, weight, {epsilon})"),
    "transpose": _binding("x.permute({perm}).contiguous()", extras=_INTEGERS),
    "pad": _binding(_pad, extras=_INTEGERS),
    "concat": _binding(_concat, extras=_INTEGERS),
    "slice": _binding(_slice, extras=_INTEGERS),
    "gather": _binding(_gather, extras=_INTEGERS),
    "resize2d": _binding(
        _resize, "coordinates != ('align_corners' if mode == 'nearest' else 'asymmetric')"
    ),
    "quantize": _binding(_quantize, "to_dtype != 'int16'"),
    "dequantize": _binding(
        "torch._make_per_tensor_quantized_tensor(x, {scale}, {zero_point}).dequantize()",
        "dtype != 'int16'",
    ),
    "cast": _binding("x.to(torch.{to_dtype})"),
}
