"""What each operator means: short, vectorised NumPy that knows no memory layout."""

from kfuzz.refs.cv18xx import max_pool, pooling_avg_bf16, pooling_avg_int8
from kfuzz.refs.window import Axis, Window

__all__ = ["Axis", "Window", "max_pool", "pooling_avg_bf16", "pooling_avg_int8"]
