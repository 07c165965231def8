"""Says what is wrong with an output: where, by how much, and in what pattern."""

from collections.abc import Iterator, Mapping

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.finding import BATCH_VARIANCE, Finding, Mismatch, Plane, Point
from kfuzz.core.oracle import Difference, bits
from kfuzz.core.target import Trace
from kfuzz.core.tensors import number
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import axis_patterns, matrix, places
from kfuzz.space.input_values import with_values

POINTS_SHOWN = 4
PLANE = 12  # rows and columns
JOBS_SHOWN = 3
COMMANDS_SHOWN = 8  # the last ones, since many loads may come before the one that computes
MIN_SAMPLES = 8
MIN_AGREEMENT = 0.95  # the share of failures that must agree; a few may come from another bug
AXES = ("image", "channel", "row", "column")


def observed(case: CaseWithFacts, verdict: Verdict) -> Facts:
    """Return a case's facts, plus its events, its input values and whether it is off by one."""
    difference = verdict.failure.difference if verdict.failure else None
    facts = case.facts | verdict.events | {"off_by_one": _off_by_one(difference)}
    return with_values(facts, case.inputs)


def _off_by_one(difference: Difference | None) -> bool:
    """Return whether every wrong element is off by 1 for an integer, or by 1 ULP for a float."""
    if difference is None:
        return False
    if difference.expected.low is not None and not dtype_of(difference.actual).is_integer:
        return False
    pair = (difference.actual[difference.wrong], difference.expected.value[difference.wrong])
    got, want = ((a if dtype_of(a).is_integer else bits(a)).astype(np.int64) for a in pair)
    whole_range = 2 ** (8 * pair[0].itemsize) - 1  # the distance when a step of 1 wraps around
    distances = np.abs(got - want)
    return bool(distances.min() == 1 and np.isin(distances, (1, whole_range)).all())


def mismatch(difference: Difference, comparison: Comparison, case: CaseWithFacts) -> Mismatch:
    found, wrong = wrong_values(difference), difference.wrong
    axes = _declared_axes(comparison, difference.output)
    if difference.places:  # a picture of a part would pass for one of the whole output
        for point in found.points:
            point.index = [
                int(each[i]) for each, i in zip(difference.places, point.index, strict=True)
            ]
        found.plane = None
    elif axes and wrong.ndim:
        whole, *names = places.with_names(wrong, list(axes))[1]
        unnamed = wrong.ndim - len(names)
        found.axes = [whole, *names] if unnamed == 1 else [""] * unnamed + names
        found.where = places.where(wrong, list(axes))
        first = found.points[0].index
        found.matrix = matrix.matrix(wrong, first, axes, case.facts, comparison.space)
    return found


def _declared_axes(comparison: Comparison, output: str) -> Mapping[str, str]:
    kernel = comparison.kernel
    return kernel.output_axes if output == kernel.signature.main_output else {}


def wrong_values(difference: Difference) -> Mismatch:
    """Return the part of a mismatch that needs no knowledge of the kernel."""
    expected, points = difference.expected, []
    for flat in np.flatnonzero(difference.wrong)[:POINTS_SHOWN]:
        index = tuple(map(int, np.unravel_index(flat, difference.wrong.shape)))
        want = number(expected.value[index], with_bits=True)
        if expected.low is not None and expected.high is not None:
            low, high = expected.low[index], expected.high[index]
            if low <= high and np.isnan(expected.value[index]):
                want = f"NaN, or {number(low)}" + (f" to {number(high)}" if low < high else "")
            elif low < high:
                want = f"{number(low)} to {number(high)}"
        points.append(Point(list(index), want, number(difference.actual[index], with_bits=True)))
    return Mismatch(difference.output, points, [], _plane(difference, points[0].index))


