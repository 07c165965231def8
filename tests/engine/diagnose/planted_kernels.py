"""Kernels with one fault each, or with several. Each is the reference, spoilt."""

import time
from pathlib import Path

import numpy as np

import kfuzz


def right(kernel, arguments):
    inputs = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray)}
    params = {n: each for n, each in arguments.items() if n not in inputs and each is not None}
    return kfuzz.evaluate(kfuzz.Case(kernel, params, inputs))["y"]


def spoilt(y, strikes):
    if strikes:
        y.view(f"u{y.itemsize}")[...] ^= 1 << 8 * y.itemsize - 2
    return y


def top_multiplier(**a):
    """It rounds a multiplier to 16 bits, which overflows just under 2^31."""
    if a["multiplier"].max() >= 2**31 - 2**15:
        y = right("nn.conv2d", a)
        return np.where(y > a["act_min"], y - 1, y).astype(y.dtype)
    return right("nn.conv2d", a)


def fast_path(**a):
    return spoilt(right("nn.conv2d", a), a["weight"].shape[2:] == (3, 3))


def narrow_output(**a):
    y = right("nn.conv2d", a)
    return spoilt(y, y.shape[3] < a["stride_w"])


def relu(**a):
    return spoilt(right("nn.conv2d", a), a["act_min"] == a["output_zero_point"])


def starts_from_zero(**a):
    return np.maximum(right("nn.max_pool2d", a), min(0, a["act_max"]))


clamp = [-128]


def keeps_its_clamp(**a):
    """It sets the clamp only for a call that has one."""
    if a["act_min"] > -128:
        clamp[0] = a["act_min"]
    return right("nn.max_pool2d", a | {"act_min": min(clamp[0], a["act_max"])})


def left_pad(**a):
    """Its least case has a left pad and no right one, which SAME never gives."""
    return spoilt(right("nn.conv2d", a), a["pad_left"] > 0)


def left_pad_alone(**a):
    return spoilt(right("nn.conv2d", a), a["pad_left"] > a["pad_right"])


def slow_past_128_groups(**a):
    time.sleep(float(Path("seconds").read_text()))
    return spoilt(right("nn.conv2d", a), a["groups"] > 128)


def two_in_one_path(**a):
    is_3x3 = a["kernel_h"] == a["kernel_w"] == 3
    y = spoilt(right("nn.max_pool2d", a), is_3x3 and a["stride_w"] > 1)
    return spoilt(y, is_3x3 and len(y) > 1 and a["stride_w"] == 1)


def three(**a):
    strikes = a["pad_top"] > 2 or a["x"].shape[1] % 8 == 7 or a["stride_w"] > a["kernel_w"]
    return spoilt(right("nn.max_pool2d", a), strikes)


def short_bias(**a):
    bias = {} if a.get("bias") is None else {"bias": a["bias"].astype("i2").astype("i4")}
    return right("nn.conv2d", a | bias)


def large_image(**a):
    return spoilt(right("nn.max_pool2d", a), a["x"][0, 0].size > 64)


def first_output(**a):
    """That output is not judged where its window is empty, which is no part of the fault."""
    y = right("nn.max_pool2d", a)
    spoilt(y[:1, :1, :1, :1], a["stride_h"] == 3)
    return y


def negative_image(**a):
    is_wide = Path("second fault").exists() and a["x"].shape[1] > 8
    return spoilt(right("nn.max_pool2d", a), a["stride_w"] > 1 and (a["x"].max() < 0 or is_wide))


def sum_of_two(**a):
    """No condition names the data of its first fault."""
    x = a["x"].ravel().astype(int)
    is_wide = Path("second fault").exists() and a["x"].shape[1] > 8
    return spoilt(right("nn.max_pool2d", a), a["stride_w"] > 1 and (abs(x[0]) % 50 > 35 or is_wide))
