"""Strategies for sliding windows: one parameter, one axis, and both axes.

The default limits are those that every CV18xx chip accepts. Each strategy shrinks toward the
simplest window, which has a kernel, stride and dilation of 1, and no padding or insertion.
"""

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from hypothesis.strategies import SearchStrategy

from kfuzz.core.errors import unknown
from kfuzz.refs.window import Axis, Window
from kfuzz.strategies.choices import OFF_DEFAULT_PERCENTS, amount, amounts, pick

# What an option of `axes` may be: one value, the values that are valid, or a strategy.
Option: TypeAlias = int | Sequence[int] | SearchStrategy[int]

KERNEL_SIZES = range(1, 18)
STRIDES = range(1, 16)
DILATIONS = range(1, 16)
PADS = range(16)
INSERTIONS = range(15)
_KERNEL_WEIGHTS = {1: 36, 2: 36, 3: 72, 4: 18, 5: 36, 7: 18}  # and 1 for any other size
_COMMON_STRIDES = (1, 1, 1, 2, 2, None)  # None means the kernel size, as in pooling
_COMMON_PADDINGS = ("none", "none", "centred", "centred", "trailing")
# Each draw takes time, so these two are drawn as a pair.
_COMMON_SLIDES = list(product(_COMMON_STRIDES, _COMMON_PADDINGS))
_TUNED = list(product((1, 3, 3, 3, 5), (1, 1, 2), (1, 1, 2), (False, True)))
_COMMON_KERNELS = (*[(1, 1), (2, 2), (5, 5)] * 2, *[(3, 3)] * 5, (1, 3), (3, 1), (4, 4), (7, 7))


def strides(*, min_value: int = STRIDES[0], max_value: int = STRIDES[-1]) -> SearchStrategy[int]:
    """Steps from one window to the next, along one axis."""
    return amounts(_between("strides", min_value, max_value, minimum=1))


def dilations(
    *, min_value: int = DILATIONS[0], max_value: int = DILATIONS[-1]
) -> SearchStrategy[int]:
    """Steps from one tap of a window to the next, along one axis. 1 means no dilation."""
    return amounts(_between("dilations", min_value, max_value, minimum=1))


def pads(*, min_value: int = PADS[0], max_value: int = PADS[-1]) -> SearchStrategy[int]:
    """Numbers of fill elements at one end of an axis."""
    return amounts(_between("pads", min_value, max_value, minimum=0))


def insertions(
    *, min_value: int = INSERTIONS[0], max_value: int = INSERTIONS[-1]
) -> SearchStrategy[int]:
    """Numbers of fill elements between neighbours along one axis, or after the last one."""
    return amounts(_between("insertions", min_value, max_value, minimum=0))


def axes(
    *,
    kernel: Option = KERNEL_SIZES,
    stride: Option = STRIDES,
    dilation: Option = DILATIONS,
    pad_before: Option = PADS,
    pad_after: Option = PADS,
    ins: Option = INSERTIONS,
    ins_last: Option = INSERTIONS,
) -> SearchStrategy[Axis]:
    """Windows along one axis. Each option is a number, a range or list of them, or a strategy.

    A range is drawn as in `strides`, `dilations`, `pads` and `insertions`. It also favours values
    that coincide with another parameter, such as a pad as long as the window. A strategy is used as
    it is.
    """
    sizes = _validate_option("kernel", kernel, minimum=1)
    return _axes(
        sizes if isinstance(sizes, SearchStrategy) else _kernel_sizes(sizes),
        _validate_option("stride", stride, minimum=1),
        _validate_option("dilation", dilation, minimum=1),
        _validate_option("pad_before", pad_before, minimum=0),
        _validate_option("pad_after", pad_after, minimum=0),
        _validate_option("ins", ins, minimum=0),
        _validate_option("ins_last", ins_last, minimum=0),
    )


def windows(
    *,
    h: Axis | SearchStrategy[Axis] | None = None,
    w: Axis | SearchStrategy[Axis] | None = None,
    **options: Option,
) -> SearchStrategy[Window]:
    """Windows over rows and columns. The options are those of `axes`, and apply to both axes.

    To set one axis separately, pass an `Axis`, or a strategy of them, as `h` or `w`.
    """
    if unknown_names := sorted(options.keys() - set(Axis._fields)):
        raise InvalidArgument(str(unknown("option of windows()", unknown_names[0], Axis._fields)))
    if options and h is not None and w is not None:
        raise InvalidArgument(f"{', '.join(options)} would have no effect beside both h and w")

    def along(name: str, axis: Axis | SearchStrategy[Axis] | None) -> SearchStrategy[Axis]:
        if axis is None:
            return axes(**options)
        if isinstance(axis, Axis):
            return st.just(axis)
        if not isinstance(axis, SearchStrategy):
            raise InvalidArgument(f"{name}={axis!r} must be an Axis, or a strategy of them")
        return axis

    return _windows(along("h", h), along("w", w))


