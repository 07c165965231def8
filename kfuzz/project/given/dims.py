"""The sizes of a model's dynamic axes, as `--dim` gives them."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.results import Dims
from kfuzz.core.size_limits import MAX_DIM

AXES_SHOWN = 8
# Exporters number the axes that have no name, as in "unk__12".
_BATCH = re.compile(r"n|b|bs|none|unk_*\d+", re.IGNORECASE)


class MissingDims(UsageError):
    """A model has dynamic axes whose sizes were not given."""


def parse_dims(texts: Iterable[str], option: str = "--dim") -> Dims:
    """Return the sizes that options of the form NAME=SIZE give."""
    sizes: dict[str, int] = {}
    for text in texts:
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not name or not re.fullmatch(r"[0-9]{1,18}", size):
            raise UsageError(f"{option} {text[:80]}: write NAME=SIZE, such as sequence_length=128")
        if sizes.setdefault(name, int(size)) != int(size):
            raise UsageError(f"{option} gives {name[:80]} two sizes")
    return checked_dims(sizes)


def checked_dims(sizes: object) -> Dims:
    """Return the sizes in a mapping from names, in a fixed order."""
    if not isinstance(sizes, Mapping) or not all(isinstance(name, str) for name in sizes):
        raise UsageError('dims must map names to sizes, such as {"sequence_length": 128}')
    for name, size in sizes.items():
        if type(size) is not int or not 0 <= size <= MAX_DIM:
            raise UsageError(
                f"the size of {name[:80]} is {repr(size)[:80]}, but must be an integer from 0 to "
                f"{MAX_DIM:,}"
            )
    return tuple(sorted(sizes.items()))


def dim_option(name: str) -> str:
    return f"--dim {shlex.quote(f'{name[:200]}=SIZE')}"


class Axis(NamedTuple):
    """A dynamic axis of a tensor."""

    tensor: str
    position: int
    rank: int
    symbol: str = ""  # the model's own name for it, which several tensors may share

    @property
    def place(self) -> str:
        return f"{self.tensor}:{self.position}"

    @property
    def name(self) -> str:
        return self.symbol or self.place

    @property
    def is_batch(self) -> bool:
        if "batch" in self.symbol.lower():
            return True
        is_leading = self.position == 0 and self.rank > 1
        return is_leading and (not self.symbol or bool(_BATCH.fullmatch(self.symbol)))


class Sizes:
    """Looks up the sizes of axes, and tracks the names that the model has."""

    def __init__(self, dims: Dims) -> None:
        self.given = dict(dims)
        self.notes: list[str] = []
        self._assumed: dict[str, int] = {}
        self._names: set[str] = set()

    def of(self, axis: Axis) -> int | None:
        """Return an axis's size, if it has one. A name may be a sum, such as `past + 1`."""
        self._names |= {axis.name, axis.place}
        sizes = self._assumed | self.given
        for name in (axis.place, axis.name):
            if name in sizes:
                return sizes[name]
        terms = [term.strip() for term in axis.symbol.split("+")]
        self._names |= {term for term in terms if term.isidentifier()}
        if all(term in sizes or re.fullmatch(r"[0-9]{1,9}", term) for term in terms):
            return sum(sizes[term] if term in sizes else int(term) for term in terms)
        return None

    def require(self, axes: Sequence[Axis]) -> None:
        """Make sure that each of the inputs' axes has a size. A batch's is 1 unless it is given."""
        self._assumed = {axis.name: 1 for axis in axes if axis.is_batch and self.of(axis) is None}
        if missing := list(dict.fromkeys(axis.name for axis in axes if self.of(axis) is None)):
            options = " ".join(map(dim_option, missing[:AXES_SHOWN]))
            more = f", and {len(missing) - AXES_SHOWN:,} more" if missing[AXES_SHOWN:] else ""
            unused = ", ".join(name[:80] for name in self.given if name not in self._names)
            hint = f". No input has an axis {unused}" if unused else ""
            raise MissingDims(f"has dynamic axes. Give their sizes: {options}{more}{hint}")
        if self._assumed:
            options = " ".join(map(dim_option, list(self._assumed)[:AXES_SHOWN]))
            self.notes.append(f"Its dynamic batch size was taken as 1. For another, add {options}.")

    def check_all_used(self) -> None:
        for name in self.given:
            if name not in self._names:
                raise UsageError(f"--dim: {str(unknown('dynamic axis', name, self._names))[:600]}")
