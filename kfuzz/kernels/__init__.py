"""The catalogue of kernels."""

import fnmatch

from kfuzz.core.errors import unknown
from kfuzz.kernels import cv18xx, nn, zynq
from kfuzz.operators.kernel import Kernel

KERNELS = {kernel.name: kernel for kernel in (*cv18xx.KERNELS, *zynq.KERNELS, *nn.KERNELS)}


def kernel_named(name: str) -> Kernel:
    if name.lower() not in KERNELS:
        raise unknown("kernel", name, KERNELS)
    return KERNELS[name.lower()]


def kernels_matching(pattern: str) -> list[str]:
    return fnmatch.filter(KERNELS, pattern.lower()) or [kernel_named(pattern).name]
