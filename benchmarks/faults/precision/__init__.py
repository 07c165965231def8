"""Correct float kernels and precision bugs, which share no code with kfuzz's references or bounds.

A correct kernel adds in float32, may store intermediates in the tensors' format, and propagates
NaN. One that needs a looser convention declares it in its settings.
"""

from . import attention, conventions, elementwise, norms, products, scaling, softmax, sums
from .kernel import Kernel
from .scaling import scaled

__all__ = ["BUGS", "CORRECT", "Kernel", "scaled"]

CORRECT = (
    *products.CORRECT,
    *attention.CORRECT,
    *softmax.CORRECT,
    *norms.CORRECT,
    *sums.CORRECT,
    *conventions.CORRECT,
)
BUGS = (
    *products.BUGS,
    *attention.BUGS,
    *softmax.BUGS,
    *norms.BUGS,
    *sums.BUGS,
    *elementwise.BUGS,
    *scaling.BUGS,
)
