"""The shape of a case's output, for the frameworks whose models must state it."""

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.registry import KERNELS


def output_shape(case: CaseWithFacts) -> tuple[int, ...]:
    kernel = KERNELS[case.kernel]
    shape: tuple[int, ...] = kernel.oracle(case, kernel.default_settings).outputs["y"].value.shape
    return shape
