"""Versions of the CV18xx depthwise kernel with bugs in accumulation, shifting or rounding."""

from collections.abc import Callable

import numpy as np

from faults.planted import Run, Wrong
from kfuzz.core.case import Array, Case
from kfuzz.operators.cv18xx.oracles import low_byte
from kfuzz.operators.registry import KERNELS
from kfuzz.refs import formats
from kfuzz.refs.cv18xx import narrow_bf16, narrow_int8
from kfuzz.refs.window import taps
from kfuzz.space.reading import facts_of
from kfuzz.strategies.images import window_at


def _terms(case: Case, flush_weights: bool = True) -> tuple[Array, Array]:
    """Return every product, as [tap, n, c, h, w], and the bias."""
    p, x = case.params, case.inputs["x"]
    constant: float
    if x.dtype == formats.BFLOAT16:
        x, fill = formats.flush(x.astype(np.float32)), float(formats.bf16_from_bits(p["ins_fp"]))
        fill *= abs(fill) >= formats.FLOAT32_TINY
        constant = float(formats.bf16_from_bits(p["weight_const_fp"]))
    else:
        x, fill = x.astype(np.int64), low_byte(p["ins_val"], x.dtype.kind == "i")
        constant = low_byte(p["weight_const"], p["weight_const_signed"])
    view = taps(x, window_at(facts_of(KERNELS[case.kernel].signature, case)), fill)
    weight = case.inputs.get("weight", np.full((1, 1, 1, 1), constant)).astype(x.dtype)
    if x.dtype == np.float32 and flush_weights:
        weight = formats.flush(weight)
    products = view * weight.transpose(2, 3, 0, 1)[..., None, None]
    bias = case.inputs.get("bias", np.zeros(1)).astype(x.dtype)[:, None, None]
    return products.reshape(-1, *products.shape[2:]), bias


def summing(add: Callable[[Array, Array], Array]) -> Wrong:
    """Return an 8-bit kernel that accumulates its products and bias with `add`."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        p = case.params
        return narrow_int8(add(*_terms(case)), p["rshift"], p["relu"], y.dtype)

    return wrong


def shifting(shift: Callable[[Array, int], Array]) -> Wrong:
    """Return an 8-bit kernel that shifts its accumulator with `shift`."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        products, bias = _terms(case)
        sums = (products.sum(axis=0) + bias).astype(np.int32).astype(np.int64)
        return narrow_int8(shift(sums, case.params["rshift"]), 0, case.params["relu"], y.dtype)

    return wrong


def pairs_saturate(products: Array, bias: Array) -> Array:
    """Saturate each pair of products to 16 bits, as x86's multiply-add of bytes does."""
    pairs = np.add.reduceat(products, np.arange(0, len(products), 2))
    total: Array = pairs.clip(-(2**15), 2**15 - 1).sum(axis=0) + bias
    return total


def adding(
    add: Callable[[Array, Array], Array] = formats.add_toward_zero,
    order: Callable[[list[Array]], list[Array]] = list,
    narrow: Callable[[Array, bool], Array] = narrow_bf16,
    flush_weights: bool = True,
    overflow_sticks: bool = True,
) -> Wrong:
    """Return a bf16 kernel with one of its steps replaced."""

    def wrong(case: Case, run: Run, y: Array) -> Array:
        products, bias = _terms(case, flush_weights)
        total = np.zeros(products.shape[1:], np.float32)
        for term in order([*formats.flush(products), formats.flush(bias)]):
            total = formats.flush(add(total, term))
            if overflow_sticks:
                total[np.maximum(np.abs(total), np.abs(term)) >= formats.FLOAT32_MAX] = np.nan
            elif np.isfinite(term).all():
                total = total.clip(-formats.FLOAT32_MAX, formats.FLOAT32_MAX)
        return narrow(total, case.params["relu"])

    return wrong


def ties_away(sums: Array, relu: bool) -> Array:
    on_tie = (sums.view(np.uint32) & 0xFFFF) == 0x8000
    return narrow_bf16((sums.view(np.uint32) + on_tie).view(np.float32), relu)


def signed_saturation(sums: Array, relu: bool) -> Array:
    """A sum that rounds to -Inf keeps its sign."""
    return narrow_bf16(np.maximum(sums, -formats.BF16_MAX), relu)


class StaleBias:
    """A kernel that reuses the last call's bias when a call with as many channels has none."""

    def __init__(self) -> None:
        self.bias: Array | None = None

    def __call__(self, case: Case, run: Run, y: Array) -> Array:
        stale, self.bias = self.bias, case.inputs.get("bias")
        fits = stale is not None and len(stale) == y.shape[1] and stale.itemsize == 2 * y.itemsize
        if self.bias is not None or stale is None or not fits:
            return y
        return run(Case(case.kernel, case.params, case.inputs | {"bias": stale}))["y"]
