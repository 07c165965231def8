"""What each operator means: short, vectorised NumPy that knows no memory layout."""

from kfuzz.refs.blocks import dequantize_blocks
from kfuzz.refs.conversions import TIES, cast, dequantize, quantize
from kfuzz.refs.convolution import avg_pool2d, conv2d, conv_transpose2d, convolve, max_pool2d
from kfuzz.refs.cv18xx import max_pool, pooling_avg_bf16, pooling_avg_int8
from kfuzz.refs.functions import (
    ACTIVATIONS,
    ARITHMETIC,
    CHOICES,
    activation,
    layer_norm,
    rms_norm,
    softmax,
)
from kfuzz.refs.layout import concat, gather, pad, strided_slice, transpose
from kfuzz.refs.matrix import attention, for_each_head, fully_connected, matmul, score_bias
from kfuzz.refs.nn import ceiled, scatter2d, tap_counts, window_maxima, window_sums
from kfuzz.refs.quantization import divided
from kfuzz.refs.reductions import argmax, cumsum, reduce_max, reduce_mean, reduce_sum
from kfuzz.refs.resize import bilinear, nearest_sources, pixels_at
from kfuzz.refs.window import Axis, Window

__all__ = [
    "ACTIVATIONS",
    "ARITHMETIC",
    "CHOICES",
    "TIES",
    "Axis",
    "Window",
    "activation",
    "argmax",
    "attention",
    "avg_pool2d",
    "bilinear",
    "cast",
    "ceiled",
    "concat",
    "conv2d",
    "conv_transpose2d",
    "convolve",
    "cumsum",
    "dequantize",
    "dequantize_blocks",
    "divided",
    "for_each_head",
    "fully_connected",
    "gather",
    "layer_norm",
    "matmul",
    "max_pool",
    "max_pool2d",
    "nearest_sources",
    "pad",
    "pixels_at",
    "pooling_avg_bf16",
    "pooling_avg_int8",
    "quantize",
    "reduce_max",
    "reduce_mean",
    "reduce_sum",
    "rms_norm",
    "scatter2d",
    "score_bias",
    "softmax",
    "strided_slice",
    "tap_counts",
    "transpose",
    "window_maxima",
    "window_sums",
]
