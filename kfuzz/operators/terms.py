"""The terms in which `add_kernel` is told of knobs and inputs, where a plain tuple will not do."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Values:
    """A knob's values, as a range or with the simplest first, and what else is special about it."""

    values: Sequence[Any]
    _: KW_ONLY
    default: Any = None  # if not given, 0 for a range that has it, and else the first value
    when: str | None = None  # elsewhere the knob has no effect, and is held at its default
    # Whether a case has it as a parameter. By default it does, unless a required input gives it.
    parameter: bool | None = None
    option: bool = False  # it chooses a code path, and is drawn only for a target that reads it
    stored: str | None = None  # elsewhere an input's shape gives it, and case files leave it out
    codes: tuple[int, ...] = ()  # for a bit pattern: plain values for shrinking to try
    # By condition, the default of the cases that meet it. The first that holds counts.
    default_where: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ListOf:
    """A list of whole numbers: a part of a shape, written `"*name"` there, or else a parameter."""

    values: range
    _: KW_ONLY
    length: range | str  # its possible lengths, or the name of a shape that it is as long as
    from_end: bool = False  # lines up with other such lists at its end, as broadcast shapes do
    # The names of its knobs, if not `<name>_len`, and `<name>0`, `<name>1` and so on.
    length_name: str | None = None
    item_name: str | None = None


@dataclass(frozen=True)
class AxisOf:
    """A parameter that is the number of one axis of a shape, counted from 0."""

    shape: str


@dataclass(frozen=True)
class AxesOf:
    """A parameter that lists one or more axes of a shape, in rising order."""

    shape: str


@dataclass(frozen=True)
class PermutationOf:
    """A parameter that lists every axis of a shape, in any order."""

    shape: str


@dataclass(frozen=True)
class Tensor:
    """An input. `(dtype, shape)` is short for one with nothing else to say."""

    dtype: str  # a dtype's name, a knob, or an expression such as "'int32' if wide else dtype"
    shape: Sequence[int | str]  # numbers, knobs, facts, products of knobs, and one "*list" at most
    _: KW_ONLY
    when: str | None = None  # a flag or a condition, for an input that a case may lack
    # Of four axes: by default OIHW for an input named weight, and else NCHW. "plain" is no image.
    order: str | None = None
    transposed: str | None = None  # a flag that swaps its last two axes


KnobTerm: TypeAlias = Sequence[Any] | Values | ListOf | AxisOf | AxesOf | PermutationOf
InputTerm: TypeAlias = Tensor | tuple[str, Sequence[int | str]]
