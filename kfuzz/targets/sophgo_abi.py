"""The C structures of Sophgo's kernel library, with our own names for their fields."""

from ctypes import (
    POINTER,
    Structure,
    Union,
    c_int8,
    c_int16,
    c_int32,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum


class Operation(IntEnum):
    """Indices into a context's table of functions."""

    DISCARD_QUEUE = 1
    QUEUE_LENGTH = 2
    STORE = 28  # the vendor names these copies for bf16, but they take all three formats
    STORE_MATRIX = 36
    LOAD = 40
    LOAD_MATRIX = 50
    MUL = 58
    MUL_WITH_MULTIPLIER = 59
    MAC = 60
    ADD = 61
    SUB = 62
    MAXIMUM = 63
    MINIMUM = 64
    LOOKUP = 73
    CONVOLUTION = 75
    CONVOLUTION_PER_CHANNEL = 76
    MAX_POOL = 77
    AVERAGE_POOL = 78
    DEPTHWISE = 79
    DEPTHWISE_PER_CHANNEL = 80
    MATMUL = 81
    MATMUL_WITH_MULTIPLIER = 82
    MIN_POOL = 84


class Context(Structure):
    _fields_ = (
        ("unused", c_uint8 * 12),
        ("lanes", c_uint32),
        ("unused_too", c_uint8 * 64),
        ("operations", POINTER(c_void_p)),
    )


class LocalTensor(Structure):
    _fields_ = (
        ("address", c_uint32),
        ("format", c_uint32),
        ("compressed_format", c_uint32),
        ("shape", c_uint32 * 4),
        ("stride", c_uint32 * 4),
        ("unused", c_uint8 * 4),
    )


class GlobalTensor(Structure):
    _fields_ = (
        ("base_register", c_uint8),
        ("address", c_uint64),
        ("format", c_uint32),
        ("shape", c_uint32 * 4),
        ("stride", c_uint32 * 4),
        ("unused", c_uint8 * 4),
    )


class LocalMatrix(Structure):
    _fields_ = (
        ("address", c_uint32),
        ("format", c_uint32),
        ("shape", c_uint32 * 4),  # rows, pieces, the width of a piece, columns
        ("stride", c_uint32 * 3),
        ("unused", c_uint8 * 4),
    )


class GlobalMatrix(Structure):
    _fields_ = (
        ("base_register", c_uint8),
        ("address", c_uint64),
        ("format", c_uint32),
        ("shape", c_uint32 * 2),
        ("row_stride", c_uint32),
        ("unused", c_uint8 * 4),
    )


_LOCAL, _GLOBAL = POINTER(LocalTensor), POINTER(GlobalTensor)
_MATRIX, _GLOBAL_MATRIX = POINTER(LocalMatrix), POINTER(GlobalMatrix)
_PAIR = c_uint8 * 2  # h, w
_PADS_AND_STRIDES = c_uint8 * 6  # top, bottom, left, right, then h and w
_INSERTIONS = c_uint8 * 4  # h, last h, w, last w
_LAYER = ("layer", c_uint16)
_FILL = (("ins_val", c_int8), ("ins_fp", c_uint16))
_FILTER = (("y", _LOCAL), ("x", _LOCAL), ("weight", _LOCAL), ("bias", _LOCAL))


class LoadParam(Structure):
    _fields_ = (("source", _GLOBAL), ("destination", _LOCAL), ("unused", c_uint8 * 8))


class StoreParam(Structure):
    _fields_ = (("source", _LOCAL), ("destination", _GLOBAL), ("unused", c_uint8 * 8))


class LoadMatrixParam(Structure):
    _fields_ = (("source", _GLOBAL_MATRIX), ("destination", _MATRIX), _LAYER)


class StoreMatrixParam(Structure):
    _fields_ = (("source", _MATRIX), ("destination", _GLOBAL_MATRIX), _LAYER)


_POOL = (("y", _LOCAL), ("x", _LOCAL), ("kernel", c_uint16 * 2))


class MaxPoolParam(Structure):
    _fields_ = (*_POOL, ("window", _PADS_AND_STRIDES), *_FILL, _LAYER)


class MinPoolParam(Structure):
    _fields_ = (*_POOL, ("window", _PADS_AND_STRIDES), ("ins_fp", c_uint16), _LAYER)


class AveragePoolParam(Structure):
    _fields_ = (
        *_POOL,
        ("insertions", _INSERTIONS),
        ("window", _PADS_AND_STRIDES),
        ("constant", c_uint16),
        ("rshift", c_uint8),
        _LAYER,
        *_FILL,
    )


_DEPTHWISE = (
    *_FILTER,
    ("weight_is_constant", c_int32),
    ("constant", c_int16),
    ("constant_signed", c_int32),
    ("insertions", _INSERTIONS),
    ("dilation", _PAIR),
    ("window", _PADS_AND_STRIDES),
)


class DepthwiseParam(Structure):
    _fields_ = (
        *_DEPTHWISE,
        ("rshift", c_uint8),
        ("relu", c_int32),
        _LAYER,
        ("unused", c_uint8 * 3),
        *_FILL,
    )


class DepthwisePerChannelParam(Structure):
    _fields_ = (
        *_DEPTHWISE,
        ("has_bias", c_uint8),
        ("relu", c_uint8),
        _LAYER,
        ("unused", c_uint8 * 2),
        *_FILL,
    )


_CONVOLUTION = (
    *_FILTER,
    ("insertions", _INSERTIONS),
    ("window", _PADS_AND_STRIDES),
    ("dilation", _PAIR),
)


class ConvolutionParam(Structure):
    _fields_ = (
        *_CONVOLUTION,
        ("relu", c_int32),
        ("rshift", c_uint8),
        ("unused", c_uint8 * 2),
        _LAYER,
        ("unused_too", c_uint8 * 3),
        *_FILL,
    )


class ConvolutionPerChannelParam(Structure):
    _fields_ = (
        *_CONVOLUTION,
        ("has_bias", c_uint8),
        ("relu", c_uint8),
        ("unused", c_uint8 * 2),
        _LAYER,
        ("unused_too", c_uint8 * 2),
        *_FILL,
    )


class MatmulParam(Structure):
    """It serves both functions. The one without a multiplier reads its layer's number there."""

    _fields_ = (
        *((name, _MATRIX) for name in ("y", "a", "b", "bias")),
        ("lshift", c_uint8),
        ("rshift", c_uint8),
        ("narrows", c_int32),
        ("relu", c_int32),
        ("adds_y", c_int32),
        ("partial_mode", c_uint8),
        ("multiplier", c_int32),
        _LAYER,
    )


class Constant(Structure):
    _fields_ = (("value", c_int16), ("signed", c_int32))


class Operand(Union):
    _fields_ = (("tensor", _LOCAL), ("constant", Constant))


class Planes(Structure):
    _fields_ = (("high", _LOCAL), ("low", _LOCAL))


class WideOperand(Union):
    _fields_ = (("planes", Planes), ("constant", Constant))


_PRODUCT = (("y", Planes), ("a", _LOCAL), ("b_is_constant", c_int32), ("b", Operand))


class MulParam(Structure):
    _fields_ = (*_PRODUCT, ("rshift", c_uint8), ("relu", c_int32), ("multiplier", c_uint32), _LAYER)


class MacParam(Structure):
    _fields_ = (
        *_PRODUCT,
        ("narrows", c_int32),
        ("relu", c_int32),
        ("lshift", c_uint8),
        ("rshift", c_uint8),
        _LAYER,
    )


class AddParam(Structure):
    _fields_ = (
        ("y", Planes),
        ("a", Planes),
        ("b_is_constant", c_int32),
        ("b", WideOperand),
        ("rshift", c_uint8),
        ("relu", c_int32),
        _LAYER,
    )


class SubParam(Structure):
    _fields_ = (("y", Planes), ("a", Planes), ("b", Planes), ("rshift", c_uint8), _LAYER)


class ChoiceParam(Structure):
    _fields_ = (("y", _LOCAL), ("a", _LOCAL), ("b_is_constant", c_int32), ("b", Operand), _LAYER)


class LookupParam(Structure):
    _fields_ = (("y", _LOCAL), ("x", _LOCAL), ("table", _LOCAL), _LAYER)
