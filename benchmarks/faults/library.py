"""Planted bugs of the element-wise, reduction, normalisation and layout kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.planted import Planted, Run, Wrong, reading, using
from kfuzz.core.case import Array, Case
from kfuzz.refs import functions

F32 = np.float32
INT8 = "dtype == 'int8'"


def keys_of(plant: Planted) -> dict[str, Any]:
    return {"extras": ("int8",)} if INT8 in plant.when else {}


def plant(kernel: str, name: str, when: str, wrong: Wrong) -> Planted:
    return Planted(name, FAMILIES.get(kernel, "Layout and formats"), when, wrong, f"nn.{kernel}")


FAMILIES = {
    **dict.fromkeys(("add", "sub", "mul", "minimum", "maximum", "activation"), "Element-wise"),
    **dict.fromkeys(("reduce_sum", "reduce_mean", "reduce_max", "argmax"), "Reductions"),
    **dict.fromkeys(("softmax", "layer_norm", "rms_norm"), "Normalisation"),
}


def formula(compute: Callable[..., Any]) -> Wrong:
    """Compute the output with `compute`, from the parameters and the inputs in float32."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        inputs = {name: array.astype(F32) for name, array in case.inputs.items()}
        return np.asarray(compute(**inputs, **case.params)).astype(y.dtype).reshape(y.shape)

    return wrong


