"""Writes the lines that call Arm's reference model of TOSA.

Each `run` is a graph of one operator. NumPy gives its inputs the ranks and layouts that it needs.
"""

from collections.abc import Callable, Sequence
from functools import partial

from kfuzz import Binding, CaseWithFacts
from kfuzz.toolkit import Facts, output_shape, spatial_axes

NAN = "ts.NanPropagationMode.PROPAGATE"
WHOLE_STRIDES = {"whole-strides-{a}": "(extent_{a} - span_{a}) % stride_{a} == 0"}


def with_bfloat16(lines: Callable[[CaseWithFacts], list[str]], case: CaseWithFacts) -> list[str]:
    """Wrap `lines` in conversions to and from bfloat16, which a script stores as float32."""
    narrow = [name for name, array in case.inputs.items() if array.dtype.name == "bfloat16"]
    is_narrow = case.facts.get("y_dtype", case.facts["dtype"]) == "bfloat16"
    return [
        *(f"{name} = {name}.astype(bfloat16)" for name in narrow),
        *lines(case),
        *(["y = y.astype(np.float32)"] if is_narrow else []),
    ]


def zero_point(tensor: str, value: int) -> str:
    return f"np.array([{value}], {tensor}.dtype)"


def flat_pads(facts: Facts) -> list[int]:
    return [facts[pad] for axis in spatial_axes(facts) for pad in (axis.before, axis.after)]


def nhwc_output_shape(case: CaseWithFacts) -> list[int]:
    batch, channels, *image = output_shape(case)
    return [batch, *image, channels]


def clamp_lines(facts: Facts) -> list[str]:
    return [
        f"ends = np.int8([[{facts['act_min']}], [{facts['act_max']}]]).view(np.uint8).tolist()",
        f'y = run("CLAMP", [y], y.shape, *ends, {NAN})',
    ]


def binding(
    lines: Callable[[CaseWithFacts], list[str]], *rules: str, extras: Sequence[str] = ()
) -> Binding:
    return Binding(partial(with_bfloat16, lines), rules, extras=extras)
