"""Infers which expression over a case's facts gives a number that the target's code compared."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import parse
from kfuzz.space.knobs import Role
from kfuzz.space.space import Space

MODULI = (2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128, 256)
MAX_OFFSET = 8  # in a guess such as `kernel_h - 1` from a single value
MAX_GUESSES = 24


class Operands:
    def __init__(self, space: Space) -> None:
        """Collect the *terms*: numeric or boolean facts that vary, and tests of string knobs."""
        varied = {
            name
            for name, knob in space.knobs.items()
            if len(space.allowed[name]) > 1 and knob.role not in (Role.RECIPE, Role.OPTION)
            if not (knob.when and space.narrowed(knob.when).plainly_empty)
        }
        plainest, self.terms = space.facts({}), []
        for name, sources in space.sources.items():
            if (name in space.knobs and name not in varied) or sources.isdisjoint(varied):
                continue
            if isinstance(plainest[name], int):
                self.terms.append(name)
            elif isinstance(plainest[name], str) and name in varied:
                self.terms += [f"({name} == {word!r})" for word in space.allowed[name]]
        self._values = [parse(term).value for term in self.terms]

    def row(self, facts: Facts) -> Array:
        """Return the terms' values in one case."""
        return np.array([min(int(value(facts)), 2**31) for value in self._values], np.int64)

    def guesses(self, rows: Array, numbers: Array) -> list[str]:
        """Return the simplest expressions that evaluate to these numbers in these cases."""
        tiers = (self._terms, self._of_one_term, self._of_two_terms, self._of_three_terms)
        for tier in tiers:
            found = []
            for text in tier(rows, numbers[:, None]):
                found.append(text)
                if len(found) == MAX_GUESSES:
                    break
            if found:
                return found
        return []

    def _where(self, columns: Array, wanted: Array | int) -> Iterator[tuple[str, ...]]:
        """Yield the terms of each column that has the wanted values. Axis 0 is the cases."""
        for places in np.argwhere((columns == wanted).all(axis=0)).tolist():
            yield tuple(self.terms[place] for place in places)

    def _terms(self, rows: Array, wanted: Array) -> Iterator[str]:
        yield from (term for (term,) in self._where(rows, wanted))
        # A flag or a 1 that has never changed may as well be the remainder of something that has.
        if wanted.min() >= 0 and wanted.max() < MODULI[-1]:
            yield from self._remainders(rows, wanted, self.terms)

    def _remainders(self, rows: Array, wanted: Array, names: Sequence[str]) -> Iterator[str]:
        for modulus in (number for number in MODULI if number > wanted.max()):
            # A remainder that has never wrapped equals its term, which was already guessed.
            fits = (rows % modulus == wanted).all(axis=0) & (rows >= modulus).any(axis=0)
            yield from (f"{names[place]} % {modulus}" for place in np.flatnonzero(fits).tolist())

    def _of_one_term(self, rows: Array, wanted: Array) -> Iterator[str]:
        varies = wanted.min() != wanted.max()
        for sign, signed in (("", rows), ("-", -rows)):
            offsets = wanted - signed
            is_fixed = (offsets == offsets[0]).all(axis=0)
            for place in np.flatnonzero(is_fixed & (varies | (abs(offsets[0]) <= MAX_OFFSET))):
                yield f"{sign}{self.terms[place]} + {offsets[0, place]}"
        for factor in MODULI if wanted.any() else ():
            yield from (f"{term} * {factor}" for (term,) in self._where(rows * factor, wanted))
            yield from (f"{term} // {factor}" for (term,) in self._where(rows // factor, wanted))

    def _of_two_terms(self, rows: Array, wanted: Array) -> Iterator[str]:
        left, right, wanted = rows[:, :, None], rows[:, None, :], wanted[:, :, None]
        is_divisor = (right > 0).all(axis=0)
        divisors = np.where(is_divisor, right, 1)
        unreachable = wanted.min() - 1
        tables = {
            "*": left * right,
            "+": left + right,
            "-": left - right,
            "%": np.where(is_divisor, left % divisors, unreachable),
            "//": np.where(is_divisor, left // divisors, unreachable),
        }
        for operator, table in tables.items():
            yield from (f"{a} {operator} {b}" for a, b in self._where(table, wanted))
        if wanted.min() >= 0:
            first, second = np.triu_indices(len(self.terms), 1)
            names = [f"{a} * {b}" for a, b in combinations(self.terms, 2)]
            yield from self._remainders(tables["*"][:, first, second], wanted[:, 0], names)

    def _of_three_terms(self, rows: Array, wanted: Array) -> Iterator[str]:
        if wanted.min() <= 0:
            return
        divides = (rows > 0).all(axis=0) & (wanted % np.maximum(rows, 1) == 0).all(axis=0)
        products = rows[:, :, None] * rows[:, None, :]
        for place in np.flatnonzero(divides):
            rest = (wanted // rows[:, [place]])[:, :, None]
            yield from (f"{self.terms[place]} * {a} * {b}" for a, b in self._where(products, rest))