@st.composite
def common_windows(draw: st.DrawFn) -> Window:
    """Windows that are common in real networks, for which kernels have fast paths."""
    sizes = pick(draw, _COMMON_KERNELS)
    stride, padding = pick(draw, _COMMON_SLIDES)

    def axis(kernel: int) -> Axis:
        # SAME pads by kernel - 1 in total, or by less if the stride leaves a remainder.
        total = {"none": 0, "centred": kernel - 1, "trailing": max(kernel - 2, 1)}[padding]
        return Axis(kernel, stride or kernel, pad_before=total // 2, pad_after=total - total // 2)

    return Window(*map(axis, sizes))


@st.composite
def tuned_windows(draw: st.DrawFn) -> Window:
    """The few square windows for which nearly every library has specialised code."""
    kernel, stride, dilation, is_padded = pick(draw, _TUNED)
    pad = (kernel - 1) * dilation // 2 if is_padded else 0
    axis = Axis(kernel, stride, dilation, pad, pad)
    return Window(axis, axis)


_Checked: TypeAlias = Sequence[int] | SearchStrategy[int]


@st.composite
def _windows(draw: st.DrawFn, h: SearchStrategy[Axis], w: SearchStrategy[Axis]) -> Window:
    return Window(draw(h), draw(w))


@st.composite
def _axes(
    draw: st.DrawFn,
    kernel_sizes: SearchStrategy[int],
    stride_option: _Checked,
    dilation_option: _Checked,
    before_option: _Checked,
    after_option: _Checked,
    ins_option: _Checked,
    ins_last_option: _Checked,
) -> Axis:
    off_default = pick(draw, OFF_DEFAULT_PERCENTS)

    def value(option: _Checked, *related: int) -> int:
        if isinstance(option, SearchStrategy):
            return draw(option)
        return amount(draw, option, off_default, related)

    kernel = draw(kernel_sizes)
    stride = value(stride_option, kernel, kernel + 1)
    dilation = value(dilation_option)
    span = (kernel - 1) * dilation + 1
    before = value(before_option, span - 1, span, stride)
    after = value(after_option, span - 1, span, stride)
    ins = value(ins_option, stride - 1, span)
    return Axis(kernel, stride, dilation, before, after, ins, value(ins_last_option))


def _kernel_sizes(values: Sequence[int]) -> SearchStrategy[int]:
    usual = [
        size for size in values[: len(KERNEL_SIZES)] for _ in range(_KERNEL_WEIGHTS.get(size, 1))
    ]
    if len(values) <= len(KERNEL_SIZES):
        return st.sampled_from(usual)
    return st.sampled_from(usual) | st.sampled_from(values)


def _between(name: str, min_value: int, max_value: int, minimum: int) -> range:
    if not (isinstance(min_value, int) and isinstance(max_value, int)):
        raise InvalidArgument(f"{name}() takes whole numbers, not {min_value!r} and {max_value!r}")
    if not minimum <= min_value <= max_value:
        raise InvalidArgument(
            f"{name}() needs {minimum} <= min_value <= max_value, "
            f"but min_value={min_value} and max_value={max_value}"
        )
    return range(min_value, max_value + 1)


def _validate_option(name: str, option: Option, minimum: int) -> _Checked:
    """Validate an option, and return it as a strategy or a hashable ascending sequence."""
    if isinstance(option, SearchStrategy):
        return option
    values: Sequence[int] = ()
    if isinstance(option, int):
        values = (option,)
    elif isinstance(option, range):
        values = option if option.step > 0 else option[::-1]
    elif isinstance(option, Sequence) and all(isinstance(value, int) for value in option):
        values = tuple(sorted(set(option)))
    if not values or values[0] < minimum:
        raise InvalidArgument(
            f"{name}={option!r} must be a whole number from {minimum} up, a range or list of them "
            "that is not empty, or a strategy"
        )
    return values
