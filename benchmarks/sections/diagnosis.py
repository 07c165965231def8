"""Sections that measure diagnosis: one finding for each bug, with the right trigger."""

import generated_bugs
import generated_pairs
import public_bugs
from results import table

from sections.common import FIRST_GENERATED, Figures, in_parallel

SINGLE_BUGS = 100
RUN_TWICE = 30  # of the single bugs, to compare the shrunk cases of two seeds
FIVES = 10  # targets with five bugs each
PAIRS = 200


def single_bugs() -> Figures:
    jobs = ((FIRST_GENERATED + index, 1, index < RUN_TWICE) for index in range(SINGLE_BUGS))
    results = list(in_parallel(generated_bugs.measure, jobs).values())
    yield table(
        ("One bug in a target", "Count, or median and range"), *generated_bugs.figures(results)
    )


def fives() -> Figures:
    jobs = ((FIRST_GENERATED + index, 1) for index in range(FIVES))
    results = list(in_parallel(generated_bugs.measure_five, jobs).values())
    header = ("Five bugs in a target", "Count, or median and range")
    yield table(header, *generated_bugs.figures_of_five(results))


def pairs() -> Figures:
    jobs = ((FIRST_GENERATED + index,) for index in range(PAIRS))
    results = list(in_parallel(generated_pairs.measure, jobs).values())
    yield table(("Two bugs in a target", "Count"), *generated_pairs.figures(results))


def public() -> Figures:
    jobs = ((index,) for index in range(len(public_bugs.BUGS)))
    results = list(in_parallel(public_bugs.measure, jobs).values())
    yield table(("", "Count"), *public_bugs.figures(results))
