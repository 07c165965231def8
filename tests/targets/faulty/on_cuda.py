"""Triton kernels for my.add, on a GPU."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["amount", "count", "offset"])
def _add(x, y, amount, count, offset: tl.int64):
    places = tl.arange(0, 128)
    values = tl.load(x + places, places < count) + amount
    tl.store(y + offset + places, values.to(tl.int8), places < count)


def add(x, amount, offset=0):
    x = torch.tensor(x, device="cuda")
    y = torch.empty_like(x)
    _add[(1,)](x, y, amount, x.numel(), offset)
    return y.cpu().numpy()


def add_out_of_bounds(x, amount):
    return add(x, amount, 2**40 if x.shape[1] > 32 else 0)
