"""Sections that measure the search: which bugs, bins and paths it reaches, and how soon."""

import math
from collections.abc import Callable, Iterable
from itertools import product
from statistics import median

import detection
import operator_runs
import resources
import special_paths
import suites
from faults import blind_spots
from faults.planted import Planted
from results import table

from kfuzz.project import catalogue
from kfuzz.project.subjects import Request, subjects_of
from sections.common import SEEDS, Figures, in_parallel

MODELS = ("cv183x", "zynq-kd", "zynq-v1", "zynq-v2")
DEFECT_CASES, LONG_DEFECT_CASES = 200, 1500
LONG_RUNS = {("zynq.conv", "zynq-kd"), ("zynq.dwconv", "zynq-kd"), ("zynq.conv", "zynq-v1")}
OPERATOR_SEEDS = (11, 12)
BLIND_SEEDS = range(10, 20)
PATH_SEEDS = range(100, 110)  # the search was tuned on the kernels of earlier seeds
EXPORT_SEEDS = range(1, 11)


def vendor_defects() -> Figures:
    """Count the cases until each vendor defect shows, on the kernel that shows it first."""
    pairs = [(kernel, target) for target in MODELS for kernel in catalogue.kernels_of(target)]
    jobs = (
        ("kfuzz", *pair, seed, LONG_DEFECT_CASES if pair in LONG_RUNS else DEFECT_CASES)
        for pair in pairs
        for seed in SEEDS
    )
    streams = in_parallel(detection.stream, jobs)

    def first_case(target: str, defect: str, seed: int) -> float:
        own = (stream for job, stream in streams.items() if job[2:4] == (target, seed))
        return min(stream.defects.get(defect, math.inf) for stream in own)

    rows = []
    for target in MODELS:
        cases = {
            defect.name: median(first_case(target, defect.name, seed) for seed in SEEDS)
            for defect in catalogue.MODELS[target].catalogue
        }
        found = [count for count in cases.values() if count < math.inf]
        rows.append((target, f"{len(found)} of {len(cases)}", median(found), max(found)))
        if missed := [f"`{name}`" for name, count in cases.items() if count == math.inf]:
            yield f"Not found on {target}: {', '.join(missed)}."
    yield table(("Target", "Found", "Median cases", "Most cases"), *rows)


def coverage() -> Figures:
    subjects = subjects_of(Request(targets=list(MODELS)))
    results = in_parallel(resources.coverage, product(subjects, SEEDS))
    shares = {subject: median(results[subject, seed] for seed in SEEDS) for subject in subjects}
    rows = [
        (target, f"{min(shares[s] for s in subjects if s.target == target):.1%}")
        for target in MODELS
    ]
    yield table(("Target", "Bins hit, on its worst kernel"), *rows)


def _operator_bugs(name: str, heading: str, group: Callable[[Planted], str]) -> Figures:
    bugs = operator_runs.SETS[name].BUGS
    jobs = ((name, index, seed) for seed in OPERATOR_SEEDS for index in range(len(bugs)))
    results = in_parallel(operator_runs.counted, jobs)
    rows = []
    for label in dict.fromkeys(map(group, bugs)):
        runs = [run for (_, index, _), run in results.items() if group(bugs[index]) == label]
        firsts = [first for _, first in runs if first]
        once = sum(count == 1 for count, _ in runs)
        rows.append((label, len(runs), len(firsts), once, median(firsts), max(firsts)))
    yield table((heading, "Runs", "Found", "As one finding", "Median cases", "Most cases"), *rows)
    others = [
        f"- {bugs[index].name}: {count} on seed {seed}"
        for (_, index, seed), (count, _) in results.items()
        if count != 1
    ]
    if others:
        yield "\n".join(["Runs that did not give exactly one finding:", "", *others])


def matrix() -> Figures:
    yield from _operator_bugs("matrix", "Kernel", lambda bug: f"`{bug.kernel}`")
    kernels = ("nn.conv2d", "nn.matmul", "nn.fully_connected", "nn.attention")
    rates = [{name: operator_runs.cases_a_second(name, seed) for name in kernels} for seed in SEEDS]
    yield table(
        ("Kernel", "Cases a second, relative to `nn.conv2d`"),
        *(
            (f"`{name}`", f"{median(rate[name] / rate['nn.conv2d'] for rate in rates):.2f}")
            for name in kernels[1:]
        ),
    )


def formats() -> Figures:
    return _operator_bugs("formats", "Formats", lambda bug: bug.kind)


def library() -> Figures:
    return _operator_bugs("library", "Kernels", lambda bug: bug.kind)


def missed_by_bins() -> Figures:
    results = in_parallel(blind_spots.first_failing_case, product(blind_spots.SPOTS, BLIND_SEEDS))
    rows = []
    for name in blind_spots.SPOTS:
        firsts = [first for seed in BLIND_SEEDS if (first := results[name, seed])]
        rows.append((name, len(firsts), median(firsts), max(firsts)))
    found = f"Seeds that found it, of {len(BLIND_SEEDS)}"
    yield table(("Bug", found, "Median cases", "Most cases"), *rows)


def paths() -> Figures:
    ours = in_parallel(special_paths.by_kfuzz, product(PATH_SEEDS))
    tools = {
        "kfuzz": ours,
        "kfuzz, with `feedback = false`": in_parallel(
            special_paths.by_kfuzz, product(PATH_SEEDS, [False])
        ),
        "libFuzzer": in_parallel(
            special_paths.by_libfuzzer, ((seed, ours[seed,].seconds) for seed in PATH_SEEDS)
        ),
    }
    yield table(
        ("Tool", f"Paths reached, of {special_paths.PATHS * len(PATH_SEEDS)}", "CPU seconds"),
        *(
            (
                name,
                sum(len(run.paths) for run in runs.values()),
                round(sum(run.seconds for run in runs.values())),
            )
            for name, runs in tools.items()
        ),
    )


def exported_suites() -> Figures:
    results = in_parallel(suites.measure, product(EXPORT_SEEDS)).values()

    def caught(total: int, misses: Iterable[list[str]]) -> str:
        counts = [total - len(missed) for missed in misses]
        return f"{median(counts):g} ({min(counts)} to {max(counts)})"

    planted, generated = len(suites.PLANTED), suites.GENERATED
    rows = []
    for name in next(iter(results)):
        sizes, fixed, random = zip(*(result[name] for result in results), strict=True)
        size = round(median(sizes) / 1024)
        rows.append((name, caught(planted, fixed), caught(generated, random), size))
    header = ("", f"Planted, of {planted}", f"Generated, of {generated}", "KiB of tensors")
    yield table(header, *rows)
