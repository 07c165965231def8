"""Shared code of the operators that only move elements, and so must be bit exact."""

from collections.abc import Callable

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected
from kfuzz.bounds import NO_CLAMP
from kfuzz.operators.nn.shared.variable_rank import (
    MAX_RANK,
    row_bins,
    shape_groups,
    tail_bins,
)
from kfuzz.toolkit import Array, CStarter, Groups, Settings, arguments_of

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
    y = np.array(reference(**case.inputs, **arguments_of(case)), order="C")
    return Expectation({"y": Expected(y, clamp=NO_CLAMP)})
