"""The operators whose ranks vary as JAX's functions. It has none that quantises or dequantises."""

from collections.abc import Callable
from functools import partial

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding

Call = str | Callable[[CaseWithFacts], str]  # a text has its parameters in braces

_ACTIVATIONS = {
    **{name: f"jax.nn.{name}(x)" for name in ("relu", "relu6", "sigmoid", "silu", "hard_swish")},
    **{name: f"lax.{name}(x)" for name in ("tanh", "exp", "rsqrt")},
    "leaky_relu": "jax.nn.leaky_relu(x, {alpha})",
    "gelu": "jax.nn.gelu(x, approximate=False)",
    "gelu_tanh": "jax.nn.gelu(x, approximate=True)",
}
_INTEGERS = ("int8", "int16", "int32")


def _lines(call: Call, case: CaseWithFacts) -> list[str]:
    text = call if isinstance(call, str) else call(case)
    return [f"y = {text.format_map(case.params)}"]


def _activation(case: CaseWithFacts) -> str:
    return _ACTIVATIONS[case.params["function"]]


def _layer_norm(case: CaseWithFacts) -> str:
    bias = " + bias" if "bias" in case.inputs else ""
    return "jax.nn.standardize(x, epsilon={epsilon}) * weight" + bias


def _pad(case: CaseWithFacts) -> str:
    pads = list(zip(case.params["pads_before"], case.params["pads_after"], strict=True))
    return f"jnp.pad(x, {pads}, constant_values={{value}})"


def _concat(case: CaseWithFacts) -> str:
    return f"jnp.concatenate([{', '.join(case.inputs)}], {{axis}})"


def _slice(case: CaseWithFacts) -> str:
    each = zip(*(case.params[name] for name in ("starts", "sizes", "steps")), strict=True)
    ends = [start + (size - 1) * step + 1 for start, size, step in each]
    return f"lax.slice(x, {{starts}}, {ends}, {{steps}})"


def _binding(call: Call, *rules: str, extras: tuple[str, ...] = ()) -> Binding:
    return Binding(partial(_lines, call), rules, extras=extras)


BINDINGS = {
    "add": _binding("jnp.add(a, b)"),
    "sub": _binding("jnp.subtract(a, b)"),
    "mul": _binding("jnp.multiply(a, b)"),
    **{name: _binding(f"jnp.{name}(a, b)", extras=_INTEGERS) for name in ("minimum", "maximum")},
    "activation": _binding(_activation, extras=("leaky_relu",)),
    "reduce_sum": _binding("jnp.sum(x, {axes}, keepdims={keep_dims})"),
    "reduce_mean": _binding("jnp.mean(x, {axes}, keepdims={keep_dims})"),
    "reduce_max": _binding("jnp.max(x, {axes}, keepdims={keep_dims})", extras=_INTEGERS),
    # In JAX's 64-bit mode, the index is an int64.
    "argmax": _binding("jnp.int32(jnp.argmax(x, {axis}, keepdims={keep_dims}))", extras=_INTEGERS),
    "softmax": _binding("jax.nn.softmax(x, {axis})"),
    "layer_norm": _binding(_layer_norm),
    # About a mean of 0, the variance is the mean square.
    "rms_norm": _binding("jax.nn.standardize(x, mean=0.0, epsilon={epsilon}) * weight"),
    "transpose": _binding("jnp.transpose(x, {perm})", extras=_INTEGERS),
    "pad": _binding(_pad, extras=_INTEGERS),
    "concat": _binding(_concat, extras=_INTEGERS),
    "slice": _binding(_slice, extras=_INTEGERS),
    "gather": _binding("jnp.take(x, indices, {axis})", extras=_INTEGERS),
    "resize2d": _binding(
        'jax.image.resize(x, (*x.shape[:2], {out_h}, {out_w}), "{mode}", antialias=False)',
        "coordinates == 'half_pixel'",
    ),
    "cast": _binding("x.astype(jnp.{to_dtype})"),
}
