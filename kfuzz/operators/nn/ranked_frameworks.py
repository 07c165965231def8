"""The frameworks' bindings of the operators whose ranks vary."""

from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn import (
    ranked_on_jax,
    ranked_on_litert,
    ranked_on_onnx,
    ranked_on_torch,
    ranked_on_tosa,
)
from kfuzz.operators.nn.common import OPTIONS as WINDOW_OPTIONS
from kfuzz.operators.terms import Values
from kfuzz.operators.window import FLAG

OPTIONS = {
    "ort_optimize": WINDOW_OPTIONS["ort_optimize"],
    "resolver": WINDOW_OPTIONS["resolver"],
    # Whether the first input's axes lie in memory in reverse order.
    "reversed_axes": Values(FLAG, option=True),
}
_BY_FRAMEWORK = {
    "onnxruntime": ranked_on_onnx.BINDINGS,
    "torch": ranked_on_torch.BINDINGS,
    "litert": ranked_on_litert.BINDINGS,
    "tflite-micro": ranked_on_litert.MICRO_BINDINGS,
    "tosa": ranked_on_tosa.BINDINGS,
    "jax": ranked_on_jax.BINDINGS,
}


def bindings_of(kernel: str) -> dict[str, Binding]:
    operator = kernel.removeprefix("nn.")
    return {name: each[operator] for name, each in _BY_FRAMEWORK.items() if operator in each}
