import kfuzz

TILE = 8


def matmul(a, b, transpose_a, transpose_b):
    if transpose_a or transpose_b:
        raise kfuzz.Refusal("transposed operands are not supported")
    y = a[..., :TILE] @ b[..., :TILE, :]
    for tile in range(1, a.shape[-1] // TILE):  # the bug: a last, partial tile is left out
        part = slice(tile * TILE, (tile + 1) * TILE)
        y += a[..., part] @ b[..., part, :]
    return y
