"""What a kernel's large cases are made of, in the form that the engine reads.

`kfuzz.Sizes` is what a declaration gives, and `operators/sizes.py` turns that into this.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.space.conditions import Condition, Expression, parse

# The knobs that hold the length of one independent axis. There are several if inputs broadcast.
Split: TypeAlias = tuple[str, ...]
Independent: TypeAlias = Callable[[Facts, Mapping[str, Any]], Sequence[Split]]
Checksum: TypeAlias = Callable[[CaseWithFacts, Array], Array | None]
ROWS, ROW = "huge_rows", "huge_row"  # the two lengths that the conditions in `huge` are given
TENSOR_BYTES = "tensor_bytes"  # the fact that a target gets if it declares its memory


@dataclass(frozen=True, kw_only=True)
class KernelSizes:
    """See `kfuzz.Sizes`. Each size is keyed by its text, as the declaration wrote it."""

    lengths: Mapping[str, Expression] = field(default_factory=dict)
    products: Mapping[str, Expression] = field(default_factory=dict)
    tiles: Mapping[str, tuple[Expression, int]] = field(default_factory=dict)
    real: Mapping[str, Condition] = field(default_factory=dict)
    huge: Sequence[Condition] = ()
    independent: Independent = lambda facts, settings: ()
    checksum: Checksum | None = None
    # Returns an expression for the bytes of a case's main inputs and its outputs. Few runs need it.
    tensor_bytes: Callable[[], Expression] = lambda: parse("0")
    knows_work: bool = True  # if not, the fact `work` is only the number of input elements
