"""Records how large a unit's cases were, and how long the large ones took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from kfuzz.core.case import Facts
from kfuzz.space.signature import Signature

SLOW_SECONDS, SLOW_SHARE = 30, 0.9  # of one unit's large cases, for the run to give advice


class SizeWatch:
    def __init__(self, signature: Signature) -> None:
        self._sizes = {**signature.sizes.lengths, **signature.sizes.products}
        self._checked: list[Facts] = []
        self._largest_call = (1, 0.0)  # its work and its seconds
        self._seconds = self._large_seconds = 0.0

    @contextmanager
    def timing(self, facts: Facts, is_large: bool) -> Iterator[None]:
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        self._seconds += seconds
        self._large_seconds += seconds * is_large
        self._largest_call = max(self._largest_call, (facts["work"], seconds))

    def count(self, facts: Facts) -> None:
        """Record a case that was checked."""
        self._checked.append(facts)

    def largest(self) -> dict[str, int]:
        if not self._checked:
            return {}
        largest = {text: max(map(size.value, self._checked)) for text, size in self._sizes.items()}
        return largest | {"work": max(facts["work"] for facts in self._checked)}

    def likely_seconds(self, facts: Facts) -> float:
        """Return how long a case would take, at the speed of the largest one so far."""
        work, seconds = self._largest_call
        return float(seconds * facts["work"] / work)

    @property
    def large_cases_are_slow(self) -> bool:
        return self._large_seconds > max(SLOW_SECONDS, SLOW_SHARE * self._seconds)
