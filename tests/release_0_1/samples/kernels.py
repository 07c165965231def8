"""Python targets. MENDED in the environment names a fault to leave out, or is `all`."""

import os

import numpy as np

import kfuzz
from kfuzz.refs import Axis, Window, max_pool

longest = 0


def has(fault):
    return os.environ.get("MENDED") not in (fault, "all")


def add(x, amount):
    return x + np.int8(amount)


def faulty_add(x, amount):
    global longest
    y, length = add(x, amount), x.shape[1]
    if amount == 7 and length == 1 and longest > 4 and has("stale"):
        y[0, 0] ^= 1
    longest = max(longest, length)
    if length <= 4:
        return y
    if amount == 1 and has("mismatch"):
        y[0, -1] ^= 1
    if amount == 2 and has("shape"):
        return y[:, 1:]
    if amount == 3 and has("dtype"):
        return y.astype(np.int16)
    if amount == 4 and has("missing-output"):
        return {"z": y}
    if amount == 5 and has("exception"):
        raise ValueError("too long")
    if amount == 6 and has("fault"):
        raise kfuzz.Fault("the bus timed out", "fault", "bus", "dma_wait\ndma_copy")
    return y


def lax_add(x, amount):
    if x.shape[1] > 8 and not has("not-refused"):
        raise kfuzz.Refusal("too long")
    return add(x, amount)


def faulty_conv2d(x, weight, bias=None, multiplier=None, shift=None, **params):
    if bias is not None and params["stride_w"] > 1 and has("bias"):
        bias = np.zeros_like(bias)
    given = {"x": x, "weight": weight, "bias": bias, "multiplier": multiplier, "shift": shift}
    inputs = {name: array for name, array in given.items() if array is not None}
    return kfuzz.evaluate(kfuzz.Case("nn.conv2d", params, inputs))


def split(x, sections):
    parts = np.split(x, np.cumsum(sections)[:-1], axis=1)
    return {f"y{number}": part for number, part in enumerate(parts)}


def faulty_split(x, sections):
    outputs = split(x, sections)
    if len(sections) > 2 and has("split"):
        outputs["y2"] = -outputs["y2"]
    return outputs


def split_with_pair(x, sections):
    outputs = split(x, sections)
    largest = np.abs(x).max().astype(np.float32)
    if has("scale-pair"):
        largest /= 4
    with np.errstate(divide="ignore"):
        outputs["y0.scale"] = np.array([largest / 127, 127 / largest], np.float32)
    return outputs


def faulty_max_pool(x, **params):
    if has("pads"):
        params["pad_left"], params["pad_right"] = params["pad_right"], params["pad_left"]
    return kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", params, {"x": x}))["y"]


def int8_max_pool(
    x, *, kernel_h, kernel_w, stride_h, stride_w, pad_top, pad_bottom, pad_left, pad_right, ins_val
):
    rows = Axis(kernel_h, stride_h, 1, pad_top, pad_bottom)
    columns = Axis(kernel_w, stride_w, 1, pad_left, pad_right)
    return max_pool(x, Window(rows, columns), fill=ins_val or -128)


def single_rounding(x, weight, bias, multiplier, shift, **params):
    """A pointwise int8 convolution, which rounds once."""
    centred = x.astype(np.int64) - params["input_zero_point"]
    sums = np.einsum("nchw,oc->nohw", centred, weight[:, :, 0, 0].astype(np.int64))
    if bias is not None:
        sums += bias[:, None, None]
    places = 31 - shift.astype(np.int64)[:, None, None]
    y = (sums * multiplier[:, None, None] + (1 << (places - 1))) >> places
    y += params["output_zero_point"]
    return y.clip(params["act_min"], params["act_max"]).astype(np.int8)


def any_nn(x, weight=None, bias=None, multiplier=None, shift=None, **params):
    """Tells the four `nn.*` kernels apart by their arguments, and knows no other."""
    if "output_pad_h" in params:
        kernel = "nn.conv_transpose2d"
    elif weight is not None:
        kernel = "nn.conv2d"
    elif "count_include_pad" in params:
        kernel = "nn.avg_pool2d"
    else:
        kernel = "nn.max_pool2d"
    given = {"x": x, "weight": weight, "bias": bias, "multiplier": multiplier, "shift": shift}
    inputs = {name: array for name, array in given.items() if array is not None}
    return kfuzz.evaluate(kfuzz.Case(kernel, params, inputs))["y"]


def no_strides(**arguments):
    if arguments["stride_w"] > 1:
        raise ValueError("no strides")
    return any_nn(**arguments)


def spy(**arguments):
    """Refuses each case, and gives its arguments as the reason."""
    words = []
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            value = f"{value.dtype}{list(value.shape)}"
        words.append(f"{name}={value!r}")
    raise kfuzz.Refusal("; ".join(words))
