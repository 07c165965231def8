"""What each operator means: short, vectorised NumPy that knows no memory layout."""

from kfuzz.refs.blocks import dequantize_blocks
from kfuzz.refs.convolution import avg_pool2d, conv2d, conv_transpose2d, convolve, max_pool2d
from kfuzz.refs.cv18xx import max_pool, pooling_avg_bf16, pooling_avg_int8
from kfuzz.refs.matrix import attention, fully_connected, matmul
from kfuzz.refs.window import Axis, Window

__all__ = [
    "Axis",
    "Window",
    "attention",
    "avg_pool2d",
    "conv2d",
    "conv_transpose2d",
    "convolve",
    "dequantize_blocks",
    "fully_connected",
    "matmul",
    "max_pool",
    "max_pool2d",
    "pooling_avg_bf16",
    "pooling_avg_int8",
]
