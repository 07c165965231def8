"""Sections on large cases: the bugs that need them, and what they cost."""

from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import release
import size_runs
from faults.sizes import KINDS, generated
from precision_runs import OPERATORS
from results import table

from sections.common import Figures, in_parallel

BUG_SEEDS, BUGS_A_SEED = (11, 12, 13), 40  # the search was tuned on the bugs of seeds 1 to 3
COST_SEEDS = (1, 2, 3)
WRONG_TILES = 20


def bugs() -> Figures:
    made = {
        (seed, number): bug
        for seed in BUG_SEEDS
        for number, bug in enumerate(generated(seed, BUGS_A_SEED))
    }
    cases = in_parallel(size_runs.cases_to_find, made)

    def row(label: str, kinds: tuple[str, ...]) -> list[object]:
        counts = [cases[key] for key, bug in made.items() if bug.kind in kinds]
        found = [count for count in counts if count]
        return [label, len(counts), len(found), round(median(found))]

    yield table(
        ("Bug", "Generated", "Found", "Median cases"),
        *(row(kind.capitalize(), (kind,)) for kind in KINDS),
        row("All", KINDS),
    )
    missed = [bug for key, bug in made.items() if not cases[key]]
    if missed:
        declared = sum(bool(bug.keys) for bug in missed)
        kernels = ", ".join(sorted({f"`{bug.kernel}`" for bug in missed}))
        yield f"The misses are in {kernels}. In {declared} of them, the target declared its sizes."


def cost() -> Figures:
    """Run the two releases alternately, so that other load on the machine slows both alike."""
    with TemporaryDirectory() as folder:
        release.install_previous(Path(folder))
        trees = Path(folder), release.ROOT
        runs = {job: size_runs.cost_of_run(*job) for job in product(OPERATORS, COST_SEEDS, trees)}

    def ratios(operator: str) -> list[str]:
        pairs = [[runs[operator, seed, tree] for tree in trees] for seed in COST_SEEDS]
        return [f"{median(now[i] / before[i] for before, now in pairs):.1f}" for i in (0, 1)]

    yield table(
        ("Kernel", *(f"{what}, relative to {release.PREVIOUS}" for what in ("Time", "Memory"))),
        *((f"`{operator}`", *ratios(operator)) for operator in OPERATORS),
    )
    peak = max(cost.peak_bytes for cost in runs.values())
    yield f"No run took more than {peak / 2**30:.2f} GiB."
    checked = size_runs.large_matmul(1, WRONG_TILES)
    yield (
        f"Checking the large product took {checked.share_of_numpy:.2f} times as long as NumPy took "
        f"to compute it, and found {checked.tiles_found} of {WRONG_TILES} wrong tiles."
    )
