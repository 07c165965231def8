"""The files of a new project that tests a cvikernel driver on Sophgo's simulator."""

from typing import NamedTuple

from kfuzz.cli.starter import SUFFIXES, about_kernel, rendered
from kfuzz.core.errors import UsageError, unknown
from kfuzz.devices.cv18xx.limits import kernels_of
from kfuzz.operators.kernel import Kernel
from kfuzz.project import config_file
from kfuzz.project.chip_key import chip_named

DEFAULT_KERNEL = "cv18xx.conv"


class _StandIn(NamedTuple):
    """The instruction with which the starter's driver computes a kernel, one tile at a time."""

    operation: str
    parameters: str  # its C type
    fields: dict[str, str]  # its own fields, each with the value of the case that goes there
    supports: tuple[str, ...]


_SIZES = ("batch", "channels", "height", "width", "out_h", "out_w", "kernel_h", "kernel_w")
_WINDOW = ("pad_left", "pad_right", "stride_h", "stride_w", "ins_val")
_POOL = {"kh": "kernel_h", "kw": "kernel_w"}
_CONVOLUTION = {
    "dilation_h": "dilation_h",
    "dilation_w": "dilation_w",
    "rshift_bits": "rshift",
    "relu_enable": "relu",
}
_INT8, _ALL_INT8 = "dtype == int8", "dtype == out_dtype == int8"
_NO_INSERTION = "ins_h == ins_w == ins_last_h == ins_last_w == 0"
# A tile must have at least one row that is not padding.
_SHORT_PADS = "pad_top < span_h and pad_bottom < span_h"

_STAND_INS = {
    "cv18xx.conv": _StandIn(
        "tiu_pt_convolution",
        "cvk_tiu_pt_convolution_param_t",
        _CONVOLUTION,
        (_ALL_INT8, _NO_INSERTION, _SHORT_PADS),
    ),
    "cv18xx.depthwise": _StandIn(
        "tiu_pt_depthwise_convolution",
        "cvk_tiu_depthwise_pt_convolution_param_t",
        _CONVOLUTION,
        (_ALL_INT8, "has_weight", _NO_INSERTION, _SHORT_PADS),
    ),
    "cv18xx.avg_pool": _StandIn(
        "tiu_average_pooling",
        "cvk_tiu_average_pooling_param_t",
        _POOL | {"avg_pooling_const": "avg_const", "rshift_bits": "rshift"},
        (_INT8, _NO_INSERTION, _SHORT_PADS),
    ),
    "cv18xx.max_pool": _StandIn(
        "tiu_max_pooling", "cvk_tiu_max_pooling_param_t", _POOL, (_INT8, _SHORT_PADS)
    ),
}


def cvikernel_starter(kernel: Kernel, chip: str, language: str) -> tuple[dict[str, bytes], str]:
    """Return the project's files by name, and advice on what to do with them."""
    known = chip_named(chip)
    chip, family = known.name, kernel.name.partition(".")[0]
    if family in ("cv18xx", "zynq") and kernel.name not in kernels_of(known):
        raise UsageError(f"{chip} does not run {kernel.name}. See `kfuzz list {chip}`.")
    if language not in SUFFIXES:
        raise unknown("language", language, SUFFIXES)
    if language == "python":
        raise UsageError("--chip applies only to C and C++")
    suffix, stand_in, about = SUFFIXES[language], _STAND_INS.get(kernel.name), about_kernel(kernel)
    values = about | {"kernels": [about], "chip": chip, "suffix": suffix, "stand_in": stand_in}
    templates = {f"adapter.{suffix}": "cvikernel_adapter.c"}
    advice = f"Call your driver in adapter.{suffix}"
    if stand_in:
        templates |= {f"driver.{suffix}": "cvikernel_driver.c", "driver.h": "cvikernel_driver.h"}
        advice += f", in place of driver.{suffix}"
        assigned = {name: name for name in _WINDOW} | stand_in.fields
        out_channels = "out_channels" if "out_channels" in kernel.signature.names else "channels"
        values |= {
            "assigned": assigned,
            "fields": list(dict.fromkeys([*_SIZES, out_channels, "pad_top", *assigned.values()])),
            "tensors": [*kernel.signature.inputs, "y"],
            "has_weight": "weight" in kernel.signature.inputs,
            "out_channels": out_channels,
        }
    values["sources"] = [name for name in templates if name.endswith(f".{suffix}")]
    templates |= {config_file.NAME: "cvikernel.toml", "test_kernel.py": "test_kernel.py"}
    advice += (
        ", and say in kfuzz.toml what it supports.\nSet include there to the headers of your SDK. "
        "`kfuzz setup sophgo` installs the simulator."
    )
    return {name: rendered(template, values) for name, template in templates.items()}, advice
