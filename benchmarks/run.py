"""`make bench`: prints the figures of docs/benchmark.md, and draws its plot.

Name sections to run only those. Each figure is the median over five seeds.
"""

import math
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import blind_spots
import compilations
import detection
import feedback_speed
import live_rtl
import made_up
import made_up_pairs
import matplotlib.pyplot as plt
import native
import numpy as np
import operator_runs
import public_bugs
import reference_speed
import release
import resources
import special_paths
import suites
from detection import CASES, TOOLS, Stream
from faults import FAULTS
from planted import DEVICES, Planted

from kfuzz.project import catalogue
from kfuzz.project.subjects import Request, subjects_of

SEEDS = range(1, 6)
PLOT = Path(__file__).parent.parent / "docs" / "detection.svg"
DEFECT_CASES = 1500
FIRST_MADE_UP = 200  # the faults of earlier seeds were in view while triage was tuned
FIRST_PATHS = 100  # the kernels of earlier seeds were in view while the explorer was tuned
MADE_UP = 100  # faults, each alone in a target
RUN_TWICE = 30  # of those, to compare their shrunk cases
OPERATOR_SEEDS = (11, 12)
PAIRS = 200
FIVES = 10  # targets with five faults each


def in_parallel(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> dict[Any, Any]:
    todo = list(jobs)
    with ProcessPoolExecutor() as pool:
        return dict(zip(todo, pool.map(function, *zip(*todo, strict=True)), strict=True))


def table(*rows: Iterable[object]) -> None:
    head, *body = (list(map(str, row)) for row in rows)
    for row in (head, ["---"] * len(head), *body):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def faults() -> None:
    jobs = ((tool, *device, seed) for device, seed, tool in product(DEVICES.items(), SEEDS, TOOLS))
    results = in_parallel(detection.stream, jobs)

    def streams(tool: str, kernel: str) -> list[Stream]:
        return [results[tool, kernel, DEVICES[kernel], seed] for seed in SEEDS]

    def cases(tool: str, fault: Planted) -> float:
        return median(s.found.get(fault.name, (math.inf,))[0] for s in streams(tool, fault.kernel))

    def seconds(tool: str, fault: Planted) -> float:
        """Until the fault is found, or else for all the cases, which is a lower bound."""
        return median(
            s.found.get(fault.name, (0, s.seconds))[1] for s in streams(tool, fault.kernel)
        )

    def better(fault: Planted) -> float:
        return min(seconds(tool, fault) for tool in TOOLS[1:])

    def missed(fault: Planted, *tools: str) -> bool:
        return all(cases(tool, fault) == math.inf for tool in tools)

    def shown(fault: Planted, *tools: str) -> str:
        quickest = min(tools, key=lambda tool: seconds(tool, fault))
        return f"{'over ' if missed(fault, quickest) else ''}{seconds(quickest, fault):.2f}"

    def defects(tool: str) -> int:
        shown = (sum(len(streams(tool, k)[i].defects) for k in DEVICES) for i in range(len(SEEDS)))
        return int(median(shown))

    rate = {t: median(s.cases / s.seconds for s in streams(t, "cv18xx.depthwise")) for t in TOOLS}
    table(
        ("", *TOOLS),
        (
            f"Faults found, of {len(FAULTS)}",
            *(sum(cases(t, f) < math.inf for f in FAULTS) for t in TOOLS),
        ),
        ("Cases until the median fault", *(median(cases(t, f) for f in FAULTS) for t in TOOLS)),
        ("Vendor defects found in these kernels", *map(defects, TOOLS)),
        (
            "False alarms, over all seeds",
            *(sum(s.false_alarms for k in DEVICES for s in streams(t, k)) for t in TOOLS),
        ),
        (
            "Cases a second, relative to hypothesis",
            *(f"{rate[t] / rate['hypothesis']:.1f}" for t in TOOLS),
        ),
    )
    tenth = math.ceil(len(FAULTS) / 10)
    reached = [fault for fault in FAULTS if not missed(fault, *TOOLS[1:])]
    for title, among, key in (
        ("hardest for the better baseline", FAULTS, better),
        ("hardest for the better baseline, of those that one finds", reached, better),
        ("hardest for kfuzz", FAULTS, lambda fault: seconds("kfuzz", fault)),
    ):
        hardest = sorted(among, key=key)[-tenth:]
        ratio = sum(map(better, hardest)) / sum(seconds("kfuzz", fault) for fault in hardest)
        print(f"The {tenth} faults {title}: the baseline takes {ratio:.1f} times as long.\n")
        table(
            ("Fault", "kfuzz: cases", "kfuzz: seconds", "Better baseline: seconds"),
            *(
                (f.name, cases("kfuzz", f), shown(f, "kfuzz"), shown(f, *TOOLS[1:]))
                for f in hardest
            ),
        )

    figure, (by_cases, by_time) = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="tight")
    for (axes, measure, unit), tool in product(
        ((by_cases, cases, "cases"), (by_time, seconds, "CPU seconds")), TOOLS
    ):
        steps = sorted(measure(tool, f) for f in FAULTS if cases(tool, f) < math.inf)
        end = CASES if axes is by_cases else max(seconds(tool, f) for f in FAULTS)
        axes.step([*steps, end], [*range(1, len(steps) + 1), len(steps)], where="post", label=tool)
        axes.set(xscale="log", xlabel=unit, ylim=(0, len(FAULTS) + 2))
        axes.grid(alpha=0.3)
    by_cases.set_ylabel(f"planted faults found, of {len(FAULTS)}")
    by_cases.legend(loc="upper left")
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kfuzz"}):
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})


