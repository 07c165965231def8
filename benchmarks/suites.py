"""Measures how many planted and generated bugs an exported suite catches."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import islice
from random import Random

import numpy as np
from faults.devices import BUGS, FLIP, NO_FILL
from faults.planted import (
    DEVICES,
    Planted,
    buggy_output,
    last_column,
    last_row,
    only,
    reading,
    unwritten,
    using,
    zeroed,
)

from kfuzz.core.oracle import compare
from kfuzz.core.results import UNIT_CASES, Subject
from kfuzz.core.target import Target
from kfuzz.engine.search.cases import search
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.export.selection import entry_of, select
from kfuzz.export.suite import Entry
from kfuzz.project.worker import open_runner
from kfuzz.space.conditions import all_of

KERNEL = "cv18xx.depthwise"
CASES = 300
PLANTED = [bug for bug in BUGS if bug.kernel == KERNEL]
GENERATED = 200

# A generated bug is one of these errors, behind two or three random conditions.
ERRORS = (
    ("True", only(last_column, unwritten)),
    ("True", only(last_row, unwritten)),
    ("True", reading("x", zeroed(np.s_[-1, -1, -1, -1]))),
    ("has_weight and taps > 1", FLIP),
    ("has_weight", reading("weight", zeroed(np.s_[:, -1, -1, -1]))),
    ("has_bias and channels > 1", reading("bias", lambda b: b[::-1])),
    ("fill != 0 and pad_left > 0", NO_FILL),
    ("relu and dtype == 'bfloat16'", using(relu="0")),
    ("rshift > 0", using(rshift="rshift - 1")),
    ("stride_w > 1 and out_w > 1", using(stride_w="stride_w - 1")),
    ("dilation_h > 1 and kernel_h > 1", using(dilation_h="1")),
    ("pad_top > 0", using(pad_top="pad_top - 1", pad_bottom="pad_bottom + 1")),
    ("ins_w > 0 and width > 1", using(ins_w="ins_w - 1")),
)
QUANTITIES = (
    *(f"{name}_{a}" for name in ("kernel", "stride", "dilation", "ins", "out") for a in "hw"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "height", "width", "channels", "batch"),
)
MODES = ("dtype == 'int8'", "dtype == 'uint8'", "dtype == 'bfloat16'", "has_bias", "relu")


def _condition(rng: Random) -> str:
    a, b = rng.sample(QUANTITIES, 2)
    forms = (
        f"{a} == {rng.randint(1, 5)}",
        f"{a} > {rng.choice((1, 2, 3, 4, 7))}",
        f"{a} % {rng.choice((2, 4))} == 1 and {a} > 1",
        f"{a} == {b} > 1",
        f"{a} > {b} > 0",
        rng.choice(MODES),
    )
    return rng.choice(forms)


@cache
def _search_space() -> tuple[SearchSpace, Target]:
    runner = open_runner(Subject(KERNEL, DEVICES[KERNEL]))
    return runner.search_space, runner.comparison.target


@cache
def generated(seed: int) -> list[Planted]:
    """Generate a seed's bugs. A valid case reaches each, but may still get the right output."""
    rng, (search_space, _) = Random(f"faults {seed}"), _search_space()
    bugs: list[Planted] = []
    while len(bugs) < GENERATED:
        needs, error = rng.choice(ERRORS)
        when = all_of(needs, *(_condition(rng) for _ in range(rng.choice((2, 2, 3)))))
        if search_space.kernel.strategy.sample(search_space.valid.space.narrowed(when), rng, 4):
            bugs.append(Planted(f"{len(bugs)}: {when}", "generated", when, error))
    return bugs


def missed(bugs: Sequence[Planted], entries: Sequence[Entry]) -> list[str]:
    def caught(bug: Planted) -> bool:
        for each in (entry for entry in entries if bug.triggers(entry.case.facts)):
            y = buggy_output(bug.wrong, each.case, each.expected["y"].value)
            if compare(each.expected, {"y": y}):
                return True
        return False

    return [bug.name for bug in bugs if not caught(bug)]


def measure(seed: int) -> dict[str, tuple[int, list[str], list[str]]]:
    """Return the bytes of each set of cases, and the planted and generated bugs that it misses."""
    search_space, target = _search_space()
    exported = select(search_space, target, seed, CASES).entries
    drawn = (
        case
        for unit in range(CASES // UNIT_CASES)
        for case, *_ in islice(search(search_space, str(seed), unit, Counter()), UNIT_CASES)
    )
    sets = {
        f"{CASES} exported cases": exported,
        "Only those chosen to cover the bins": [e for e in exported if e.why.startswith("covers")],
        f"{CASES} cases as `kfuzz run` draws them": [
            entry_of(search_space, target, case, "")[0] for case in drawn
        ],
    }
    return {
        name: (sum(e.size for e in each), missed(PLANTED, each), missed(generated(seed), each))
        for name, each in sets.items()
    }
