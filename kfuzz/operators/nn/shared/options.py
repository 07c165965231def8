"""Declares the *options*: knobs that choose a framework's code path, such as `opset`.

An option varies only for a target whose binding lists it.
"""

from collections.abc import Mapping, Sequence

from kfuzz import Values
from kfuzz.operators.nn.shared.dtypes import dtype_bins
from kfuzz.toolkit import FLAG, Groups

WINDOW_OPTIONS = {
    # Together, these select every version of ONNX's convolutions and pools since opset 7.
    "opset": Values((19, 18, 11, 10, 7, 22), option=True),
    "ort_optimize": Values(FLAG, option=True),
    "memory_format": Values(("contiguous", "channels_last"), option=True),
    "mkldnn": Values(FLAG, option=True),
    "resolver": Values(("reference", "optimized", "xnnpack"), option=True),
    "quantized_engine": Values(("x86", "fbgemm", "onednn", "qnnpack"), option=True),
}
MATMUL_OPTIONS = {
    **{name: option for name, option in WINDOW_OPTIONS.items() if name != "memory_format"},
    "fed_weights": Values(FLAG, option=True),
}
VARIABLE_RANK_OPTIONS = {
    "ort_optimize": WINDOW_OPTIONS["ort_optimize"],
    "resolver": WINDOW_OPTIONS["resolver"],
    # Whether the first input's axes lie in memory in reverse order.
    "reversed_axes": Values(FLAG, option=True),
}


def code_path_bins(options: Mapping[str, Values]) -> list[str]:
    """Return a coverage bin for each non-default value of each option.

    The default, which is the first value, gets no bin: a target that ignores the option would hit
    it in every case.
    """
    return [
        f"{name} == {value!r}" for name, option in options.items() for value in option.values[1:]
    ]


def mode_groups(dtypes: Sequence[str], options: Mapping[str, Values]) -> Groups:
    return {"dtype": dtype_bins(dtypes), "code path": code_path_bins(options)}
