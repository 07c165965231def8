"""Cuts a very large case into *parts*, each of which is a case of its own and fits in memory.

A part has some of the indices of each *independent* axis: one along which an output depends only on
the inputs at the same index, such as a batch or a matrix's rows.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors
from kfuzz.core.size_limits import MAX_ELEMENTS, MAX_TOTAL_ELEMENTS, MAX_TOTAL_WORK, MAX_WORK
from kfuzz.space.signature import Signature
from kfuzz.space.sizes import Split

MAX_WHOLE = 2**22  # the footprint of a case that is filled and checked in one piece
PART_FOOTPRINT = 2**20

Indices: TypeAlias = range | Array
Selection: TypeAlias = Mapping[Split, Indices]  # an axis that is left out is taken whole
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


class Along(NamedTuple):
    """The axis of a tensor that an independent axis runs along."""

    axis: int
    block: int  # the axis may be a product, such as heads in groups. This is the inner factor


def splits_of(signature: Signature, facts: Facts, settings: Mapping[str, Any]) -> list[Split]:
    """Return the independent axes of a case that is too large to take whole, or else none."""
    if facts["footprint"] <= MAX_WHOLE:
        return []
    declared = signature.sizes.independent(facts, settings)
    splits = (tuple(knob for knob in split if facts[knob] > 1) for split in declared)
    return [split for split in splits if split]


def with_lengths(signature: Signature, facts: Facts, lengths: Mapping[Split, int]) -> Facts:
    knobs = {knob: length for split, length in lengths.items() for knob in split}
    return signature.resized(facts, knobs)


def excess_size(signature: Signature, facts: Facts) -> str | None:
    """Return which size limit a case exceeds and by what, or None if it is within them."""
    smallest = with_lengths(signature, facts, dict.fromkeys(splits_of(signature, facts, {}), 1))
    for size, limit, unit in (
        (smallest["work"], MAX_WORK, "multiply-adds"),
        (smallest["footprint"], MAX_ELEMENTS, "elements once padded"),
        (
            max(map(math.prod, input_shapes(signature, smallest).values())),
            MAX_ELEMENTS,
            "elements in an input",
        ),
        (facts["work"], MAX_TOTAL_WORK, "multiply-adds in all"),
        (facts["footprint"], MAX_TOTAL_ELEMENTS, "elements in all"),
    ):
        if size > limit:
            return f"{size} {unit}; the limit is {limit}"
    return None


def part_lengths(
    signature: Signature, facts: Facts, splits: Sequence[Split], footprint: int = PART_FOOTPRINT
) -> dict[Split, int]:
    """Return lengths for a part within this footprint. Among equals, the first axis is cut."""
    lengths = {split: facts[split[0]] for split in splits}

    def footprint_of(option: dict[Split, int]) -> int:
        return int(with_lengths(signature, facts, option)["footprint"])

    while footprint_of(lengths) > footprint and max(lengths.values()) > 1:
        halved = [lengths | {split: n // 2} for split, n in lengths.items() if n > 1]
        smallest = min(map(footprint_of, halved))
        lengths = next(option for option in halved if 100 * footprint_of(option) <= 101 * smallest)
    return lengths


def input_shapes(signature: Signature, facts: Facts) -> Shapes:
    return {name: s.shape_at(facts) for name, s in signature.inputs.items() if s.present(facts)}


def axes_along(
    shapes_at: Callable[[Mapping[Split, int]], Shapes], splits: Sequence[Split]
) -> dict[str, dict[Split, Along]]:
    """Return where the independent axes lie in each tensor, by seeing which lengths follow them."""
    ones = dict.fromkeys(splits, 1)
    smallest = shapes_at(ones)
    found: dict[str, dict[Split, Along]] = {name: {} for name in smallest}
    for split in splits:
        for name, shape in shapes_at(ones | {split: 2}).items():
            for axis, (block, length) in enumerate(zip(smallest[name], shape, strict=True)):
                if length != block:
                    found[name][split] = Along(axis, block)
    return found


def indices_in(along: Along, indices: Indices) -> Indices:
    """Return the indices on a tensor's axis that these of the independent axis stand for."""
    if isinstance(indices, range):
        return range(indices.start * along.block, indices.stop * along.block)
    return np.ravel(indices[:, None] * along.block + np.arange(along.block))


