"""Finds the number formats of an ONNX layer, which may lie in the quantisers around it.

In a QDQ model, a float operator between `DequantizeLinear` and `QuantizeLinear` stands for one that
runs on the codes.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kfuzz.project.given import onnx_work
from kfuzz.project.given.onnx_tensors import Tensors

RESHAPES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_KEEP_CODES = (*RESHAPES, "Transpose", "Slice", "Split", "Gather", "Expand", "Tile", "MaxPool")
_FUSED_INTO_QUANTIZER = (*RESHAPES, "Transpose", "Relu", "Clip")
_CONVERSIONS = ("Cast", "QuantizeLinear", "DequantizeLinear")


class Formats(NamedTuple):
    dtype: str | None
    weight_dtype: str | None
    output_dtype: str | None
    block_size: int | None = None


class _Codes(NamedTuple):
    dtype: str | None
    block_size: int | None


class Quantizers:
    """Knows which float tensors come from codes, and which become codes."""

    def __init__(self, nodes: Iterable[Any], tensors: Tensors) -> None:
        self._tensors = tensors
        self._from: dict[str, _Codes] = {}
        self._into: dict[str, str] = {}  # the output of the QuantizeLinear that it reaches
        for node in reversed(list(nodes)):
            if not (node.input and node.output):
                continue
            source, result = node.input[0], node.output[0]
            if node.op_type == "DequantizeLinear":
                size = next((a.i for a in node.attribute if a.name == "block_size"), None)
                self._from[result] = _Codes(None, size or None)
            if node.op_type == "QuantizeLinear":
                self._into[source] = result
            elif node.op_type in _FUSED_INTO_QUANTIZER and result in self._into:
                self._into.setdefault(source, self._into[result])

    def follow(self, node: Any) -> None:
        """Note where the codes go in a node. Call this for each node in order."""
        if not (node.input and node.output):
            return
        source, result = node.input[0], node.output[0]
        if node.op_type == "DequantizeLinear":
            self._from[result] = self._from[result]._replace(dtype=self._tensors.dtype(source))
        elif node.op_type in _KEEP_CODES and source in self._from:
            self._from |= dict.fromkeys(node.output, self._from[source])

    def formats(self, operator: str, inputs: Sequence[str], output: str) -> Formats:
        """Return a layer's formats. Call this once the whole graph has been followed."""
        dtype_of = self._tensors.dtype
        x, weight, *_ = *inputs, "", ""
        plain = Formats(dtype_of(x), dtype_of(weight), dtype_of(output))
        if operator in _CONVERSIONS:
            return plain
        of_x, of_weight = self._from.get(x), self._from.get(weight)
        quantized = dtype_of(self._into[output]) if output in self._into else None
        if onnx_work.is_product(operator) and of_weight:
            if of_x is None:
                return plain._replace(weight_dtype=of_weight.dtype, block_size=of_weight.block_size)
            return Formats(of_x.dtype, of_weight.dtype, quantized or plain.output_dtype)
        # Another float input that is computed, and not quantised, keeps the layer in floats.
        floats = (name for name in inputs if name and dtype_of(name) == plain.dtype)
        if of_x and quantized and all(n in self._from or n in self._tensors.static for n in floats):
            return Formats(of_x.dtype, None, quantized)
        return plain
