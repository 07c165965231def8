"""PyTorch, on the CPU."""

from types import MappingProxyType

from kfuzz.core.presets import PRESETS
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework


class Torch(Framework):
    name = "torch"
    arithmetic = MappingProxyType(
        # Its own transposed convolution adds each tap to the output, in the output's format.
        PRESETS["pytorch"] | {"where": {"kernel == 'nn.conv_transpose2d'": {"accumulator": "any"}}}
    )
    distributions = "torch"
    # NNPACK, which takes batches from 16 up, convolves by Winograd's or Fourier's transform. Its
    # error follows the largest value in a tile, which no bound on one output's own terms admits.
    preamble = f"""\
import ctypes
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

{POISON_HEAP}\
torch.set_num_threads(1)
torch.backends.nnpack.set_flags(False)
"""
