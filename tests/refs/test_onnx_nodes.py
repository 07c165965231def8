"""The matrix kernels against ONNX's node tests. `pytest -m slow -s` prints the counts.

A test is restated only where that is exact, as by a reshape. A feature that a kernel lacks is never
emulated, since the emulation would be what is tested.
"""

import math
from collections import Counter

import numpy as np
import pytest
from onnx_nodes import NotExpressible, node_tests

import kfuzz


def evaluate(kernel, params, **inputs):
    present = {name: array.copy() for name, array in inputs.items() if array is not None}
    if not all(array.size for array in present.values()):
        raise NotExpressible("an empty tensor")
    return kfuzz.evaluate(kfuzz.Case(kernel, params, present))["y"]


def only_attributes(test, known, defaults):
    for name, value in test.attributes.items():
        if name not in known and value != defaults.get(name):
            raise NotExpressible(name)


def product(a, b, params, **scales):
    """A vector is one row on the left, and one column on the right."""
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    y = evaluate("nn.matmul", params, a=left, b=right, **scales)
    return y.squeeze(tuple(axis for axis, each in ((-2, a), (-1, b)) if each.ndim == 1))


def matmul(test):
    return product(*test.inputs, {})


def gemm(test):
    only_attributes(test, ("transA", "transB"), {"alpha": 1, "beta": 1})
    a, b, c = test.padded_inputs(3)
    transpose_a, transpose_b = (bool(test.attributes.get(name)) for name in ("transA", "transB"))
    if c is not None and math.prod(c.shape[:-1]) > 1:
        raise NotExpressible("a bias for each row")
    x, weight = a.swapaxes(-2, -1) if transpose_a else a, b if transpose_b else b.T
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    bias = None if c is None else np.broadcast_to(c.ravel(), len(weight))
    y = evaluate("nn.fully_connected", {}, x=rows, weight=weight, bias=bias)
    return y.reshape(*x.shape[:-1], len(weight))


def signed(values):
    """uint8 as int8. Moving a tensor and its zero point alike keeps their difference."""
    return (values.astype(int) - 128).astype(np.int8) if values.dtype == np.uint8 else values


def zero_points(**given):
    if any(each is not None and each.size > 1 for each in given.values()):
        raise NotExpressible("a zero point for each row or column")
    return {f"{name}_zero_point": signed(each).item() for name, each in given.items()}


def matmul_integer(test):
    a, b, a_zero, b_zero = test.inputs
    params = zero_points(a=a_zero, b=b_zero) | {"out_dtype": "int32"}
    return product(signed(a), signed(b), params)


def qlinear_matmul(test):
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = test.inputs
    params = zero_points(a=a_zero, b=b_zero, output=y_zero) | {"per_tensor": True}
    fraction, shift = math.frexp(a_scale.item() * b_scale.item() / y_scale.item())
    scales = {"multiplier": np.int32([round(fraction * 2**31)]), "shift": np.int32([shift])}
    y = product(signed(a), signed(b), params, **scales)
    return (y.astype(int) + 128).astype(np.uint8) if y_zero.dtype == np.uint8 else y


def by_head(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def mask_of(mask, q_length, kv_length):
    """Its parameters, and the mask with four axes."""
    if mask is None:
        return {}, None
    if mask.shape[-1] < kv_length:
        raise NotExpressible("a mask that is shorter than the keys")
    batch, heads = (1, 1, 1, *mask.shape)[-4:-2]
    is_boolean = mask.dtype == bool
    params = {
        "mask_kind": "boolean" if is_boolean else "additive",
        "mask_per_batch": batch > 1,
        "mask_per_head": heads > 1,
    }
    whole = np.broadcast_to(mask[..., :kv_length], (batch, heads, q_length, kv_length))
    return params, whole.astype(np.uint8) if is_boolean else whole


def attention(test):
    # The last two choose a further output, and a precision that the reference exceeds.
    known = ("scale", "is_causal", "q_num_heads", "kv_num_heads")
    known += ("qk_matmul_output_mode", "softmax_precision")
    only_attributes(test, known, {"softcap": 0, "left_window_size": -1, "right_window_size": -1})
    attributes = test.attributes
    queries, k, v, mask, past_k, past_v, lengths = test.padded_inputs(7)
    q = by_head(queries, attributes.get("q_num_heads"))
    k, v = (by_head(each, attributes.get("kv_num_heads")) for each in (k, v))
    if v.shape != k.shape:
        raise NotExpressible("another head size for the values")
    offset = 0
    if past_k is not None:
        offset = past_k.shape[2]
        k, v = np.concatenate([past_k, k], axis=2), np.concatenate([past_v, v], axis=2)
    if lengths is not None:
        if len(set(lengths)) > 1:
            raise NotExpressible("a length of keys for each sequence")
        offset = int(lengths[0]) - q.shape[2]
        k, v = k[:, :, : lengths[0]], v[:, :, : lengths[0]]
    params, mask = mask_of(mask, q.shape[2], k.shape[2])
    params["scale"] = attributes.get("scale", q.shape[3] ** -0.5)
    if attributes.get("is_causal"):
        if offset < 0:
            raise NotExpressible("a negative causal offset")
        params |= {"causal": True, "causal_offset": offset}
    y = evaluate("nn.attention", params, q=q, k=k, v=v, mask=mask)
    return y if queries.ndim == 4 else y.swapaxes(1, 2).reshape(queries.shape)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op_type", "restated"),
    [
        ("MatMul", matmul),
        ("Gemm", gemm),
        ("MatMulInteger", matmul_integer),
        ("QLinearMatMul", qlinear_matmul),
        ("Attention", attention),
    ],
)
def test_the_reference_agrees_with_onnx(op_type, restated):
    right, wrong, lacking = [], [], Counter()
    for test in node_tests(op_type):
        try:
            (right if test.agrees_with(restated(test)) else wrong).append(test.name)
        except NotExpressible as feature:
            lacking[str(feature)] += 1
    print(f"\n{op_type}: {len(right)} right, {len(wrong)} wrong, not expressible: {dict(lacking)}")
    if not (right or wrong or lacking):
        pytest.skip(f"this release of onnx has no {op_type}")
    assert not wrong
    assert len(right) > lacking.total()  # or a slip above could excuse them all