def selected(
    tensors: Tensors, axes: Mapping[str, Mapping[Split, Along]], part: Selection
) -> Tensors:
    """Return each tensor's share of a part. A tensor that `axes` lacks is left out."""
    shares = {}
    for name in filter(axes.__contains__, tensors):
        array = tensors[name]
        for split in filter(part.__contains__, axes[name]):
            along = axes[name][split]
            indices = indices_in(along, part[split])
            cut = slice(indices.start, indices.stop) if isinstance(indices, range) else indices
            array = array[(slice(None),) * along.axis + (cut,)]
        shares[name] = array
    return shares


class Parts:
    """The parts of one case."""

    def __init__(
        self,
        signature: Signature,
        case: CaseWithFacts,
        splits: Sequence[Split],
        outputs_of: Callable[[CaseWithFacts], Tensors],
    ) -> None:
        """`outputs_of` gives the right outputs of a part. It is called on a few tiny ones."""
        self.signature, self.whole, facts = signature, case, case.facts
        self.lengths = {split: facts[split[0]] for split in splits}
        self.input_axes = axes_along(
            lambda lengths: input_shapes(signature, with_lengths(signature, facts, lengths)), splits
        )

        def tiny_outputs(lengths: Mapping[Split, int]) -> Tensors:
            return outputs_of(self.case({split: range(n) for split, n in lengths.items()}))

        self._smallest = tiny_outputs(dict.fromkeys(splits, 1))

        def output_shapes(lengths: Mapping[Split, int]) -> Shapes:
            outputs = tiny_outputs(lengths) if max(lengths.values()) > 1 else self._smallest
            return {name: array.shape for name, array in outputs.items()}

        self.output_axes = axes_along(output_shapes, splits)

    def case(self, part: Selection) -> CaseWithFacts:
        lengths = {split: len(indices) for split, indices in part.items()}
        facts = with_lengths(self.signature, self.whole.facts, lengths)
        inputs = selected(self.whole.inputs, self.input_axes, part)
        return self.signature.case(facts, {n: np.asarray(a, order="C") for n, a in inputs.items()})

    def outputs(self, outputs: Tensors, part: Selection) -> Tensors:
        shares = selected(outputs, self.output_axes, part)
        # Copies, since a verdict that kept a view would keep the whole output alive.
        return {name: share.copy() for name, share in shares.items()}

    def blank_outputs(self) -> Tensors:
        """Return zeros with the shapes and dtypes of the whole outputs. They take no memory."""
        blanks = {}
        for name, smallest in self._smallest.items():
            shape = list(smallest.shape)
            for split, along in self.output_axes[name].items():
                shape[along.axis] *= self.lengths[split]
            blanks[name] = np.zeros(shape, smallest.dtype)
        return blanks

    def places(self, output: str, shape: Sequence[int], part: Selection) -> tuple[Array, ...]:
        """Return, for each axis of a part's output, its indices in the whole output."""
        places = list(map(np.arange, shape))
        for split in filter(part.__contains__, self.output_axes[output]):
            along = self.output_axes[output][split]
            places[along.axis] = np.asarray(indices_in(along, part[split]))
        return tuple(places)

    def every_part(self) -> Iterator[Selection]:
        # Each part of a matrix product reads whole rows and columns, so larger parts repeat less.
        footprint = MAX_WHOLE if self.signature.sizes.checksum else PART_FOOTPRINT
        steps = part_lengths(self.signature, self.whole.facts, list(self.lengths), footprint)
        ranges = (
            [range(start, min(start + steps[split], n)) for start in range(0, n, steps[split])]
            for split, n in self.lengths.items()
        )
        return (dict(zip(self.lengths, box, strict=True)) for box in product(*ranges))

    def distinct_parts(self, *outputs: Tensors) -> Iterator[Selection]:
        """Yield every part, except those with the very same inputs and outputs as an earlier one.

        The inputs of the largest cases repeat, so only a few of their parts are distinct.
        """
        seen: dict[bytes, list[Array]] = {}
        for part in self.every_part():
            shares = [selected(self.whole.inputs, self.input_axes, part)]
            shares += [selected(each, self.output_axes, part) for each in outputs]
            arrays = [_as_words(array) for share in shares for array in share.values()]
            key = b"".join(array.flat[: math.isqrt(PART_FOOTPRINT)].tobytes() for array in arrays)
            if key not in seen or not all(map(np.array_equal, seen[key], arrays)):
                seen[key] = arrays
                yield part


def _as_words(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
