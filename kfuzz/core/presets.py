"""Presets of target settings that match each library's quantisation.

docs/reference/formats.md gives the sources.
"""

from typing import Any

# On x86 without VNNI, both libraries add pairs of uint8 by int8 products in 16 bits, and tell their
# users to give up one bit: ONNX Runtime of the weights, and PyTorch of the activations. They divide
# an average in float32, where a tie may go either way.
_FLOAT_SCALES = {
    "scales": "float",
    "rounding": "half-even",
    "reduce_range": True,
    "average_rounding": "any",
}
_TFLITE = {"scales": "multiplier", "rounding": "double", "wide_multiplier_bits": 16}
PRESETS: dict[str, dict[str, Any]] = {
    "tflite": _TFLITE,
    "cmsis-nn": _TFLITE,  # which is written to match it bit for bit
    # Its double rounding is an extension.
    "tosa": _TFLITE | {"rounding": "single", "sum_fits_shift": True},
    "onnx": _FLOAT_SCALES,
    "pytorch": _FLOAT_SCALES | {"reduce_range": "activations"},
}
