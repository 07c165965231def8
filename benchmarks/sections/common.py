"""Seeds and helpers that the sections share."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from results import Table

SEEDS = range(1, 6)
FIRST_GENERATED = 200  # diagnosis was tuned on the generated bugs of earlier seeds

Figures = Iterator[Table | str]  # a section yields tables, and notes on them
Job = tuple[Any, ...]
T = TypeVar("T")


def in_parallel(function: Callable[..., T], jobs: Iterable[Job]) -> dict[Job, T]:
    """Call `function` with the arguments of each job, on all cores."""
    todo = list(jobs)
    with ProcessPoolExecutor() as pool:
        return dict(zip(todo, pool.map(function, *zip(*todo, strict=True)), strict=True))