def against_0_1() -> None:
    """The two sides take turns, so that whatever else the machine does falls on both."""
    with TemporaryDirectory() as folder:
        trees = {"0.1": Path(folder), "now": release.ROOT}
        release.unpack(release.RELEASE_0_1, trees["0.1"])
        runs = product(DEVICES.items(), SEEDS, trees.values())
        results = in_parallel(
            release.stream, ((tree, *device, seed) for device, seed, tree in runs)
        )

    def streams(side: str, kernel: str) -> list[Stream]:
        return [Stream(**results[trees[side], kernel, DEVICES[kernel], seed]) for seed in SEEDS]

    def cases(side: str, fault: Planted) -> float:
        return median(s.found.get(fault.name, (math.inf,))[0] for s in streams(side, fault.kernel))

    def rate(side: str, kernel: str) -> float:
        return median(s.cases / s.seconds for s in streams(side, kernel))

    def finds(side: str) -> int:
        return sum(len(s.found) for kernel in DEVICES for s in streams(side, kernel))

    table(
        ("", *trees),
        (
            f"Faults found in most seeds, of {len(FAULTS)}",
            *(sum(cases(side, f) < math.inf for f in FAULTS) for side in trees),
        ),
        (f"Faults found, summed over seeds, of {len(FAULTS) * len(SEEDS)}", *map(finds, trees)),
        ("Cases until the median fault", *(median(cases(t, f) for f in FAULTS) for t in trees)),
        *(
            (
                f"Cases a second on `{kernel}`, relative to 0.1",
                *(f"{rate(side, kernel) / rate('0.1', kernel):.2f}" for side in trees),
            )
            for kernel in DEVICES
        ),
    )


def vendor() -> None:
    """Each defect alone, on the kernel that shows it first. The baselines have no such sizes."""
    targets = ("cv183x", "zynq-kd", "zynq-v1", "zynq-v2")
    pairs = [(kernel, target) for target in targets for kernel in catalogue.kernels_of(target)]
    long = {("zynq.conv", "zynq-kd"), ("zynq.dwconv", "zynq-kd"), ("zynq.conv", "zynq-v1")}
    jobs = (
        ("kfuzz", *pair, seed, DEFECT_CASES if pair in long else 200)
        for pair in pairs
        for seed in SEEDS
    )
    results = in_parallel(detection.stream, jobs)
    rows = []
    for target in targets:
        first = {
            defect.name: median(
                min(
                    s.defects.get(defect.name, math.inf)
                    for job, s in results.items()
                    if job[2:4] == (target, seed)
                )
                for seed in SEEDS
            )
            for defect in catalogue.MODELS[target].catalogue
        }
        found = {name: n for name, n in first.items() if n < math.inf}
        slowest = max(found, key=found.__getitem__)
        rest = ", ".join(f"`{name}`" for name in first if name not in found)
        rows.append(
            (target, len(found), median(found.values()), f"{found[slowest]} (`{slowest}`)", rest)
        )
    table(("Target", "Found", "Median cases", "Most cases", "Not shown"), *rows)


