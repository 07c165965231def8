"""Matmul, fully connected and attention on the frameworks that have them."""

from kfuzz.operators.nn import (
    matrix_on_jax,
    matrix_on_litert,
    matrix_on_onnx,
    matrix_on_torch,
    on_tosa,
)
from kfuzz.operators.nn.common import OPTIONS
from kfuzz.operators.terms import Values
from kfuzz.operators.window import FLAG

PRODUCT_OPTIONS = {
    **{name: option for name, option in OPTIONS.items() if name != "memory_format"},
    "fed_weights": Values(FLAG, option=True),
}
ATTENTION_OPTIONS = {
    "opset": Values((23, 24), option=True),  # ONNX Runtime has a kernel for each of these
    "sdpa_backend": Values(("math", "flash"), option=True),
    # Whether memory holds [batch, length, heads, head_size], as a projection leaves it.
    "interleaved_heads": Values(FLAG, option=True),
}

MATMUL = {
    "onnxruntime": matrix_on_onnx.MATMUL,
    "torch": matrix_on_torch.MATMUL,
    "litert": matrix_on_litert.MATMUL,
    "tosa": on_tosa.MATMUL,
    "jax": matrix_on_jax.MATMUL,
}
FULLY_CONNECTED = {
    "onnxruntime": matrix_on_onnx.FULLY_CONNECTED,
    "torch": matrix_on_torch.FULLY_CONNECTED,
    "litert": matrix_on_litert.FULLY_CONNECTED,
    "jax": matrix_on_jax.FULLY_CONNECTED,
}
ATTENTION = {
    "onnxruntime": matrix_on_onnx.ATTENTION,
    "torch": matrix_on_torch.ATTENTION,
    "jax": matrix_on_jax.ATTENTION,
}
