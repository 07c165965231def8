"""How a kernel's cases are made: Hypothesis draws the knobs, and NumPy then fills the tensors.

Hypothesis holds too few choices for a tensor, so a draw gives the tensors only a recipe and a seed.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Facts, Tensors
from kfuzz.core.errors import UsageError
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

DEFAULT_MAX_WORK = 2**18
CHOICE_BYTES = 8192  # all that Hypothesis reads in one call
# Draws in one call of Hypothesis. The call itself costs as much as a quarter of a draw.
BATCH = 8
MAX_EMPTY_CALLS = 200


@dataclass(frozen=True)
class Strategy:
    # Gives a strategy for a space's knobs. Its draws are nearly always valid; the solver fixes the
    # rest.
    knobs: Callable[[Space], SearchStrategy[Facts]]
    fill: Callable[[Facts, int], Tensors]  # from a seed
    most_work: int  # the limit on a small case's `work`, unless the user's conditions need more
    is_users: bool = False  # whether `knobs` is a Hypothesis strategy that a user wrote

    def tensors(self, facts: Facts, seed: int) -> Tensors:
        return self.fill(facts, seed)

    def draws(self, space: Space, rng: Random, batch: int = BATCH) -> Iterator[Facts]:
        """Yield knob values drawn by Hypothesis, without end."""
        empty_calls = 0
        with _as_usage_error(space):
            strategy = self.knobs(space)
        while empty_calls < MAX_EMPTY_CALLS:
            with _as_usage_error(space):
                drawn = _examples(strategy, batch, rng.randbytes(CHOICE_BYTES))
            empty_calls = 0 if drawn else empty_calls + 1
            yield from drawn
        raise UsageError(
            f"the strategy of {space.signature.name} gave no example in {MAX_EMPTY_CALLS} tries. "
            "Have it construct valid values, or state a rule, instead of filtering."
        )

    def sample(
        self, space: Space, rng: Random, tries: int, starts: Iterable[Facts] = ()
    ) -> Facts | None:
        """Return a point of the space, or None if none is found in `tries` attempts.

        The solver starts from each of `starts`, and then from new draws.
        """
        if space.plainly_empty:
            return None
        points = chain(starts, self.draws(space, rng, batch=1))
        for attempt, point in enumerate(islice(points, tries)):
            if attempt % 2:  # a case at one limit usually has to be small in every other way
                sizes = sorted(space.sources["work"] | space.sources["footprint"])
                point = point | {k: space.knobs[k].default for k in sizes if rng.random() < 0.8}
            if facts := solve(space, point, rng):
                return facts
        return None


@contextmanager
def _as_usage_error(space: Space) -> Iterator[None]:
    """Report an error in a strategy, which a user may have written, as a usage error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"the strategy of {space.signature.name}: {error}") from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise UsageError(
            f"the strategy of {space.signature.name} raised {type(error).__name__}: {error} "
            f"({frame.filename}, line {frame.lineno})"
        ) from None


class _Request(NamedTuple):
    strategy: SearchStrategy[Facts]
    count_wanted: int
    drawn: list[Facts]


# One test function serves every strategy, since making one costs as much as many draws.
_request: ContextVar[_Request] = ContextVar("request")


@st.composite
def _requested(draw: st.DrawFn) -> None:
    strategy, count_wanted, drawn = _request.get()
    for _ in range(count_wanted):
        drawn.append(draw(strategy))


@settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(_requested())
def _draw_requested(_: None) -> None:
    """Do nothing: Hypothesis does the work when it draws the argument."""


def _examples(strategy: SearchStrategy[Facts], count: int, choices: bytes) -> list[Facts]:
    """Draw `count` examples, or fewer if Hypothesis rejects one or runs out of random bytes."""
    request = _Request(strategy, count, [])
    token = _request.set(request)
    try:
        # Unlike calling the test, this leaves seeds, budgets and the spread of cases to us.
        _draw_requested.hypothesis.fuzz_one_input(choices)  # type: ignore[attr-defined]
    finally:
        _request.reset(token)
    return request.drawn
