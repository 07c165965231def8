"""Triton kernels for my.add and nn.matmul, on a GPU."""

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


@triton.jit(do_not_specialize=["m", "k", "n"])
def _matmul(a, b, y, m, k, n, narrow: tl.constexpr):
    tile = tl.arange(0, 32)
    rows = (32 * tl.program_id(0) + tile)[:, None]
    columns = (32 * tl.program_id(1) + tile)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, k, 32):
        across, down = (start + tile)[None, :], (start + tile)[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), other=0.0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
        if narrow:
            total = total.to(y.dtype.element_ty).to(tl.float32)
    tl.store(y + rows * n + columns, total.to(y.dtype.element_ty), (rows < m) & (columns < n))


def matmul(a, b, transpose_a, transpose_b, narrow=False, **params):
    a = (a.mT if transpose_a else a).contiguous().cuda()
    b = (b.mT if transpose_b else b).contiguous().cuda()
    (m, k), n = a.shape[-2:], b.shape[-1]
    y = a.new_empty((1,) * (max(a.ndim, b.ndim) - 2) + (m, n))
    _matmul[triton.cdiv(m, 32), triton.cdiv(n, 32)](a, b, y, m, k, n, narrow)
    return y.cpu()


def matmul_in_16_bits(**arguments):
    return matmul(**arguments, narrow=True)