def _plane(difference: Difference, first: list[int]) -> Plane | None:
    if not first:
        return None
    shape, axes = difference.wrong.shape, _most_confined_axes(difference.wrong)
    corner, cut = list(first), [slice(index, index + 1) for index in first]
    for axis in axes:
        corner[axis] = max(min(first[axis] - PLANE // 2, shape[axis] - PLANE), 0)
        cut[axis] = slice(corner[axis], corner[axis] + PLANE)
    width = min(shape[axes[-1]], PLANE)
    expected, actual, wrong = (
        array[tuple(cut)].reshape(-1, width)
        for array in (difference.expected.value, difference.actual, difference.wrong)
    )
    return Plane(
        corner,
        [list(map(number, row)) for row in expected],
        [list(map(number, row)) for row in actual],
        wrong.tolist(),
        axes,
        list(shape),
    )


def _most_confined_axes(wrong: Array) -> list[int]:
    """Return the one or two axes on which the errors are most concentrated. Later axes win ties."""

    def share_wrong(axis: int) -> float:
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        return float(np.mean(wrong.any(axis=others)))

    long_axes = [axis for axis in reversed(range(wrong.ndim)) if wrong.shape[axis] > 1]
    return sorted(sorted(long_axes, key=share_wrong)[:2]) or [wrong.ndim - 1]


def outline(trace: Trace) -> Trace:
    """Return a short form of a trace: the plan, the first jobs and the last commands.

    Each buffer is replaced by its dtype and shape.
    """
    kept = {"plan": trace["plan"]} if "plan" in trace else {}
    if jobs := trace.get("jobs"):
        kept["job_count"] = len(jobs)
        kept["jobs"] = [
            job | {"buffers": {n: f"{b.dtype}{list(b.shape)}" for n, b in job["buffers"].items()}}
            for job in jobs[:JOBS_SHOWN]
        ]
    if commands := trace.get("commands"):
        kept["command_count"] = len(commands)
        kept["commands"] = commands[-COMMANDS_SHOWN:]
    return kept


@np.errstate(invalid="ignore")  # a wrong float may be a signalling NaN
def add_pattern(finding: Finding, differences: list[Difference], comparison: Comparison) -> None:
    """Add to a finding the pattern that its failures share, and any tiles that this reveals."""
    found, kernel, space = finding.mismatch, comparison.kernel, comparison.space
    assert found is not None
    # With batch variance, the wrong elements depend mostly on which sub-batch was tried first.
    if len(differences) < MIN_SAMPLES or finding.kind == BATCH_VARIANCE:
        differences = []
    axes = _declared_axes(comparison, found.output)
    if not axes:
        has_images = kernel.signature.has_images and not kernel.output_axes
        claims = [
            dict(_place_claims(difference, has_images)) | dict(_value_claims(difference))
            for difference in differences
        ]
        found.pattern = _common_claims(claims, MIN_AGREEMENT)
        return
    by_fact = matrix.triggers_tiles(finding.trigger.needs if finding.trigger else [])
    tiles = {name: list(space.tiles(fact)) for name, fact in axes.items()}
    for name, fact in axes.items():
        if fact in by_fact:
            tiles[name].append(by_fact[fact].size)
    differences = [difference for difference in differences if difference.output == found.output]
    texts, by_name = axis_patterns.pattern(
        [difference.wrong for difference in differences], list(axes), tiles
    )
    found.pattern = texts + _common_claims(
        [dict(_value_claims(difference)) for difference in differences], 1
    )
    if found.matrix:
        matrix.add_tiles(found.matrix, by_fact, by_name, space)
        found.matrix.inner = matrix.inner_axes(by_fact, axes, finding.facts, space)


def _common_claims(claims: list[dict[str, bool]], share: float) -> list[str]:
    """Return the statements that are true of at least `share` of the failures.

    Each item of `claims` maps the statements true of one failure to whether that failure is real
    evidence for them. A statement needs such evidence from at least one failure.
    """
    seen = dict.fromkeys(
        text for statements in claims for text, shown in statements.items() if shown
    )
    return [
        text
        for text in seen
        if sum(text in statements for statements in claims) >= share * len(claims)
    ]


def _place_claims(difference: Difference, has_images: bool) -> Iterator[tuple[str, bool]]:
    wrong = difference.wrong
    for axis, name in _named_axes(wrong.ndim, has_images):
        yield from _places(name, places.along(wrong, axis), wrong.shape[axis])


def _value_claims(difference: Difference) -> Iterator[tuple[str, bool]]:
    wrong = difference.wrong
    got = difference.actual[wrong]
    if _off_by_one(difference):
        want = difference.expected.value[wrong]
        yield "off by one", True
        for word, holds in (("low", got < want), ("high", got > want)):
            if holds.all():
                yield f"always too {word}", len(got) > 3
    elif len(np.unique(bits(got))) == 1:
        hint = ", as if never written" if got[0] == 0 else ""
        yield f"always {number(got[0])}{hint}", len(got) > 3


def _named_axes(rank: int, has_images: bool) -> list[tuple[int, str]]:
    """Return the axes that have a name, as (axis, name).

    Where ranks vary, only the last two axes mean the same in every case.
    """
    if has_images:
        return list(enumerate(AXES)) if rank == len(AXES) else []
    return [(rank - 2, "row"), (rank - 1, "column")] if rank >= 2 else []


def _places(name: str, wrong: Array, length: int) -> Iterator[tuple[str, bool]]:
    first, last = int(wrong[0]), int(wrong[-1])
    if first == length - 1:
        yield f"only the last {name}", length > 2
    if last == 0:
        yield f"only the first {name}", length > 2
    for start in (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096):
        if first >= start:
            yield f"{name}s from {start} on", first == start and length > start + 1
