"""The oracles of the Zynq kernels: a float64 reference, with error bounds for the target."""

from functools import partial

import numpy as np

from kfuzz.core.case import Array, Case, Tensors
from kfuzz.core.errors import Fault
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.devices.zynq.drivers import Arithmetic
from kfuzz.operators.kernel import Settings
from kfuzz.operators.zynq import bounds
from kfuzz.operators.zynq.bounds import SINGLE, Affine, Linear
from kfuzz.refs import convolution as refs
from kfuzz.refs.window import Axis, Window, taps

BATCH_NORM = ("bn_scale", "bn_bias", "bn_mean", "bn_variance")

_ignore_float_errors = np.errstate(all="ignore")  # overflow is a valid result here


def _window(case: Case, kernel: tuple[int, ...]) -> Window:
    def axis(a: str, size: int) -> Axis:
        get = case.params.get
        pad = get(f"pad_{a}", 0)
        return Axis(size, get(f"stride_{a}", 1), get(f"dilation_{a}", 1), pad, pad)

    return Window(*map(axis, "hw", kernel))


def _real(case: Case) -> Tensors:
    return {name: array.astype(np.float64) for name, array in case.inputs.items()}


def _affine(case: Case, inputs: Tensors, filters: int) -> Affine:
    zeros = np.zeros(filters)
    bias = inputs.get("bias", zeros)
    if "bn_scale" not in inputs:
        return Affine(inputs.get("scale", zeros + 1), bias, zeros, zeros)
    bn_scale, shift, mean, variance = (inputs[name] for name in BATCH_NORM)
    epsilon = float(np.float32(case.params["epsilon"]))
    scale, offset = refs.fold_batch_norm(bias, bn_scale, shift, mean, variance, epsilon)
    # The scale takes three roundings (add, square root, divide), and the offset three more.
    offset_error = 6 * SINGLE * (np.abs(shift) + np.abs((bias - mean) * scale))
    return Affine(scale, offset, 3 * SINGLE * np.abs(scale), offset_error)


def _result(
    case: Case, exact: Array, error: Array | float, dtype: type = np.float16
) -> Expectation:
    y = bounds.stored(exact, error, case.params.get("relu", False), dtype)
    assert y.low is not None and y.high is not None
    sizes = np.abs(exact)
    events = {
        "compared_exactly": bool((y.low == y.high).all()),
        "negative_result": bool(exact.min() < 0),
        "overflows": bool(sizes.max() > bounds.HALF_MAX),
        "subnormal_result": bool(((sizes < 2.0**-14) & (sizes > 0)).any()),
        "zero_result": bool(sizes.max() == 0),
    }
    if "weight" in case.inputs:
        in_use = case.inputs["weight"].any(axis=(1, 2, 3))
        events |= {"zero_filter": not in_use.all(), "zero_weights": not in_use.any()}
    return Expectation({"y": y}, events)


def _quantised(
    case: Case, settings: Settings, linear: Linear, window: Window | None
) -> Expectation:
    inputs = _real(case)
    x, weight = inputs["x"], inputs["weight"]
    arithmetic = Arithmetic(**settings)
    max_channels, partial_sums = arithmetic.split_channels, None
    if window and max_channels and x.shape[1] == weight.shape[1] > max_channels and x.shape[3] == 1:
        partial_sums = partial(_widest_run, x, weight, window)
    affine = _affine(case, inputs, len(weight))
    return _result(case, *bounds.quantised_dot(linear, x, weight, affine, arithmetic, partial_sums))


def _widest_run(x: Array, weight: Array, window: Window) -> Array:
    """Return, for each output, the largest magnitude of its sum over any range of channels."""
    totals = np.einsum("ijnchw,ocij->cnohw", taps(x, window, 0), weight).cumsum(axis=0)
    widest: Array = totals.max(axis=0, initial=0) - totals.min(axis=0, initial=0)
    return widest


@_ignore_float_errors
def conv(case: Case, settings: Settings) -> Expectation:
    window = _window(case, case.inputs["weight"].shape[2:])
    linear = partial(refs.conv2d, window=window, groups=case.params["groups"])
    return _quantised(case, settings, linear, window)


