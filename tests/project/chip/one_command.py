"""Runs each standard operator as one command of a chip, with no tiling and no checks of its own.

A command that breaks a rule, or does not fit in local memory, is a fault.
"""

import math

import numpy as np
from ml_dtypes import bfloat16

from kfuzz import refs
from kfuzz.cv18xx import (
    Arithmetic,
    Axis,
    Compute,
    Matmul,
    Unit,
    channel_records,
    convolution_weight,
    planes,
)

AXES = (("h", "pad_top", "pad_bottom"), ("w", "pad_left", "pad_right"))
BF16_ONE, BF16_LOWEST = 0x3F80, 0xFF7F


def run(tpu, kernel, **arguments):
    """Return the output of a case whose inputs and parameters are `arguments`."""
    name = kernel.removeprefix("nn.")
    if name.endswith("1d"):  # as an image of one row
        images = {n: a[:, :, None] for n, a in arguments.items() if n in ("x", "weight")}
        return run(tpu, name.replace("1d", "2d"), **arguments | images)[:, :, 0]
    command, shape = COMMANDS[name](tpu, **arguments)
    y = tpu.output("y", shape, command.y.dtype)
    tpu.queue(command)
    tpu.store(command.y, y)
    tpu.submit()
    return tpu.read(y).reshape(shape)


def load(tpu, name, array, align=True):
    local = tpu.allocate(array.shape, array.dtype, align=align)
    tpu.load(tpu.input(name, array), local)
    return local


def load_matrix(tpu, name, array):
    local = tpu.allocate_matrix(*array.shape, array.dtype)
    tpu.load(tpu.input(name, array), local)
    return local


def has_relu(dtype, p):
    return p.get("activation") == "relu" if dtype == bfloat16 else p.get("act_min") == 0


def wide(bias, dtype=np.int16):
    return planes(bias.astype(np.float32 if bias.dtype == bfloat16 else dtype))


def window(p, kernel):
    return [
        Axis(size, p.get(f"stride_{a}", 1), p.get(before, 0), p.get(after, 0))._replace(
            dilation=p.get(f"dilation_{a}", 1)
        )
        for (a, before, after), size in zip(AXES, kernel, strict=True)
    ]


def slide(tpu, unit, x, filters, rows, columns, **fields):
    shape = (len(x), filters, rows.outputs(x.shape[2]), columns.outputs(x.shape[3]))
    y = tpu.allocate(shape, x.dtype)
    return Compute(unit, y, load(tpu, "x", x), rows, columns, **fields), shape


def convolution(tpu, x, weight, bias=None, axes=None, **p):
    fields = {"relu": has_relu(x.dtype, p)}
    if p["groups"] == 1:
        unit, fields["weight"] = Unit.CONVOLUTION, load(tpu, "w", convolution_weight(weight), False)
    else:
        unit, fields["weight"] = Unit.DEPTHWISE, load(tpu, "w", weight.swapaxes(0, 1))
    if p.get("multiplier") is not None:
        records = channel_records(p["multiplier"], -p["shift"], bias)
        fields["records"] = load(tpu, "records", records, False)
    elif bias is not None:
        fields["bias"] = load(tpu, "bias", wide(bias[:, None, None]), False)
    if p.get("right_shift") is not None:
        fields["rshift"] = p["right_shift"].item()
    return slide(tpu, unit, x, len(weight), *(axes or window(p, weight.shape[2:])), **fields)


def transposed(tpu, weight, **p):
    axes = [
        axis._replace(
            stride=1,
            ins=axis.stride - 1,
            ins_last=p[f"output_pad_{letter}"],
            pad_before=axis.span - 1 - axis.pad_before,
            pad_after=axis.span - 1 - axis.pad_after,
        )
        for axis, letter in zip(window(p, weight.shape[2:]), "hw", strict=True)
    ]
    by_filter = weight.swapaxes(0, 1) if p["groups"] == 1 else weight
    return convolution(tpu, weight=by_filter[:, :, ::-1, ::-1], axes=axes, **p)


def max_pool(tpu, x, kernel_w, kernel_h=1, **p):
    fill = {"int8": -128, "uint8": 0, "bfloat16": BF16_LOWEST}[x.dtype.name]
    return slide(tpu, Unit.MAX, x, x.shape[1], *window(p, (kernel_h, kernel_w)), fill=fill)


def average_pool(tpu, x, kernel_w, kernel_h=1, **p):
    by_shift = {"constant": 1, "rshift": (kernel_h * kernel_w).bit_length() - 1}
    fields = {"constant": BF16_ONE} if x.dtype == bfloat16 else by_shift
    return slide(tpu, Unit.AVERAGE, x, x.shape[1], *window(p, (kernel_h, kernel_w)), **fields)


def matmul(tpu, a, b, bias=None, **p):
    shape, fields = (len(a), b.shape[1]), {"relu": has_relu(a.dtype, p)}
    if p.get("right_shift") is not None:
        fields["rshift"] = p["right_shift"].item()
    if p.get("multiplier") is not None:
        fields |= {"multiplier": p["multiplier"].item(), "rshift": -p["shift"].item()}
    if bias is not None:
        parts = wide(bias, np.int32 if "multiplier" in fields else np.int16)
        fields["bias"] = load_matrix(tpu, "bias", parts)
    y = tpu.allocate_matrix(*shape, a.dtype)
    return Matmul(y, load_matrix(tpu, "a", a), load_matrix(tpu, "b", b), **fields), shape


def binary(unit):
    def command(tpu, a, b, **p):
        fields = {"a": load(tpu, "a", a), "b": load(tpu, "b", b), "relu": has_relu(a.dtype, p)}
        if a.dtype == np.int8 and "output_scale" in p:
            exact_scale = p["a_scale"] * (p["b_scale"] if unit is Unit.MUL else 1)
            fields["rshift"] = int(math.log2(p["output_scale"] / exact_scale))
        if a.dtype == np.int8 and unit in (Unit.ADD, Unit.SUB):
            fields |= {"a_high": load(tpu, "a1", a >> 7), "b_high": load(tpu, "b1", b >> 7)}
        return Arithmetic(unit, tpu.allocate(a.shape, a.dtype), **fields), a.shape

    return command


def activation(tpu, x, function, **p):
    y, local = tpu.allocate(x.shape, x.dtype), load(tpu, "x", x)
    if x.dtype == bfloat16:
        return Arithmetic(Unit.MAXIMUM, y, local, constant=0), x.shape
    codes = np.arange(256).astype(np.int8).astype(float) - p["input_zero_point"]
    with np.errstate(all="ignore"):
        values = refs.activation(codes * p["input_scale"], function) / p["output_scale"]
    table = np.rint(np.nan_to_num(values + p["output_zero_point"])).clip(-128, 127).astype(np.int8)
    copies = np.broadcast_to(table.reshape(16, 16), (1, tpu.lanes, 16, 16))
    return Arithmetic(Unit.LOOKUP, y, local, load(tpu, "table", copies)), x.shape


COMMANDS = {
    "conv2d": convolution,
    "conv_transpose2d": transposed,
    "max_pool2d": max_pool,
    "avg_pool2d": average_pool,
    "matmul": matmul,
    "fully_connected": lambda tpu, x, weight, **p: matmul(tpu, x, weight.T, **p),
    **{name: binary(Unit(name)) for name in ("add", "sub", "mul", "minimum", "maximum")},
    "activation": activation,
}
