"""A checksum of a float matrix product, which costs far less than the product does.

Each row of `y` is cut into blocks, and each block is summed with random weights. The same sums
follow from the factors, if the second one's columns are summed first.
"""

import numpy as np

from kfuzz import CaseWithFacts
from kfuzz.bounds import FORMATS
from kfuzz.toolkit import Array

BLOCK = 128  # columns. In a longer block, the rounding of the others would hide one wrong output


@np.errstate(all="ignore")
def product_checksum(case: CaseWithFacts, y: Array, left: Array, right: Array) -> Array | None:
    """Score each block of `y`, which should be `left @ right` plus any bias.

    Return None unless the output is linear in the factors. Integers get none either, since an
    error of 1 must show in them.
    """
    is_plain = all(array.dtype.name in FORMATS and array.itemsize > 1 for array in (left, right, y))
    if not is_plain or "block_scale" in case.inputs or case.params["activation"] != "none":
        return None
    left, right, columns = left.astype(np.float32), right.astype(np.float32), y.shape[-1]
    count = -(-columns // BLOCK)
    starts = np.arange(0, columns, -(-columns // count))
    rng = np.random.default_rng(0)
    weights = (rng.uniform(1, 2, columns) * rng.choice((-1, 1), columns)).astype(np.float32)

    def summed(array: Array) -> Array:
        return np.add.reduceat(array * weights, starts, axis=-1)

    def lengths(array: Array, subscripts: str) -> Array:
        return np.asarray(np.sqrt(np.einsum(f"...ij,...ij->...{subscripts}", array, array)))

    expected = left @ summed(right)
    # Rounding errors grow with the sizes of the row and of the block's columns.
    block_sizes = np.add.reduceat(lengths(right, "j"), starts, axis=-1)
    scale = lengths(left, "i")[..., None] * block_sizes[..., None, :]
    if "bias" in case.inputs:
        expected += summed(case.inputs["bias"].astype(np.float32))
    if len(starts) != count or not np.isfinite(expected + scale).all() or not scale.all():
        return None
    return np.asarray(np.abs(summed(y.astype(np.float32)) - expected) / scale)
