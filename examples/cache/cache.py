"""An operator with two outputs, an index input, and an input that it updates in place."""

import numpy as np

import kfuzz


def swap(rows, slots, cache):
    """Store rows in a cache, and return the rows that they replace and each new row's sum."""
    evicted = cache[slots]
    cache[slots] = rows
    return evicted, rows.sum(axis=1, dtype=np.int32)


def on_torch(case):
    return [
        "table, new, at = (torch.from_numpy(array) for array in (cache, rows, slots))",
        "evicted = table.index_select(0, at).numpy()",
        "table.index_copy_(0, at.long(), new)",
        "sums = new.sum(1, dtype=torch.int32).numpy()",
    ]


kfuzz.add_kernel(
    "my.swap",
    swap,
    inputs={
        "rows": ("int16", ("count", "width")),
        "slots": kfuzz.Indices("count", below="capacity", distinct=True),
        "cache": ("int16", ("capacity", "width")),
    },
    outputs={"evicted": ("int16", ("count", "width")), "sums": ("int32", ("count",))},
    mutates=["cache"],
    knobs={"count": range(1, 33), "capacity": range(1, 65), "width": range(1, 65)},
    frameworks={"torch": kfuzz.Binding(on_torch)},
)
