"""The large cases of the operators that take tensors of any rank."""

from collections.abc import Callable, Sequence

from kfuzz import Sizes
from kfuzz.toolkit import Facts, Settings

TILE = 128  # whole tiles of this size are whole in every smaller power of two
# Rows and their length, as in BERT's and Llama's hidden states and GPT-2's logits.
REAL_ROWS = ((128, 768), (32, 4096), (2, 50257))

Axes = Callable[[Facts], Sequence[int]]


def no_axes(facts: Facts) -> Sequence[int]:
    return ()


def its_axis(facts: Facts) -> Sequence[int]:
    return (facts["axis"],)


def last_axis(facts: Facts) -> Sequence[int]:
    return (facts["shape_len"] - 1,)


def listed_axes(facts: Facts) -> Sequence[int]:
    return [facts[f"axes{i}"] for i in range(facts["axes_len"])]


def row_sizes(joined: Axes = no_axes, along_rows: str = "", summed: str | None = None) -> Sizes:
    """Return the sizes of an operator whose input has the shape `shape`.

    `joined` gives the axes along which it combines elements, and `summed` is the fact that counts
    those. Under the condition `along_rows`, it combines the elements of each row of a matrix.
    """

    def independent(facts: Facts, settings: Settings) -> list[str]:
        return [f"shape{i}" for i in range(facts["shape_len"]) if i not in joined(facts)]

    def matrix(rows: int | str, row: int | str) -> str:
        return " and ".join(filter(None, [f"shape == [{rows}, {row}]", along_rows]))

    return Sizes(
        lengths=["shape0", "shape_last", *([summed] if summed else [])],
        products=["elements"],
        tiles={"shape[-2]": TILE, "shape_last": TILE},
        real={matrix(*shape): matrix(*shape) for shape in REAL_ROWS},
        huge=[matrix("huge_rows", "huge_row")],
        independent=independent,
    )
