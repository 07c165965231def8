"""Sections that measure what `jit = true` saves, and what it costs."""

from itertools import product
from statistics import median

import compilations
import generated_bugs
from results import table

from sections.common import FIRST_GENERATED, SEEDS, Figures, in_parallel

GENERATED_BUGS = 50


def tiled() -> Figures:
    header = (
        "Kernel",
        "Compilations for 1,000 cases",
        "Bins hit, relative to a run without `jit`",
        "Compilations with the bug: median and range",
        "Runs with one finding, at 129 and with the exact trigger",
    )
    rows = in_parallel(compilations.row, product(compilations.TILED, [SEEDS]))
    yield table(header, *rows.values())


def generated() -> Figures:
    jobs = ((FIRST_GENERATED + index, 1, False, True) for index in range(GENERATED_BUGS))
    results = list(in_parallel(generated_bugs.measure, jobs).values())
    yield table(
        ("With `jit = true`", "Count, or median and range"), *generated_bugs.figures(results)
    )


def pallas() -> Figures:
    ratios = [compilations.pallas_speed(seed) for seed in SEEDS[:3]]
    spread = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
    yield table(
        ("", "Median and range"), ("Cases a second with `jit`, relative to without", spread)
    )
