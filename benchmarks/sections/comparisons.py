"""Sections that compare kfuzz with the baselines and with its previous release."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import detection
import release
from detection import CASES, TOOLS, Stream
from faults.devices import BUGS
from faults.planted import DEVICES, Planted
from results import Table, table

from sections.common import SEEDS, Figures, in_parallel

FOUND = f"Bugs found on most seeds, of {len(BUGS)}"
MEDIAN_CASES = "Cases until the median bug is found"


@dataclass
class Runs:
    """The runs of one tool. Its figures are medians over the seeds."""

    streams: dict[str, list[Stream]]  # for each kernel, one for each seed

    def cases(self, bug: Planted) -> float:
        """Return the cases until the bug is found, or infinity if most seeds miss it."""
        return median(s.found.get(bug.name, (math.inf,))[0] for s in self.streams[bug.kernel])

    def seconds(self, bug: Planted) -> float:
        """Return the time until the bug is found. For a miss, the whole run is a lower bound."""
        return median(s.found.get(bug.name, (0, s.seconds))[1] for s in self.streams[bug.kernel])

    def rate(self, kernel: str) -> float:
        return median(s.cases / s.seconds for s in self.streams[kernel])

    def found(self) -> list[Planted]:
        return [bug for bug in BUGS if self.cases(bug) < math.inf]

    def median_cases(self) -> float:
        return median(map(self.cases, BUGS))

    def vendor_defects(self) -> int:
        by_seed = zip(*self.streams.values(), strict=True)
        return int(median(sum(len(s.defects) for s in streams) for streams in by_seed))

    def all_streams(self) -> list[Stream]:
        return [stream for streams in self.streams.values() for stream in streams]


def baselines() -> Figures:
    import plot  # needs matplotlib, which only `make bench` installs

    jobs = ((tool, *device, seed) for device, seed, tool in product(DEVICES.items(), SEEDS, TOOLS))
    streams = in_parallel(detection.stream, jobs)
    tools = {
        tool: Runs({k: [streams[tool, k, DEVICES[k], seed] for seed in SEEDS] for k in DEVICES})
        for tool in TOOLS
    }
    runs, kernel = tools.values(), "cv18xx.depthwise"
    yield table(
        ("", *tools),
        (FOUND, *(len(run.found()) for run in runs)),
        (MEDIAN_CASES, *(run.median_cases() for run in runs)),
        ("Vendor defects found in these kernels", *(run.vendor_defects() for run in runs)),
        (
            "False alarms, over all seeds",
            *(sum(s.false_alarms for s in run.all_streams()) for run in runs),
        ),
        (
            f"Cases a second on `{kernel}`, relative to hypothesis",
            *(f"{run.rate(kernel) / tools['hypothesis'].rate(kernel):.1f}" for run in runs),
        ),
    )
    yield _hardest_bugs(tools["kfuzz"], [tools[tool] for tool in TOOLS[1:]])
    by_cases = {
        tool: plot.Curve([*map(run.cases, run.found())], CASES) for tool, run in tools.items()
    }
    by_time = {
        tool: plot.Curve([*map(run.seconds, run.found())], max(map(run.seconds, BUGS)))
        for tool, run in tools.items()
    }
    plot.draw({"cases": by_cases, "CPU seconds": by_time}, len(BUGS))


def _hardest_bugs(ours: Runs, others: Sequence[Runs]) -> Table:
    """Compare kfuzz with the faster baseline on the hardest tenth of the bugs."""

    def baseline_seconds(bug: Planted) -> float:
        return min(run.seconds(bug) for run in others)

    tenth = math.ceil(len(BUGS) / 10)
    reached = [bug for bug in BUGS if any(run.cases(bug) < math.inf for run in others)]
    rows = []
    for label, bugs, key in (
        ("for the faster baseline", BUGS, baseline_seconds),
        ("for the faster baseline, of those that it finds", reached, baseline_seconds),
        ("for kfuzz", BUGS, ours.seconds),
    ):
        hardest = sorted(bugs, key=key)[-tenth:]
        ratio = sum(map(baseline_seconds, hardest)) / sum(map(ours.seconds, hardest))
        is_lower_bound = any(bug not in reached for bug in hardest)
        rows.append((label, f"{'over ' if is_lower_bound else ''}{ratio:.1f}"))
    header = (
        f"The {tenth} bugs that take longest",
        "The faster baseline's time, relative to kfuzz",
    )
    return table(header, *rows)


def previous_release(seeds: range = SEEDS, cases: int = CASES) -> Figures:
    """Run the two releases alternately, so that other load on the machine slows both alike."""
    with TemporaryDirectory() as folder:
        release.install_previous(Path(folder))
        trees = {release.PREVIOUS: Path(folder), release.current(): release.ROOT}
        order = product(DEVICES, seeds, trees.values())
        streams = in_parallel(release.stream, ((tree, k, seed, cases) for k, seed, tree in order))
    runs = [
        Runs({k: [streams[tree, k, seed, cases] for seed in seeds] for k in DEVICES})
        for tree in trees.values()
    ]
    yield table(
        ("", *trees),
        (FOUND, *(len(run.found()) for run in runs)),
        (
            f"Bugs found, summed over the seeds, of {len(BUGS) * len(seeds)}",
            *(sum(len(s.found) for s in run.all_streams()) for run in runs),
        ),
        (MEDIAN_CASES, *(run.median_cases() for run in runs)),
        *(
            (
                f"Cases a second on `{kernel}`, relative to {release.PREVIOUS}",
                *(f"{run.rate(kernel) / runs[0].rate(kernel):.2f}" for run in runs),
            )
            for kernel in DEVICES
        ),
    )