def findings() -> None:
    # Each fault gets one run, since the figures are taken over the faults.
    jobs = ((FIRST_MADE_UP + index, 1, index < RUN_TWICE) for index in range(MADE_UP))
    alone = in_parallel(made_up.measure, jobs).values()
    five = in_parallel(
        made_up.measure_five, ((FIRST_MADE_UP + i, 1) for i in range(FIVES))
    ).values()
    table(
        ("", "Count, or median and range"),
        *made_up.figures(list(alone)),
        *made_up.figures_of_five(list(five)),
    )


def pairs() -> None:
    results = in_parallel(made_up_pairs.measure, ((FIRST_MADE_UP + i,) for i in range(PAIRS)))
    table(("", "Count"), *made_up_pairs.figures(list(results.values())))


def public() -> None:
    results = in_parallel(public_bugs.measure, ((i,) for i in range(len(public_bugs.BUGS))))
    table(("", "Count"), *public_bugs.figures(list(results.values())))


def _planted_in_operators(name: str, group: Callable[[Planted], str]) -> None:
    faults = operator_runs.SETS[name].FAULTS
    jobs = ((name, index, seed) for seed in OPERATOR_SEEDS for index in range(len(faults)))
    results = in_parallel(operator_runs.counted, jobs)
    rows = []
    for label in dict.fromkeys(map(group, faults)):
        own = [each for (_, index, _), each in results.items() if group(faults[index]) == label]
        firsts = [first for _, first in own if first]
        once = sum(count == 1 for count, _ in own)
        rows.append((label, len(own), len(firsts), once, median(firsts), max(firsts)))
    table(("", "Runs", "Found", "As one finding", "Median cases", "Most cases"), *rows)
    for (_, index, seed), (count, _) in results.items():
        if count != 1:
            print(f"Seed {seed} gives {count} findings for: {faults[index].name}")


def formats() -> None:
    _planted_in_operators("formats", lambda fault: fault.kind)


def library() -> None:
    _planted_in_operators("library", lambda fault: fault.kind)


def matrix() -> None:
    _planted_in_operators("matrix", lambda fault: f"`{fault.kernel}`")
    kernels = ("nn.conv2d", "nn.matmul", "nn.fully_connected", "nn.attention")
    rates = [{each: operator_runs.cases_a_second(each, seed) for each in kernels} for seed in SEEDS]
    table(
        ("Kernel", "Cases a second, relative to `nn.conv2d`"),
        *(
            (f"`{each}`", f"{median(rate[each] / rate['nn.conv2d'] for rate in rates):.2f}")
            for each in kernels[1:]
        ),
    )


def coverage() -> None:
    subjects = subjects_of(Request(targets=["cv183x", "zynq-kd", "zynq-v1", "zynq-v2"]))
    results = in_parallel(resources.coverage, product(subjects, SEEDS))
    shares = {each: median(results[each, seed] for seed in SEEDS) for each in subjects}
    rows = []
    for target in dict.fromkeys(subject.target for subject in subjects):
        worst = min((each for each in subjects if each.target == target), key=shares.__getitem__)
        rows.append((target, f"{shares[worst]:.1%} ({worst.kernel})"))
    table(("Target", f"Bins hit in {resources.COVERAGE_CASES} cases, on its worst kernel"), *rows)


def export() -> None:
    results = in_parallel(suites.measure, product(range(1, 11))).values()

    def caught(total: int, misses: Iterable[list[str]]) -> str:
        counts = [total - len(each) for each in misses]
        return f"{median(counts):g} ({min(counts)} to {max(counts)})"

    planted = len(suites.PLANTED)
    rows = []
    for name in next(iter(results)):
        sizes, ours, others = zip(*(each[name] for each in results), strict=True)
        size = f"{median(sizes) / 1024:.0f}"
        rows.append((name, caught(planted, ours), caught(suites.MADE_UP, others), size))
    table(("", f"Planted, of {planted}", f"Made up, of {suites.MADE_UP}", "KiB"), *rows)


