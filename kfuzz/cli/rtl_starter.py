"""The files of a new RTL project, made from the templates in starters/rtl/."""

from typing import Any, NamedTuple

from kfuzz.cli.starter import rendered
from kfuzz.core.errors import unknown
from kfuzz.operators.kernel import Kernel
from kfuzz.project import config_file
from kfuzz.targets.rtl.settings import SIMULATORS

INTERFACES = ("stream", "memory-mapped")
MAX_ELEMENTS = 256  # of one tensor, which the stand-in's memory must hold
MAX_WORK = 2048  # multiply-adds, which it does one by one


class StandIn(NamedTuple):
    """A behavioural module that holds the place of the user's design.

    A job for it is a list of 32-bit words: the `values`, and then each element of the `tensors`.
    """

    template: str  # rtl/NAME.sv.jinja
    values: list[str]
    tensors: dict[str, str]  # each with its number of elements
    supports: list[str]


_RAW_SUMS = "dtype == int8 and out_dtype == int32"
_INT8, _ALL_INT8 = "dtype == int8", "dtype == out_dtype == int8"
_NO_INSERTION = "ins_h == ins_w == ins_last_h == ins_last_w == 0"
_IMAGE = {"x": "batch * channels * height * width"}
_WINDOW = [
    *("batch", "channels", "height", "width", "out_h", "out_w", "kernel_h", "kernel_w"),
    *("stride_h", "stride_w", "dilation_h", "dilation_w", "pad_top", "pad_left"),
]
_MATMUL = ["batch", "m", "k", "n", "transpose_a", "transpose_b", "a_zero_point", "b_zero_point"]
_CONVOLUTION = [*_WINDOW, "filters", "group_channels", "group_filters"]
_CLAMP = ["act_min", "act_max"]
_OPERANDS = {"a": "outputs", "b": "outputs"}
_POOL = StandIn("pool", [*_WINDOW, *_CLAMP], _IMAGE, [_INT8])
_SCALED = StandIn(
    "binary", ["a_zero_point", "b_zero_point", "output_zero_point", *_CLAMP], _OPERANDS, [_INT8]
)
_DEPTHWISE = StandIn(
    "cv18xx",
    [*_WINDOW, "ins_val", "rshift", "relu", "has_bias"],
    _IMAGE | {"weight": "channels * kernel_h * kernel_w", "bias": "channels"},
    [_ALL_INT8],
)
STAND_INS = {
    "nn.matmul": StandIn(
        "matmul", _MATMUL, {"a": "batch * m * k", "b": "batch * k * n"}, [_RAW_SUMS]
    ),
    "nn.fully_connected": StandIn(
        "fully_connected",
        ["batch", "channels", "filters", "input_zero_point", "has_bias"],
        {"x": "batch * channels", "weight": "filters * channels", "bias": "filters"},
        [_RAW_SUMS],
    ),
    "nn.conv2d": StandIn(
        "convolution",
        [*_CONVOLUTION, "input_zero_point", "has_bias"],
        _IMAGE | {"weight": "filters * group_channels * kernel_h * kernel_w", "bias": "filters"},
        [_RAW_SUMS],
    ),
    "nn.avg_pool2d": _POOL,
    "nn.max_pool2d": _POOL,
    "nn.add": _SCALED,
    "nn.sub": _SCALED,
    "nn.mul": _SCALED,
    "nn.minimum": StandIn("binary", [], _OPERANDS, [_INT8]),
    "nn.maximum": StandIn("binary", [], _OPERANDS, [_INT8]),
    "cv18xx.depthwise": _DEPTHWISE._replace(supports=[_ALL_INT8, "has_weight", _NO_INSERTION]),
    "cv18xx.depthwise_same": _DEPTHWISE,
    "cv18xx.depthwise_same_pad": _DEPTHWISE,
    "cv18xx.avg_pool": StandIn(
        "cv18xx", [*_WINDOW, "ins_val", "rshift", "avg_const"], _IMAGE, [_INT8, _NO_INSERTION]
    ),
    "cv18xx.max_pool": StandIn("cv18xx", [*_WINDOW, "ins_val"], _IMAGE, [_INT8]),
}
# What a kernel that lacks one of a window's names has in its place.
_FIXED = {"batch": 1, "pad_top": 0, "dilation_h": 1, "dilation_w": 1}


def rtl_starter(kernel: Kernel, simulator: str, interface: str) -> dict[str, bytes]:
    """The project's files by name, with the one that should hold the user's design first."""
    if simulator not in SIMULATORS:
        raise unknown("simulator", simulator, SIMULATORS)
    interface = interface.replace("_", "-")
    if interface not in INTERFACES:
        raise unknown("interface", interface, INTERFACES)
    stand_in = STAND_INS.get(kernel.name)
    values: dict[str, Any] = {
        "kernel": kernel.name,
        "kernels": [kernel.name],
        "inputs": list(kernel.signature.inputs),
        "simulator": simulator,
        "is_stream": interface == "stream",
        "has_stand_in": stand_in is not None,
    }
    templates = {"top.sv": "rtl/top.sv"}
    if stand_in:
        values |= _about(kernel, stand_in)
        templates["stand_in.sv"] = f"rtl/{stand_in.template}.sv"
    templates["testbench.py"] = "rtl/testbench.py"
    templates[config_file.NAME] = "rtl/kfuzz.toml"
    templates["test_kernel.py"] = "test_kernel.py"
    return {name: rendered(template, values) for name, template in templates.items()}


def _about(kernel: Kernel, stand_in: StandIn) -> dict[str, Any]:
    names = kernel.signature.names
    # A bias is never larger than the weights, so it needs no limit of its own.
    sizes = [size for name, size in stand_in.tensors.items() if name != "bias"]
    if "batch" not in names:
        sizes = [size.removeprefix("batch * ") for size in sizes]
    capacity = [f"{size} <= {MAX_ELEMENTS}" for size in dict.fromkeys([*sizes, "outputs"])]
    return {
        "values": ["outputs", *(name for name in stand_in.values if name in names)],
        "fixed": {name: _FIXED[name] for name in stand_in.values if name not in names},
        "scales": [name for name in ("a_scale", "b_scale", "output_scale") if name in names],
        "tensors": stand_in.tensors,
        "supports": stand_in.supports,
        "capacity": [*capacity, f"work <= {MAX_WORK}"],
    }
