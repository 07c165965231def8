"""The RTL that `kfuzz init --sim` writes for each Zynq kernel."""

from kfuzz.operators.parts import RtlStarter

_IMAGE = "channels * height * width"
_PLANES = ("height", "width", "out_h", "out_w")
_WINDOW = (*_PLANES, "kernel_h", "kernel_w", "stride_h", "stride_w", "pad_h", "pad_w")
_FEW_FILTERS = "filters <= 128"  # so that the scales and biases fit in the job too


def _starter(values: tuple[str, ...], tensors: dict[str, str], *supports: str) -> RtlStarter:
    return RtlStarter("zynq/pe.sv", values, tensors, supports)


_CONV = _starter(
    ("channels", "filters", "groups", *_WINDOW, "dilation_h", "dilation_w", "depth", "relu"),
    {"x": _IMAGE, "weight": "filters * depth", "scale": "filters", "bias": "filters"},
    "not has_bn",
    _FEW_FILTERS,
)
_WEIGHTED = {"x": _IMAGE, "weight": "filters * depth", "bias": "filters"}

RTL_STARTERS = {
    "zynq.conv": _CONV,
    "zynq.dwconv": _CONV,
    "zynq.fc": _starter(("channels", "height", "width", "filters", "depth", "relu"), _WEIGHTED),
    "zynq.deconv": _starter(("channels", "filters", *_WINDOW, "depth", "relu"), _WEIGHTED),
    "zynq.scale": _starter(
        ("channels", "height", "width"), {"x": _IMAGE, "scale": "channels", "bias": "channels"}
    ),
    "zynq.pool": _starter((*_WINDOW, "mode"), {"x": _IMAGE}),
    "zynq.ew_add": _starter(("const0", "const1", "relu"), {"x0": "outputs", "x1": "outputs"}),
    "zynq.bypass": _starter(("dtype", "out_dtype"), {"x": "outputs"}),
    "zynq.concat": _starter((), {"x": "outputs"}),
    "zynq.split": _starter((), {"x": "outputs"}),
}