def start_up() -> None:
    rows = []
    with TemporaryDirectory() as name:
        release.unpack(release.RELEASE_0_1, old := Path(name))
        for pair in (
            ("cv18xx.depthwise", "cv183x"),
            ("zynq.conv", "zynq-kd"),
            ("nn.conv2d", "reference"),
        ):
            runs = [
                [release.start_up(tree, *pair) for tree in (old, release.ROOT)] for _ in range(6)
            ]
            ratios = [np.divide(new, before) for before, new in runs[1:]]  # the first compiles
            rows.append((f"`{pair[0]}`", *(f"{each:.2f}" for each in np.median(ratios, axis=0))))
    table(("A run of one case", "CPU time, relative to 0.1", "Peak memory, relative to 0.1"), *rows)


def paths() -> None:
    seeds = range(FIRST_PATHS, FIRST_PATHS + 10)
    fed = in_parallel(special_paths.by_kfuzz, product(seeds))
    unfed = in_parallel(special_paths.by_kfuzz, product(seeds, [False]))
    theirs = in_parallel(special_paths.by_libfuzzer, ((s, fed[s,].seconds) for s in seeds))
    tools = {"kfuzz": fed, "kfuzz, with `feedback = false`": unfed, "libFuzzer": theirs}
    table(
        ("", f"Paths reached, of {special_paths.PATHS * len(seeds)}", "CPU seconds"),
        *(
            (
                name,
                sum(len(r.paths) for r in runs.values()),
                f"{sum(r.seconds for r in runs.values()):.0f}",
            )
            for name, runs in tools.items()
        ),
    )


def blind() -> None:
    results = in_parallel(blind_spots.first_failing_case, product(blind_spots.SPOTS, range(10, 20)))
    rows = []
    for name in blind_spots.SPOTS:
        firsts = [first for (each, _), first in results.items() if each == name and first]
        rows.append((name, len(firsts), median(firsts), max(firsts)))
    table(("Fault", "Seeds that found it, of 10", "Median cases", "Most cases"), *rows)


def jit() -> None:
    rows = in_parallel(compilations.row, product(compilations.TILED, [SEEDS])).values()
    table(("Kernel", "Compilations", "Bins", "For the fault", "Explained"), *rows)
    seeds = range(FIRST_MADE_UP, FIRST_MADE_UP + MADE_UP // 2)
    results = in_parallel(made_up.measure, ((seed, 1, False, True) for seed in seeds))
    table(("With `jit`", "Count, or median and range"), *made_up.figures(list(results.values())))
    ratios = [compilations.pallas_speed(seed) for seed in SEEDS[:3]]
    print(f"Pallas, with jit over without: {', '.join(f'{each:.1f}' for each in ratios)}\n")


def speed() -> None:
    scaling, memory = zip(*map(resources.scaling_and_memory, SEEDS), strict=True)
    table(
        ("", "Ratio"),
        ("Two workers' speed over one's", f"{median(scaling):.2f}"),
        ("Peak memory of a run ten times as long", f"{median(memory):.2f}"),
        (
            "The sanitized C target's speed over the same in process",
            f"{median(native.ratios(SEEDS)):.2f}",
        ),
        (
            "A C target's speed with feedback over that without",
            f"{median(clock for clock, _ in feedback_speed.ratios(SEEDS)):.2f}",
        ),
        (
            "A live cocotb simulator's speed over one started for each case",
            f"{median(live_rtl.ratios(SEEDS)):.0f}",
        ),
        *(
            (f"The {name} reference's speed over C's", f"{r:.2f}")
            for name, r in reference_speed.ratios().items()
        ),
    )


if __name__ == "__main__":
    of_operators = (matrix, formats, library, paths, blind)
    every = (
        speed,
        start_up,
        faults,
        against_0_1,
        vendor,
        findings,
        pairs,
        public,
        *of_operators,
        jit,
        coverage,
        export,
    )
    sections = {each.__name__: each for each in every}
    if unknown := set(sys.argv[1:]) - sections.keys():
        sys.exit(f"no section {min(unknown)}; choose from {', '.join(sections)}")
    for name in sys.argv[1:] or sections:
        print(f"## {name}\n", flush=True)
        sections[name]()
