"""A plugin with one small kernel."""

import numpy as np

import kfuzz


def add(x, amount, flip):
    return (x[:, ::-1] if flip else x) + np.int8(amount)


kfuzz.add_kernel(
    "my.add",
    add,
    inputs={"x": ("int8", ("rows", "length"))},
    knobs={"rows": range(1, 9), "length": range(1, 33), "amount": range(10), "flip": (False, True)},
)
