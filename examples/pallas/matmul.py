"""A tiled matmul in Pallas, with a mistake in it for kfuzz to find."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

BLOCK_M, BLOCK_K, BLOCK_N = 128, 128, 128


def matmul_kernel(a_ref, b_ref, y_ref, *, k):
    step = pl.program_id(2)

    @pl.when(step == 0)
    def _():
        y_ref[...] = jnp.zeros_like(y_ref)

    # The matrix unit multiplies bfloat16 numbers, and adds the products in float32.
    a, b = a_ref[...].astype(jnp.bfloat16), b_ref[...].astype(jnp.bfloat16)

    # The last block may reach past the end of k. What it holds there is undefined.
    terms_left = k - step * a.shape[1]
    a = jnp.where(jax.lax.broadcasted_iota(jnp.int32, a.shape, 1) < terms_left, a, 0)

    y_ref[...] += jnp.dot(a, b, preferred_element_type=jnp.float32)


@jax.jit
def matmul(a, b):
    (m, k), (_, n) = a.shape, b.shape
    block_m, block_k, block_n = min(m, BLOCK_M), min(k, BLOCK_K), min(n, BLOCK_N)
    y = pl.pallas_call(
        partial(matmul_kernel, k=k),
        out_shape=jax.ShapeDtypeStruct((m, n), jnp.float32),
        grid=(pl.cdiv(m, block_m), pl.cdiv(n, block_n), pl.cdiv(k, block_k)),
        in_specs=[
            pl.BlockSpec((block_m, block_k), lambda row, column, step: (row, step)),
            pl.BlockSpec((block_k, block_n), lambda row, column, step: (step, column)),
        ],
        out_specs=pl.BlockSpec((block_m, block_n), lambda row, column, step: (row, column)),
        interpret=True,  # on the CPU
    )(a, b)
    return y.astype(a.dtype)
