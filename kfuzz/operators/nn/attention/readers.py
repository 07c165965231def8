"""Reads the attention layers of an ONNX model."""

import math
from typing import Any

from kfuzz.toolkit import LeftOut, OnnxNode, Operation, Shape

_MASK, _PAST_KEY, _PAST_VALUE, _KEY_LENGTHS = 3, 4, 5, 6  # the indices of optional inputs
_FLOAT32 = 1  # as ONNX numbers its types


def read_onnx(node: OnnxNode) -> Operation:
    """Read an `Attention` node. Any cached keys come first in `k` and `v`."""
    if node.attributes.get("softcap") or node.has(_KEY_LENGTHS):
        raise LeftOut("it caps its scores, or has a length for each sequence")
    if node.attributes.get("softmax_precision", _FLOAT32) != _FLOAT32:
        raise LeftOut("its softmax_precision is not float32")
    node.ignore(_PAST_VALUE, "qk_matmul_output_mode")  # the mode is that of a further output
    q = _by_head(node, 0, "q_num_heads")
    batch, kv_heads, new_keys, head_size = k = _by_head(node, 1, "kv_num_heads")
    if _by_head(node, 2, "kv_num_heads") != k:
        raise LeftOut("its values have another head size than its keys")
    cached = node.shape(_PAST_KEY)[2] if node.has(_PAST_KEY) else 0
    k = (batch, kv_heads, cached + new_keys, head_size)
    shapes, causal = {"q": q, "k": k, "v": k}, bool(node.attributes.get("is_causal"))
    params: dict[str, Any] = {
        "scale": node.attributes.get("scale", 1 / math.sqrt(head_size)),
        "causal": causal,
        "causal_offset": cached if causal else 0,
    }
    if node.has(_MASK):
        mask_batch, mask_heads, rows, columns = (1, 1, 1, 1, *node.shape(_MASK))[-4:]
        if columns != k[2]:
            raise LeftOut("its mask is shorter than its keys")
        if rows != q[2]:
            node.remark("with a row of the mask for each query")
        shapes["mask"] = (mask_batch, mask_heads, q[2], k[2])
        is_boolean = node.dtype(_MASK) == "bool"
        params["mask_kind"] = "boolean" if is_boolean else "additive"
        params |= {"mask_per_batch": mask_batch > 1, "mask_per_head": mask_heads > 1}
    return "nn.attention", shapes, params


def _by_head(node: OnnxNode, index: int, heads_attribute: str) -> Shape:
    """Return an input's shape as [batch, heads, length, head_size]. ONNX may merge the heads."""
    if len(shape := node.shape(index)) == 4:
        node.ignore(heads_attribute)
        return shape
    (batch, length, width), heads = shape, node.attributes[heads_attribute]
    return batch, heads, length, width // heads
