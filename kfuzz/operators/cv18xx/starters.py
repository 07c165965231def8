"""The code that `kfuzz init` writes for each of the chip's kernels."""

from kfuzz.operators.parts import RTL_IMAGE, RTL_WINDOW, CStarter, Parts, RtlStarter

_INT8, _ALL_INT8 = "dtype == int8", "dtype == out_dtype == int8"
_NO_INSERTION = "ins_h == ins_w == ins_last_h == ins_last_w == 0"


def _parts(loop: str, values: list[str], tensors: dict[str, str], *supports: str) -> Parts:
    job_values = [*RTL_WINDOW, "ins_val", *values]
    return Parts(
        c=CStarter(f"cv18xx/{loop}.c", supports),
        rtl=RtlStarter("cv18xx/window.sv", job_values, RTL_IMAGE | tensors, supports),
    )


def _depthwise(*supports: str) -> Parts:
    tensors = {"weight": "channels * kernel_h * kernel_w", "bias": "channels"}
    return _parts("sum", ["rshift", "relu", "has_bias"], tensors, _ALL_INT8, *supports)


DEPTHWISE = {
    "cv18xx.depthwise": _depthwise("has_weight", _NO_INSERTION),
    "cv18xx.depthwise_same": _depthwise(),
    "cv18xx.depthwise_same_pad": _depthwise(),
}
POOLS = {
    "cv18xx.avg_pool": _parts("sum", ["rshift", "avg_const"], {}, _INT8, _NO_INSERTION),
    "cv18xx.max_pool": _parts("max", [], {}, _INT8),
}