def tail_unwritten(lanes: int) -> Wrong:
    """Leave the flat output unwritten after its last whole vector."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        flat = y.flatten()
        flat[len(flat) // lanes * lanes :] = 0
        return flat.reshape(y.shape)

    return wrong


def summed_up_to(length: Callable[[int], int]) -> Wrong:
    """Sum only the first `length(n)` of the `n` elements of the last axis."""
    return reading("x", lambda x: np.where(np.arange(x.shape[-1]) < length(x.shape[-1]), x, 0))


def swapped(case: Case, run: Run, y: Array) -> Array:
    return run(Case(case.kernel, case.params, {"a": case.inputs["b"], "b": case.inputs["a"]}))["y"]


def repeated_flat(a: Array, b: Array, **_: Any) -> Array:
    return a + np.resize(b, np.broadcast_shapes(a.shape, b.shape))


def naive_softmax(x: Array, axis: int, **_: Any) -> Array:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def softmax_from_zero(x: Array, axis: int, **_: Any) -> Array:
    return naive_softmax(x - x.max(axis, keepdims=True, initial=0), axis)


def softmax_without_tail(x: Array, **_: Any) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers[..., : x.shape[-1] // 8 * 8].sum(-1, keepdims=True)


def softmax_with_padding(x: Array, **_: Any) -> Array:
    pads = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % 16)]
    return functions.softmax(np.pad(x, pads))[..., : x.shape[-1]]


def norm(root: Callable[[Array, float, int], Array], is_centred: bool = True) -> Wrong:
    """Normalise with `root(variance, epsilon, row_length)` as the divisor."""

    def compute(x: Array, weight: Array, epsilon: float, bias: Any = 0, **_: Any) -> Array:
        x = x.astype(float)
        x -= x.mean(-1, keepdims=True) * is_centred
        return x / root((x * x).mean(-1, keepdims=True), epsilon, x.shape[-1]) * weight + bias

    return formula(compute)


def last_maximum(x: Array, axis: int, **_: Any) -> Array:
    return x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)


def with_params(change: Callable[..., dict[str, Any]]) -> Wrong:
    def wrong(case: Case, run: Run, y: Array) -> Array:
        made = run(Case(case.kernel, case.params | change(**case.params), case.inputs))["y"]
        return made.reshape(y.shape) if made.size == y.size else made

    return wrong


def corner_tile_unwritten(case: Case, run: Run, y: Array) -> Array:
    y = y.copy()
    y[len(y) // 8 * 8 :, y.shape[1] // 8 * 8 :] = 0
    return y


# fmt: off
BUGS = (
    plant("add", "tail of a vector of 16 unwritten", "outputs > 16", tail_unwritten(16)),
    plant("add", "broadcast as a flat repeat", "b_is_broadcast", formula(repeated_flat)),
    plant("sub", "operands swapped for a scalar", "a_elements == 1 and outputs > 1", swapped),
    plant("sub", "operands swapped for the lower rank", "a_shape_len < b_shape_len", swapped),
    plant("mul", "fifth axis of b not advanced", "b_shape_len == 5", reading("b", lambda b: b[:1])),
    plant("add", "zero point of a taken for b's", INT8, using(b_zero_point="a_zero_point")),
    plant("mul", "no lower clamp in a broadcast", f"{INT8} and b_is_broadcast", using(act_min="-128")),
    plant("maximum", "first row of a for all", "a_is_broadcast and b_is_broadcast and a_shape_len > 1", reading("a", lambda a: a[..., :1, :])),
    plant("minimum", "tail of a long row unwritten", "row > 1024", tail_unwritten(64)),
    plant("activation", "GELU is its tanh form", "function == 'gelu'", using(function="'gelu_tanh'")),
    plant("activation", "tanh overflows", "function == 'tanh'", formula(lambda x, **_: np.where(x > 44, np.nan, np.tanh(x)))),
    plant("activation", "sigmoid's input clamped to 8", "function == 'sigmoid'", reading("x", lambda x: x.astype(F32).clip(-8, 8))),
    plant("activation", "ReLU6 has no top", f"{INT8} and function == 'relu6'", using(function="'relu'")),
    plant("activation", "hard swish's sixth is 0.1667", "function == 'hard_swish'", formula(lambda x, **_: x * (x + 3).clip(0, 6) * 0.1667)),
    plant("activation", "a table's first entry is its last", f"{INT8} and function == 'tanh'", reading("x", lambda x: np.where(x == -128, 127, x))),
    plant("reduce_sum", "tail of a row left out", "reduces_last and shape_last > 8", summed_up_to(lambda n: n // 8 * 8)),
    plant("reduce_sum", "a row read only to 4,096", "reduces_last", summed_up_to(lambda n: 4096)),
    plant("reduce_sum", "axes with a gap taken as neighbours", "axes_len == 2 and axes1 > axes0 + 1", with_params(lambda axes, **_: {"axes": [axes[0], axes[0] + 1]})),
    plant("reduce_mean", "divided by the last axis only", "axes_len > 1", formula(lambda x, axes, **_: x.sum(tuple(axes)) / x.shape[axes[-1]])),
    plant("reduce_mean", "zero point left in", f"{INT8} and not reduces_last", using(input_zero_point="0")),
    plant("reduce_max", "starts at 0", "not reduces_last", formula(lambda x, axes, **_: x.max(tuple(axes), initial=0))),
    plant("reduce_max", "last of an odd row left out", "reduces_last and shape_last > 16 and shape_last % 2 == 1", reading("x", lambda x: np.concatenate([x[..., :-1], x[..., :1]], -1))),
    plant("argmax", "takes the last maximum", "terms > 8", formula(last_maximum)),
    plant("argmax", "index kept in a byte", "True", formula(lambda x, axis, **_: x.argmax(axis) % 256)),
    plant("softmax", "maximum not subtracted", "not reduces_last", formula(naive_softmax)),
    plant("softmax", "maximum starts at 0", "dtype == 'float32'", formula(softmax_from_zero)),
    plant("softmax", "tail left out of the total", "reduces_last and terms > 8", formula(softmax_without_tail)),
    plant("softmax", "padding counts in the total", "reduces_last", formula(softmax_with_padding)),
    plant("softmax", "always the last axis", "shape_len > 3", using(axis="shape_len - 1")),
    plant("layer_norm", "epsilon outside the root", "True", norm(lambda v, e, n: np.sqrt(v) + e)),
    plant("layer_norm", "variance over n - 1", "shape_last > 32", norm(lambda v, e, n: np.sqrt(v * n / (n - 1) + e))),
    plant("layer_norm", "bias left out of a single row", "has_bias and rows == 1", reading("bias", lambda b: 0)),
    plant("rms_norm", "epsilon fixed", "True", using(epsilon="0.00001")),
    plant("rms_norm", "divided by the padded length", "shape_last > 16", norm(lambda v, e, n: np.sqrt(v * n / (n + -n % 16) + e), False)),
    plant("transpose", "inverse permutation", "True", with_params(lambda perm, **_: {"perm": np.argsort(perm).tolist()})),
    plant("transpose", "corner tile unwritten", "shape_len == 2 and perm0 == 1 and shape0 > 8 and shape1 > 8", corner_tile_unwritten),
    plant("pad", "value ignored", "dtype == 'float16'", using(value="0.0")),
    plant("pad", "ends swapped in five axes", "shape_len == 5", with_params(lambda pads_before, pads_after, **_: {"pads_before": pads_after, "pads_after": pads_before})),
    plant("concat", "third input left out of the last axis", "has_c and joins_last", reading("c", lambda c: 0)),
    plant("slice", "last step ignored", "True", with_params(lambda steps, **_: {"steps": [*steps[:-1], 1]})),
    plant("gather", "index kept in a byte", "True", reading("indices", lambda i: i % 256)),
    plant("resize2d", "half-pixel offset left out", "mode == 'bilinear' and coordinates == 'half_pixel'", using(coordinates="'asymmetric'")),
    plant("quantize", "wraps instead of saturating", "to_dtype == 'int8'", formula(lambda x, scale, zero_point, **_: (np.rint(x / scale) + zero_point).astype(np.int64))),
    plant("cast", "bfloat16 is cut, not rounded", "to_dtype == 'bfloat16' and dtype == 'float32'", formula(lambda x, **_: (x.view(np.int32) & -(2**16)).view(F32))),
)
# fmt: on
