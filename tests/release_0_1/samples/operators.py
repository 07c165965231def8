"""A plugin, with three kernels and a target."""

import numpy as np

import kfuzz

DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16"),
)


def add(x, amount):
    return x + np.int8(amount)


def scale(x, bias, pairs, factor, negate):
    y = x * np.float32(-factor if negate else factor)
    if bias is not None:
        y = y + bias
    return y


def fill(rng, facts):
    return {"x": rng.integers(100, 200, (facts["rows"], facts["columns"]))}


def nearly_scale(x, bias, pairs, factor, negate):
    """Passes only by `error`, and only on cases that follow `fill`, `rules` and `supports`."""
    assert x.min() >= 100
    assert x.shape[0] <= pairs <= 6
    return scale(x, bias, pairs, factor, negate) + np.float32(0.125)


kfuzz.add_kernel(
    "my.add",
    add,
    inputs={"x": ("int8", ("rows", "length"))},
    strategy={"rows": range(1, 4), "length": range(1, 17), "amount": range(10)},
)
kfuzz.add_kernel(
    "my.copy",
    lambda x: {"y": x},
    inputs={"x": ("dtype", (2, "length"))},
    strategy={"dtype": DTYPES, "length": range(1, 5)},
)
kfuzz.add_kernel(
    name="my.scale",
    reference=scale,
    inputs={"x": ("float32", ("rows", "columns")), "bias": ("float32", ("columns",))},
    strategy={
        "rows": range(1, 5),
        "pairs": range(1, 9),
        "factor": (0.5, 1.0, 2.25),
        "negate": (False, True),
    },
    optional=["bias"],
    facts={"columns": "2 * pairs", "work": "rows * columns"},
    rules=["rows <= pairs"],
    bins=["rows == pairs"],
    fill=fill,
    error=lambda x, bias, pairs, factor, negate: 0.25,
)
kfuzz.add_target(
    name="nearly",
    function=nearly_scale,
    kernels=["my.scale"],
    supports=["pairs <= 6"],
    tiles={"pairs": 2},
    timeout=10,
)
