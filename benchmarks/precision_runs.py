"""Runs the kernels of `faults.precision` on the cases of a default run, without diagnosis.

`python benchmarks/precision_runs.py correct|bugs|sensitivity CASES SEED [WORDS...]` prints the
first failure of each kernel that matches a word.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from faults.correct import correct_kernel
from faults.precision import BUGS, CORRECT, Kernel, scaled

from kfuzz.core.case import Array, Case, CaseWithFacts
from kfuzz.core.oracle import compare
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.space.conditions import parse

LONG_ROW = 513
OPERATORS = [
    f"nn.{name}"
    for name in (
        *("matmul", "conv2d", "attention", "softmax"),
        *("layer_norm", "rms_norm", "reduce_sum", "reduce_mean"),
    )
]
TARGET_ERRORS = {"bfloat16": 0.02, "float16": 0.003, "float32": 0.001}
ORDINARY_CASES = 100


@dataclass
class Outcome:
    cases: int = 0
    failures: int = 0
    first: int | None = None  # the number of the first case that failed
    description: str = ""


class _Enough(Exception):
    """Ends a run early."""


def groups(kernels: Iterable[Kernel], narrowed: bool) -> list[tuple[Kernel, ...]]:
    """Group the kernels that get the same cases, so that each case's bounds are computed once."""
    by_target = defaultdict(list)
    for kernel in kernels:
        by_target[kernel.operator, narrowed and kernel.when, *kernel.settings.items()].append(
            kernel
        )
    return [*map(tuple, by_target.values())]


def _each_case(
    like: Kernel,
    narrowed: bool,
    seed: int,
    cases: int,
    visit: Callable[[CaseWithFacts, Verdict], None],
) -> None:
    """Run the search on the reference. If `narrowed`, it draws only cases that `like` supports."""
    extras = ("mask", "causal_offset") if like.operator == "nn.attention" else ()
    keys = {**like.settings, "extras": extras, "supports": (like.when,) if narrowed else ()}
    plain, search_space = correct_kernel(like.operator, tuple(keys.items()))

    class Watched(Comparison):
        def judge(self, case: Case, breaks: str | None = None) -> Verdict:
            verdict = super().judge(case, breaks)
            if not breaks:
                visit(self.space.with_facts(case), verdict)
            return verdict

    subject = Subject(like.operator, "precision")
    runner = UnitRunner(subject, Watched(plain.kernel, plain.target), search_space)
    with suppress(_Enough):
        for index in range(cases // UNIT_CASES):
            runner.run(Unit(subject, seed, index))


def run(kernels: Sequence[Kernel], are_correct: bool, seed: int, cases: int) -> list[Outcome]:
    """Check one group of kernels. A bug's target is correct outside the bug's condition."""
    outcomes, count = [Outcome() for _ in kernels], 0

    def visit(case: CaseWithFacts, verdict: Verdict) -> None:
        nonlocal count
        count += 1
        for kernel, outcome in zip(kernels, outcomes, strict=True):
            if (outcome.first and not are_correct) or not parse(kernel.when).value(case.facts):
                continue
            outcome.cases += 1
            if failure := compare(verdict.expected, {"y": _output(kernel, case)}):
                outcome.failures += 1
                outcome.first = outcome.first or count
                inputs = [f"{x.dtype}{list(x.shape)}" for x in case.inputs.values()]
                text = f"{failure.message}, with {case.facts['data']} data in {' '.join(inputs)}"
                outcome.description = outcome.description or text
        if not are_correct and all(outcome.first for outcome in outcomes):
            raise _Enough

    _each_case(kernels[0], are_correct, seed, cases, visit)
    return outcomes


def _output(kernel: Kernel, case: CaseWithFacts) -> Array:
    return np.asarray(kernel.run(**case.inputs, **case.params))


def with_fixed_tolerances(kernels: Sequence[Kernel], seed: int) -> list[tuple[bool, bool]]:
    """Return whether `assert_close`, and whether a tolerance of 1e-2, rejects each kernel.

    As in a usual test, the data is normally distributed, and attention has its usual scale.
    """
    import torch

    rng, count = np.random.default_rng(seed), 0
    rejected = np.zeros((len(kernels), 2), bool)
    reference = correct_kernel(kernels[0].operator, ())[0].target

    def visit(case: CaseWithFacts, verdict: Verdict) -> None:
        nonlocal count
        if not case.facts.get("usual_scale", True):
            return
        inputs = {
            name: x if name == "mask" else rng.standard_normal(x.shape).astype(x.dtype)
            for name, x in case.inputs.items()
        }
        ordinary = CaseWithFacts(case.kernel, case.params, inputs, case.facts)
        want = reference.run(ordinary)["y"]
        if case.facts.get("has_mask") and not want.any(axis=-1).all():
            return  # a query that sees no key has no agreed result
        for index, kernel in enumerate(kernels):
            pair = [
                torch.tensor(y.astype(np.float64)).to(getattr(torch, y.dtype.name))
                for y in (_output(kernel, ordinary), want)
            ]
            for column, tolerances in enumerate(({}, {"rtol": 1e-2, "atol": 1e-2})):
                try:
                    torch.testing.assert_close(*pair, equal_nan=True, **tolerances)
                except AssertionError:
                    rejected[index, column] = True
        count += 1
        if count == ORDINARY_CASES:
            raise _Enough

    _each_case(kernels[0], True, seed, 20 * ORDINARY_CASES, visit)
    return [(bool(strict), bool(loose)) for strict, loose in rejected]


def main() -> None:
    sensitivity = [
        scaled(operator, dtype, 1 + error, LONG_ROW)
        for operator in OPERATORS
        for dtype, error in TARGET_ERRORS.items()
    ]
    sets = {"correct": CORRECT, "bugs": BUGS, "sensitivity": sensitivity}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=sets)
    parser.add_argument("cases", type=int)
    parser.add_argument("seed", type=int)
    parser.add_argument("words", nargs="*", default=[""])
    args = parser.parse_args()
    chosen = [each for each in sets[args.set] if any(word in each.name for word in args.words)]
    are_correct = args.set == "correct"
    for group in groups(chosen, are_correct):
        for kernel, found in zip(
            group, run(group, are_correct, args.seed, args.cases), strict=True
        ):
            failed = f"{found.failures} failed, first case {found.first}: {found.description}"
            print(f"{kernel.name}: {failed if found.first else 'passed'}", flush=True)


if __name__ == "__main__":
    main()
