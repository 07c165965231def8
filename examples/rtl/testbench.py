import numpy as np

SIZE = 4


async def run(design, a, b, m, n):
    """Multiplies a by b, with one tile of the output at a time."""
    a = np.pad(a, [(0, -m % SIZE), (0, 0)])
    b = np.pad(b, [(0, 0), (0, -n % SIZE)])
    y = np.zeros((m, n), np.int32)
    for i in range(0, m, SIZE):
        for j in range(0, n, SIZE):
            tile = y[i : i + SIZE, j : j + SIZE]
            design["rows"], design["columns"] = tile.shape
            words = {"a": a[i : i + SIZE].T, "b": b[:, j : j + SIZE]}
            tile.flat = await design.stream(words, "y", tile.size)
    return y
