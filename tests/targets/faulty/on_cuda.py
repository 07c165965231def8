"""Triton kernels for my.add, nn.matmul and nn.attention, on a GPU."""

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


@triton.jit(do_not_specialize=["queries", "keys", "size", "group", "causal"])
def _attention(q, k, v, y, scale, queries, keys, size, group, causal):
    head, tile, across = tl.program_id(1), tl.arange(0, 32), tl.arange(0, 64)[None, :]
    rows = (32 * tl.program_id(0) + tile)[:, None]
    places, is_inside = (head * queries + rows) * size + across, (rows < queries) & (across < size)
    query = tl.load(q + places, is_inside, other=0.0)
    top = tl.full((32,), float("-inf"), tl.float32)
    total, sums = tl.zeros((32,), tl.float32), tl.zeros((32, 64), tl.float32)
    for start in range(0, keys, 32):
        down, columns = (start + tile)[:, None], (start + tile)[None, :]
        at, has_key = (head // group * keys + down) * size + across, (down < keys) & (across < size)
        scores = tl.dot(query, tl.trans(tl.load(k + at, has_key, other=0.0))) * scale
        is_seen = (columns < keys) & ((causal == 0) | (columns <= rows))
        scores = tl.where(is_seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        values = tl.load(v + at, has_key, other=0.0)
        sums = tl.dot(weights.to(values.dtype), values, sums * rescale[:, None])
        top, total = new_top, total * rescale + tl.sum(weights, 1)
    tl.store(y + places, (sums / total[:, None]).to(y.dtype.element_ty), is_inside)


def attention(q, k, v, scale, causal, **params):
    """Flash attention with 16-bit probabilities, for heads of up to 64 elements."""
    q, k, v = (each.contiguous().cuda() for each in (q, k, v))
    (batch, heads, queries, size), y = q.shape, torch.empty_like(q)
    sizes = queries, k.shape[2], size, heads // k.shape[1]
    _attention[triton.cdiv(queries, 32), batch * heads](q, k, v, y, scale, *sizes, int(causal))
    return y.cpu()


def attention_with_a_wrong_scale(scale, **arguments):
    return attention(scale=1.03 * scale, **arguments)
