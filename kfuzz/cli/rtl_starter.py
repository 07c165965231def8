"""The files of a new RTL project, made from starters/rtl/ and the kernel's own template."""

from typing import Any

from kfuzz.cli.starter import rendered
from kfuzz.core.errors import unknown
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.parts import RtlStarter, parts_of
from kfuzz.project import config_file
from kfuzz.targets.rtl.settings import SIMULATORS

INTERFACES = ("stream", "memory-mapped")
MAX_ELEMENTS = 256  # of one tensor, which the stand-in's memory must hold
MAX_WORK = 2048  # multiply-adds, which it does one by one
# What a kernel that lacks one of a window's names has in its place.
_FIXED = {"batch": 1, "pad_top": 0, "dilation_h": 1, "dilation_w": 1}
# The families whose jobs need more than integers, each with the template of its testbench.
_TESTBENCHES = {"zynq": "rtl/zynq.py"}


def rtl_starter(kernel: Kernel, simulator: str, interface: str) -> dict[str, bytes]:
    """Return the project's files by name. The first should hold the user's design."""
    if simulator not in SIMULATORS:
        raise unknown("simulator", simulator, SIMULATORS)
    interface = interface.replace("_", "-")
    if interface not in INTERFACES:
        raise unknown("interface", interface, INTERFACES)
    stand_in = parts_of(kernel.name).rtl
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
        templates["stand_in.sv"] = stand_in.template
    templates["testbench.py"] = _TESTBENCHES.get(kernel.name.partition(".")[0], "rtl/testbench.py")
    templates[config_file.NAME] = "rtl/kfuzz.toml"
    templates["test_kernel.py"] = "test_kernel.py"
    return {name: rendered(template, values) for name, template in templates.items()}


def _about(kernel: Kernel, stand_in: RtlStarter) -> dict[str, Any]:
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
