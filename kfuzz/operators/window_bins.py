"""Coverage bins for any kernel with a sliding window."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from kfuzz.strategies.images import AxisNames

Groups: TypeAlias = dict[str, Sequence[str] | Mapping[str, str]]

_PER_AXIS = {
    "kernel": ("kernel_{a} == 1", "kernel_{a} == 2", "kernel_{a} == 3", "kernel_{a} > 3"),
    "stride": ("stride_{a} == 1", "stride_{a} == 2", "stride_{a} > 2"),
    "stride against kernel": (
        "stride_{a} < kernel_{a}",
        "stride_{a} == kernel_{a} > 1",
        "stride_{a} > span_{a}",
    ),
    "dilation": ("dilation_{a} == 1", "dilation_{a} > 1 and kernel_{a} > 1"),
    "dilation against": (
        "kernel_{a} > 1 and dilation_{a} > {size}",
        "kernel_{a} > 1 and dilation_{a} == stride_{a} > 1",
        "kernel_{a} > 1 and dilation_{a} == ins_{a} + 1 > 1",
    ),
    "pads": (
        "{before} + {after} == 0",
        "{before} > 0 and {after} == 0",
        "{before} == 0 and {after} > 0",
        "{before} == {after} > 0",
        "0 < {before} != {after} > 0",
    ),
    "pad against kernel": (
        "0 < {before} < span_{a}",
        "{before} == span_{a}",
        "{before} > span_{a}",
        "{after} >= span_{a}",
    ),
    "pad against stride": (
        "stride_{a} > 1 and {before} > 0 and {before} % stride_{a} == 0",
        "{before} % stride_{a} != 0",
    ),
    "insertion": ("ins_{a} == 0", "ins_{a} > 0 and {size} > 1", "ins_last_{a} > 0"),
    "insertion phase": (
        "{size} > 1 and ins_{a} > 0 and {before} % (ins_{a} + 1) != 0",
        "{size} > 1 and ins_{a} > 0 and stride_{a} == ins_{a} + 1",
        "{size} > 1 and ins_{a} >= span_{a}",
        "ins_last_{a} > ins_{a} > 0",
    ),
    "extent of 1": ("{size} == 1", "out_{a} == 1"),
    "kernel against input": ("kernel_{a} == {size} > 1", "span_{a} > {size}"),
    "last window": (
        "stride_{a} > 1 and (extent_{a} - span_{a}) % stride_{a} == 0",
        "(extent_{a} - span_{a}) % stride_{a} != 0",
    ),
}
_PER_AXIS_CROSSES = (
    ("pads", "stride"),
    ("extent of 1", "stride"),
    ("dilation", "insertion"),
    ("dilation", "pad against stride"),
    ("insertion", "stride against kernel"),
    ("last window", "pad against kernel"),
)


def _one_off(axes: tuple[AxisNames, ...], names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield a bin for each common fast path, and for each variant with one parameter changed."""
    for kernel, stride in ((1, 1), (1, 2), (2, 2), (3, 1), (3, 2), (5, 1)):
        usual: dict[str, int] = {}
        for axis in axes:
            a = axis.letter
            usual |= {f"stride_{a}": stride, f"dilation_{a}": 1, axis.before: 0, axis.after: 0}
            usual |= {f"ins_{a}": 0, f"ins_last_{a}": 0}
        usual = {name: value for name, value in usual.items() if name in names}
        for off in (None, *usual):
            if not (kernel == 1 and off and off.startswith("dilation")):  # it would have no effect
                tests = (f"{n} {'!=' if n == off else '=='} {value}" for n, value in usual.items())
                size = "x".join([str(kernel)] * len(axes))
                name = f"{size} at stride {stride}, {f'only {off} off' if off else 'plain'}"
                # With one output, a wrong stride would not show.
                room = (f"out_{axis.letter} > 1" for axis in axes)
                yield name, " and ".join([_every_kernel_is(axes, kernel), *tests, *room])


def _every_kernel_is(axes: tuple[AxisNames, ...], size: int) -> str:
    return " == ".join([*(f"kernel_{axis.letter}" for axis in axes), str(size)])


def window_bins(axes: tuple[AxisNames, ...], names: Collection[str]) -> Groups:
    """Return groups of bins for a sliding window along these axes, given the names of its knobs."""
    unequal = ("{size}", "kernel_{a}", "stride_{a}", "dilation_{a}", "ins_{a}", "ins_last_{a}")
    groups: Groups = {
        f"{one.letter} against {other.letter}": [
            f"{one.spell(name)} != {other.spell(name)}" for name in (*unequal, "{before}")
        ]
        for one, other in pairwise(axes)
    }
    groups["fast path"] = (
        *(_every_kernel_is(axes, size) for size in (1, 2, 3, 5)),
        "kernel_h == height == 1 and kernel_w > 1",
    )
    groups["one off a fast path"] = dict(_one_off(axes, names))
    for axis in axes:
        per_axis = dict(_PER_AXIS)
        if axis.before == axis.after:
            per_axis["pads"] = ("{before} == 0", "{before} == 1", "{before} > 1")
        for name, bins in per_axis.items():
            groups[f"{name} ({axis.letter})"] = tuple(map(axis.spell, bins))
    return groups


WINDOW_CROSSES = tuple(
    tuple(f"{name} ({a})" for name in cross) for a in "hwd" for cross in _PER_AXIS_CROSSES
)


def window_relations(axes: tuple[AxisNames, ...], names: Collection[str]) -> tuple[str, ...]:
    """Return conditions that span a window's axes or sides, such as "some pad is nonzero".

    A trigger can use them, so that a bug that affects several axes or sides is one finding.
    """

    def any_of(*knobs: str) -> str:
        present = [knob for knob in dict.fromkeys(knobs) if knob in names]
        return f"{' + '.join(present)} > 0" if present else "False"

    pads = tuple(pad for axis in axes for pad in (axis.before, axis.after))
    of_one_axis = [(axis.before, axis.after) for axis in axes]
    ins, ins_last = ("ins_h", "ins_w"), ("ins_last_h", "ins_last_w")
    per_axis = (
        "{before} != {after}",
        "{before} > {after}",
        "{before} < {after}",
        "{before} >= span_{a}",
        "{before} >= stride_{a}",
        "{before} > {size}",
        "stride_{a} > kernel_{a}",
        "stride_{a} >= kernel_{a}",
        "kernel_{a} > {size}",
        "kernel_{a} % stride_{a} != 0",
        "{size} % stride_{a} != 0",
        "ins_last_{a} != ins_{a}",
    )
    either_axis = (
        "stride_{a} > 1",
        "dilation_{a} > 1 and kernel_{a} > 1",
        "ins_{a} > 0 and {size} > 1",
        "{before} != {after}",
        "{before} >= span_{a} or {after} >= span_{a}",
        "stride_{a} > kernel_{a}",
    )
    return (
        *(any_of(*knobs) for knobs in (pads, *of_one_axis, pads[::2], pads[1::2])),
        *(any_of(*knobs) for knobs in (ins, ins_last, ins + ins_last, pads + ins + ins_last)),
        *(axis.spell(text) for axis in axes for text in per_axis),
        *(" or ".join(f"({axis.spell(text)})" for axis in axes) for text in either_axis),
        *(f"{one.after} != {other.after}" for one, other in pairwise(axes)),
        "kernel_h == kernel_w",
        "stride_h == stride_w",
    )
