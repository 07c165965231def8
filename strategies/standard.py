"""The knob strategies of the standard operators, and the fills of those that sum products.

Each finds its knobs by name, so it also suits a user's operator with the same knobs.
"""

from kfuzz.strategies.matrices import ATTENTION, FULLY_CONNECTED, MATMUL
from kfuzz.strategies.matrix_data import fill_fully_connected, fill_matmul
from kfuzz.strategies.nn import WINDOWED
from kfuzz.strategies.nn_data import fill_windowed
from kfuzz.strategies.shapes import (
    ACTIVATION,
    BINARY,
    CONCAT,
    CONVERSION,
    GATHER,
    PAD,
    PRODUCT,
    REDUCTION,
    RESIZE,
    ROWS,
    SLICE,
    SUM,
    TRANSPOSE,
)

__all__ = [
    "ACTIVATION",
    "ATTENTION",
    "BINARY",
    "CONCAT",
    "CONVERSION",
    "FULLY_CONNECTED",
    "GATHER",
    "MATMUL",
    "PAD",
    "PRODUCT",
    "REDUCTION",
    "RESIZE",
    "ROWS",
    "SLICE",
    "SUM",
    "TRANSPOSE",
    "WINDOWED",
    "fill_fully_connected",
    "fill_matmul",
    "fill_windowed",
]
