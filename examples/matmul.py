"""Matrix multiplication in floats.

A complete operator, in public names only. Copy it as the start of one of your own.
"""

from typing import Any

from hypothesis import strategies as st

from kfuzz import (
    Binding,
    Bins,
    CaseWithFacts,
    ListOf,
    Rule,
    Tensor,
    add_kernel,
    refs,
    sum_of_products,
)

SIZE = range(1, 2**20 + 1)
MAX_BATCH_AXES = 3
BATCH = ListOf(SIZE, length=range(MAX_BATCH_AXES + 1), from_end=True)
# Each leading axis of both inputs, counted from the end. One that an input lacks reads as 1.
BATCH_AXES = [(f"a_batch[-{i}]", f"b_batch[-{i}]") for i in range(1, MAX_BATCH_AXES + 1)]


@st.composite
def batches(draw: st.DrawFn) -> dict[str, Any]:
    """Leading axes that broadcast. The other knobs are drawn from their values."""
    rank = draw(st.sampled_from((0, 0, 0, 1, 1, 1, 2, 2, 3)))
    result = [draw(st.sampled_from((1, 2, 2, 3, 3, 4))) for _ in range(rank)]

    def operand() -> list[int]:
        if not result or not draw(st.booleans()):
            return result
        kept = result[draw(st.sampled_from(range(rank + 1))) :]
        return [1 if draw(st.booleans()) else length for length in kept]

    return {"a_batch": operand(), "b_batch": operand()}


def size_bins(size: str) -> list[str]:
    edges = [f"{size} == {tile + offset}" for tile in (4, 8, 16, 32, 64) for offset in (-1, 0, 1)]
    return [f"{size} == 1", *edges, f"{size} > 128 and {size} % 16 != 0"]


def on_torch(case: CaseWithFacts) -> list[str]:
    a, b = (f"{name}.mT" if case.params[f"transpose_{name}"] else name for name in "ab")
    dtype = case.facts["dtype"]
    return [
        f"a, b = (torch.tensor(each, dtype=torch.{dtype}) for each in (a, b))",
        f"y = torch.matmul({a}, {b})",
        "y = y.float().numpy()" if dtype == "bfloat16" else "y = y.numpy()",
    ]


add_kernel(
    "my.matmul",
    summary="matrix multiplication, with leading axes that broadcast",
    inputs={
        "a": Tensor("dtype", ("*a_batch", "m", "k"), transposed="transpose_a"),
        "b": Tensor("dtype", ("*b_batch", "k", "n"), transposed="transpose_b"),
    },
    knobs={
        "dtype": ("float32", "float16", "bfloat16"),
        "m": SIZE,
        "k": SIZE,
        "n": SIZE,
        "a_batch": BATCH,
        "b_batch": BATCH,
        "transpose_a": (False, True),
        "transpose_b": (False, True),
    },
    facts={
        "batch": " * ".join(f"max({a}, {b})" for a, b in BATCH_AXES),
        "a_matrices": "prod(a_batch)",
        "b_matrices": "prod(b_batch)",
        "a_is_broadcast": "a_matrices < batch",
        "b_is_broadcast": "b_matrices < batch",
        "outputs": "batch * m * n",
        "work": "outputs * k",
        "footprint": "batch * (m * k + k * n + m * n)",
    },
    rules=[
        Rule(
            "batches-broadcast",
            " and ".join(f"({a} == {b} or {a} == 1 or {b} == 1)" for a, b in BATCH_AXES),
            enforced=False,
        )
    ],
    oracle=sum_of_products(refs.matmul),
    settings={"accumulator": ("float32", "any")},
    strategy=batches(),
    bins=Bins(
        groups={
            "dtype": ["dtype == 'float32'", "dtype == 'float16'", "dtype == 'bfloat16'"],
            "m": size_bins("m"),
            "k": size_bins("k"),
            "n": size_bins("n"),
            "shape": [
                "m == 1 < n",
                "n == 1 < m",
                "m == k == n > 1",
                "1 < m < k < n",
                "m > k > n > 1",
            ],
            "a": ["transpose_a", "not transpose_a"],
            "b": ["transpose_b", "not transpose_b"],
            "batch": [
                "a_batch_len == b_batch_len == 0",
                "batch > 1 and not a_is_broadcast and not b_is_broadcast",
                "a_is_broadcast and not b_is_broadcast",
                "b_is_broadcast and not a_is_broadcast",
                "a_is_broadcast and b_is_broadcast",
            ],
            "ranks": ["a_batch_len < b_batch_len", "a_batch_len > b_batch_len", "a_batch_len == 3"],
        },
        crosses=[("a", "b", "dtype"), ("a", "b", "shape"), ("a", "b", "batch")],
        relations=["transpose_a != transpose_b", "m != n", "m != k", "k != n"],
        growable=["m", "k", "n"],
    ),
    frameworks={"torch": Binding(on_torch)},
)
