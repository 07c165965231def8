"""A max pool for 8-bit CV18xx cases, with a mistake in it for kfuzz to find."""

import numpy as np


def max_pool(x, kernel_h, kernel_w, stride_h, stride_w, ins_val, **pads):
    rows = (pads["pad_top"], pads["pad_bottom"])
    columns = (pads["pad_right"], pads["pad_left"])
    padded = np.pad(x, ((0, 0), (0, 0), rows, columns), constant_values=ins_val % 256)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (kernel_h, kernel_w), axis=(2, 3))
    return windows[:, :, ::stride_h, ::stride_w].max(axis=(4, 5))
