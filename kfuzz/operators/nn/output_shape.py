"""For the frameworks whose models must state the shape of their output."""

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.registry import KERNELS


def output_shape(case: CaseWithFacts) -> tuple[int, ...]:
    kernel = KERNELS[case.kernel]
    shape: tuple[int, ...] = kernel.oracle(case, kernel.default_settings).outputs["y"].value.shape
    return shape
