"""The classes that describe knobs and tensors to `add_kernel`, where a tuple is not enough."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Values:
    """The values of a knob, as a range or with the simplest first, and the knob's options."""

    values: Sequence[Any]
    _: KW_ONLY
    default: Any = None  # if omitted: 0 for a range that contains it, otherwise the first value
    when: str | None = None  # if false, the knob has no effect and is held at its default
    # Whether it is one of a case's parameters. By default it is, unless a required input's shape or
    # dtype determines it.
    parameter: bool | None = None
    option: bool = False  # it selects a code path, and is drawn only for a target that reads it
    stored: str | None = None  # if false, an input's shape gives it, and case files omit it
    codes: tuple[int, ...] = ()  # for a bit pattern: simple values for shrinking to try
    # Other defaults, keyed by the condition under which each applies. The first match wins.
    default_where: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ListOf:
    """A list of integers: either part of a shape, where it is written `"*name"`, or a parameter."""

    values: range
    _: KW_ONLY
    length: range | str  # its possible lengths, or the name of a shape of the same length
    from_end: bool = False  # align it with other such lists at the end, as in broadcasting
    # The names of its knobs, if not `<name>_len`, and `<name>0`, `<name>1` and so on.
    length_name: str | None = None
    item_name: str | None = None


@dataclass(frozen=True)
class AxisOf:
    """A parameter that is the index of one axis of a shape, counted from 0."""

    shape: str


@dataclass(frozen=True)
class AxesOf:
    """A parameter that lists one or more axes of a shape, in ascending order."""

    shape: str


@dataclass(frozen=True)
class PermutationOf:
    """A parameter that lists every axis of a shape, in any order."""

    shape: str


@dataclass(frozen=True)
class Tensor:
    """An input or an output. The tuple `(dtype, shape)` is short for one with no options."""

    dtype: str  # a dtype's name, a knob, or an expression such as "'int32' if wide else dtype"
    shape: Sequence[int | str]  # numbers, knobs, facts, products of knobs, and one "*list" at most
    _: KW_ONLY
    when: str | None = None  # a flag or a condition, for an input that a case may lack
    # The layout of a 4-D tensor. The default is OIHW for an input named weight, and otherwise NCHW.
    # Use "plain" for a tensor that is not an image.
    order: str | None = None
    transposed: str | None = None  # a flag that swaps its last two axes


# In the inputs with a value domain below, a shape is as in `Tensor`, or a string of names.
ShapeTerm: TypeAlias = str | Sequence[int | str]


@dataclass(frozen=True)
class Indices:
    """An input of indices, from 0 to one less than `below`."""

    shape: ShapeTerm
    _: KW_ONLY
    below: int | str  # a number, or an expression over the knobs
    distinct: bool = False  # whether no index may occur twice
    dtype: str = "int32"


@dataclass(frozen=True)
class Lengths:
    """An input of lengths, from 1 to `at_most`."""

    shape: ShapeTerm
    _: KW_ONLY
    at_most: int | str
    dtype: str = "int32"


@dataclass(frozen=True)
class Partition:
    """An input of group sizes, each 0 or more, that add up to `total` along its last axis."""

    shape: ShapeTerm
    _: KW_ONLY
    total: int | str
    dtype: str = "int32"


@dataclass(frozen=True)
class Floats:
    """An input of finite floats, from `low` to `high`."""

    shape: ShapeTerm
    _: KW_ONLY
    low: float = -math.inf
    high: float = math.inf
    dtype: str = "float32"


DomainTerm: TypeAlias = Indices | Lengths | Partition | Floats
KnobTerm: TypeAlias = Sequence[Any] | Values | ListOf | AxisOf | AxesOf | PermutationOf
TensorTerm: TypeAlias = Tensor | tuple[str, Sequence[int | str]]
InputTerm: TypeAlias = TensorTerm | DomainTerm
