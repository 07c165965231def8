"""Sections on float kernels: false alarms, precision bugs and sensitivity."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, TypeVar

import precision_runs
from faults.precision import BUGS, CORRECT, Kernel, scaled
from precision_runs import LONG_ROW, OPERATORS, TARGET_ERRORS, groups
from results import table

from sections.common import Figures, in_parallel

SEED = 3  # the bounds, the error model and the data were tuned on seeds 1 and 2
CORRECT_CASES, BUG_CASES = 5000, 1000
SENSITIVITY_SEEDS = (2, 3, 4)

T = TypeVar("T")


def _by_kernel(
    function: Callable[..., list[T]], kernels: Sequence[Kernel], narrowed: bool, *arguments: Any
) -> dict[str, T]:
    done = in_parallel(function, ((group, *arguments) for group in groups(kernels, narrowed)))
    return {
        kernel.name: result
        for (group, *_), results in done.items()
        for kernel, result in zip(group, results, strict=True)
    }


def _names(label: str, names: Sequence[str]) -> list[str]:
    return [f"{label}: {', '.join(f'`{name}`' for name in names)}."] if names else []


def scores() -> Figures:
    correct = _by_kernel(precision_runs.run, CORRECT, True, True, SEED, CORRECT_CASES)
    bugs = _by_kernel(precision_runs.run, BUGS, False, False, SEED, BUG_CASES)
    fixed = _by_kernel(precision_runs.with_fixed_tolerances, (*CORRECT, *BUGS), True, SEED)

    def rejected(label: str, outcomes: dict[str, precision_runs.Outcome]) -> list[object]:
        ours = sum(outcome.failures > 0 for outcome in outcomes.values())
        others = (sum(fixed[name][column] for name in outcomes) for column in (0, 1))
        return [f"{label}, of {len(outcomes)}", ours, *others]

    default = {kernel.name: correct[kernel.name] for kernel in CORRECT if not kernel.settings}
    declared = {name: outcome for name, outcome in correct.items() if name not in default}
    yield table(
        ("", "kfuzz", "`assert_close`", "1e-2"),
        rejected("Bugs found", bugs),
        rejected("Correct kernels that fail", default),
        rejected("Correct kernels with a declared setting that fail", declared),
    )
    alarms = sum(outcome.failures for outcome in correct.values())
    cases = sum(outcome.cases for outcome in correct.values())
    yield f"kfuzz raised {alarms} false alarms in {cases:,} runs of a correct kernel on a case."
    failed = [f"{name}: {each.description}" for name, each in correct.items() if each.failures]
    yield from _names("False alarms", failed)
    yield from _names("Missed by kfuzz", [name for name, each in bugs.items() if not each.first])


def sensitivity() -> Figures:
    kernels = {
        (operator, dtype): scaled(operator, dtype, 1 + error, LONG_ROW)
        for operator, (dtype, error) in product(OPERATORS, TARGET_ERRORS.items())
    }
    runs = [
        _by_kernel(precision_runs.run, [*kernels.values()], False, False, seed, BUG_CASES)
        for seed in SENSITIVITY_SEEDS
    ]

    def cell(kernel: Kernel) -> str:
        return ", ".join(str(outcomes[kernel.name].first or "missed") for outcomes in runs)

    yield table(
        ("Kernel", *(f"{100 * error:g}% in {dtype}" for dtype, error in TARGET_ERRORS.items())),
        *(
            (f"`{operator}`", *(cell(kernels[operator, dtype]) for dtype in TARGET_ERRORS))
            for operator in OPERATORS
        ),
    )