@_ignore_float_errors
def fc(case: Case, settings: Settings) -> Expectation:
    window = _window(case, case.inputs["weight"].shape[2:])
    return _quantised(case, settings, partial(refs.conv2d, window=window), None)


@_ignore_float_errors
def deconv(case: Case, settings: Settings) -> Expectation:
    window = _window(case, case.inputs["weight"].shape[2:])
    return _quantised(case, settings, partial(refs.conv_transpose2d, window=window), None)


@_ignore_float_errors
def dwconv(case: Case, settings: Settings) -> Expectation:
    """The oracle of `zynq.dwconv`, and of `zynq.scale`, which is the same with weights of 1."""
    inputs = _real(case)
    x = inputs["x"]
    weight = inputs.get("weight", np.ones((x.shape[1], 1, 1, 1)))
    linear = partial(refs.conv2d, window=_window(case, weight.shape[2:]), groups=x.shape[1])
    return _result(case, *bounds.half_dot(linear, x, weight, _affine(case, inputs, len(weight))))


@_ignore_float_errors
def pool(case: Case, settings: Settings) -> Expectation:
    x, kernel = case.inputs["x"], (case.params["kernel_h"], case.params["kernel_w"])
    window = _window(case, kernel)
    if case.params["mode"] == "max":
        return _result(case, refs.max_pool2d(x, window), 0)
    mean, mean_size = refs.avg_pool2d(x, window), refs.avg_pool2d(np.abs(x), window)
    return _result(case, mean, bounds.mean_error(mean, mean_size, kernel[0] * kernel[1]))


@_ignore_float_errors
def ew_add(case: Case, settings: Settings) -> Expectation:
    inputs = _real(case)
    c0, c1 = (float(np.float16(case.params[name])) for name in ("const0", "const1"))
    exact = c0 * inputs["x0"] + c1 * inputs["x1"]
    if c0 == c1 == 1:
        # float32 has more than twice float16's precision, so rounding twice changes no sum.
        return _result(case, exact, 0)
    # float32 holds each product exactly, so only their sum is rounded before it is stored.
    return _result(case, exact, np.abs(exact.astype(np.float32) - exact))


@_ignore_float_errors
def bypass(case: Case, settings: Settings) -> Expectation:
    return _result(case, _real(case)["x"], 0, np.dtype(case.params["out_dtype"]).type)


def concat(case: Case, settings: Settings) -> Expectation:
    parts = [case.inputs[f"x{i}"] for i in range(len(case.inputs))]
    return Expectation({"y": Expected(np.concatenate(parts, axis=1))})


def split(case: Case, settings: Settings) -> Expectation:
    parts = np.split(case.inputs["x"], np.cumsum(case.params["sections"])[:-1], axis=1)
    return Expectation({f"y{i}": Expected(part.copy()) for i, part in enumerate(parts)})


@_ignore_float_errors
def check_pairs(outputs: Tensors, tight: bool = True) -> None:
    """Check each output's scale pair, which must be (m / 127, 127 / m) for its max magnitude m.

    The next convolution quantises with this pair, and clips whatever exceeds m. If not `tight`, m
    may be larger. A target does not have to report pairs at all.
    """
    slack = 1 + 4 * SINGLE  # a pair may be derived from another, and both are rounded
    for name, y in outputs.items():
        pair = outputs.get(f"{name}.scale")
        if pair is None:
            continue
        if pair.shape != (2,):
            raise Fault(f"{name}.scale is {list(pair.shape)}, not [2]", "scale-pair")
        largest = float(np.abs(y.astype(np.float64)).max())
        first, second = pair.astype(np.float64)
        covers = largest <= first * 127 * slack and (not tight or first * 127 <= largest * slack)
        reciprocal = 1 / first / slack <= second <= 1 / first * slack
        if np.isfinite(largest) and not (covers and reciprocal):
            message = (
                f"the scale pair of {name} is ({first:.7g}, {second:.7g}), but its largest "
                f"magnitude of {largest:.7g} makes ({largest / 127:.7g}, "
                f"{np.float64(127) / largest:.7g})"
            )
            raise Fault(message, "scale-pair")
