"""What the operators that only move elements share. Their outputs are exact to the bit."""

from collections.abc import Callable

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn.shared.variable_rank import (
    MAX_RANK,
    row_bins,
    shape_groups,
    tail_bins,
)
from kfuzz.operators.parts import CStarter
from kfuzz.operators.registry import KERNELS
from kfuzz.operators.window_bins import Groups

EVERY_AXIS = range(MAX_RANK)
LAYOUT_RECIPES = ("uniform", "position", "specials", "extremes")
LAYOUT_STARTER = CStarter("nn/layout/layout.c")
LAYOUT_GROUPS: Groups = {
    **shape_groups(),
    "row": row_bins("shape_last"),
    "tails": tail_bins("shape_last"),
}


def expect_exactly(
    reference: Callable[..., Array], case: CaseWithFacts, settings: Settings
) -> Expectation:
    params = KERNELS[case.kernel].signature.arguments(case)
    y = np.array(reference(**case.inputs, **params), order="C")
    return Expectation({"y": Expected(y, clamp=NO_CLAMP)})
