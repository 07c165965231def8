"""The code that `kfuzz init` writes for each of the chip's kernels."""

from kfuzz.operators.parts import RTL_IMAGE, RTL_WINDOW, CStarter, Parts, RtlStarter

_INT8, _ALL_INT8 = "dtype == int8", "dtype == out_dtype == int8"
_NO_INSERTION = "ins_h == ins_w == ins_last_h == ins_last_w == 0"


def _in_c(loop: str, *supports: str) -> Parts:
    return Parts(c=CStarter(f"cv18xx/{loop}.c", supports))


def _in_c_and_rtl(loop: str, values: list[str], tensors: dict[str, str], *supports: str) -> Parts:
    job_values = [*RTL_WINDOW, "ins_val", *values]
    return Parts(
        c=CStarter(f"cv18xx/{loop}.c", supports),
        rtl=RtlStarter("cv18xx/window.sv", job_values, RTL_IMAGE | tensors, supports),
    )


def _depthwise(*supports: str) -> Parts:
    tensors = {"weight": "channels * kernel_h * kernel_w", "bias": "channels"}
    return _in_c_and_rtl("sum", ["rshift", "relu", "has_bias"], tensors, _ALL_INT8, *supports)


STARTERS = {
    "depthwise": _depthwise("has_weight", _NO_INSERTION),
    "depthwise_same": _depthwise(),
    "depthwise_same_pad": _depthwise(),
    "depthwise_per_channel": _in_c("sum", _ALL_INT8, "has_weight", _NO_INSERTION),
    "conv": _in_c("conv", _ALL_INT8, _NO_INSERTION),
    "conv_per_channel": _in_c("conv", _ALL_INT8, _NO_INSERTION),
    "avg_pool": _in_c_and_rtl("sum", ["rshift", "avg_const"], {}, _INT8, _NO_INSERTION),
    "max_pool": _in_c_and_rtl("max", [], {}, _INT8),
    "min_pool": _in_c("min", _INT8),
    "matmul": _in_c("matmul", _ALL_INT8),
    "add": _in_c("elementwise", _ALL_INT8, "has_b"),
    "sub": _in_c("elementwise", _ALL_INT8),
    "mul": _in_c("elementwise", _ALL_INT8, "has_b", "b_signed"),
    "mac": _in_c("elementwise", _ALL_INT8, "has_b", "b_signed"),
    "maximum": _in_c("elementwise", _INT8, "has_b"),
    "minimum": _in_c("elementwise", _INT8, "has_b"),
    "lookup": _in_c("elementwise", _INT8),
}
