"""The sections of the benchmark, each of which can be measured alone."""

from collections.abc import Callable
from typing import NamedTuple

from sections import comparisons, diagnosis, jit, precision, search, sizes, speed
from sections.common import Figures


class Section(NamedTuple):
    measure: Callable[[], Figures]
    tuned: dict[str, bool]  # whether each part of kfuzz was tuned on the section's bugs


SECTIONS = {
    "detection": Section(comparisons.baselines, {"search": True}),
    "previous_release": Section(comparisons.previous_release, {"search": True}),
    "vendor": Section(search.vendor_defects, {"search": True}),
    "coverage": Section(search.coverage, {}),
    "matrix": Section(search.matrix, {"search": True}),
    "formats": Section(search.formats, {"search": True}),
    "library": Section(search.library, {"search": True}),
    "blind": Section(search.missed_by_bins, {"search": True}),
    "paths": Section(search.paths, {"search": False}),
    "size_bugs": Section(sizes.bugs, {"search": False}),
    "size_cost": Section(sizes.cost, {}),
    "precision": Section(precision.scores, {"search": True, "error model": True}),
    "sensitivity": Section(precision.sensitivity, {"search": True}),
    "findings": Section(diagnosis.single_bugs, {"diagnosis": False}),
    "fives": Section(diagnosis.fives, {"diagnosis": False}),
    "pairs": Section(diagnosis.pairs, {"diagnosis": False}),
    "public": Section(diagnosis.public, {"diagnosis": False}),
    "tiled": Section(jit.tiled, {"diagnosis": True}),
    "jit": Section(jit.generated, {"diagnosis": False}),
    "pallas": Section(jit.pallas, {}),
    "export": Section(search.exported_suites, {"selection of cases": True}),
    "speed": Section(speed.ratios, {}),
}
