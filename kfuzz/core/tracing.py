"""Instrumentation results from a target's code: edges, comparisons and line coverage."""

from typing import NamedTuple, Protocol

import msgspec

from kfuzz.core.case import Case

# The bits of `Compared.outcomes`. BOTH_WAYS means that one call took both branches.
LESS, EQUAL, GREATER, BOTH_WAYS = 1, 2, 4, 8

Site = tuple[int, int]  # a code address, and the index of a switch's case or else 0


class Compared(NamedTuple):
    """One integer comparison in the target's code. If it ran often, its closest operands."""

    next_block: int  # the block that ran next, or 0 if another comparison came first
    outcomes: int
    is_constant: int  # whether `a` is a compile-time constant
    repeats: int  # the most times in a row that it led to `next_block`, as a loop's test does
    a: int
    b: int


class CallTrace(NamedTuple):
    edges: list[int]  # only those that the tracer's process had not taken before
    comparisons: dict[Site, Compared]  # in the order in which they were first made


class SourceCoverage(msgspec.Struct):
    """Which lines, functions and branches of one source file have run."""

    lines: dict[int, bool] = {}
    functions: dict[str, tuple[int, bool]] = {}  # with the line on which each starts
    branches: dict[int, list[bool]] = {}  # by line
    symbols: dict[str, str] = {}  # the mangled name of each C++ function

    def add(self, other: "SourceCoverage") -> None:
        self.symbols.update(other.symbols)
        for line, has_run in other.lines.items():
            self.lines[line] = has_run or self.lines.get(line, False)
        for name, (line, has_run) in other.functions.items():
            self.functions[name] = line, has_run or self.functions.get(name, (0, False))[1]
        for line, taken in other.branches.items():
            ours = self.branches.get(line, [])
            both = [one or another for one, another in zip(ours, taken, strict=False)]
            self.branches[line] = both + max(ours, taken, key=len)[len(both) :]


class CodeCoverage(msgspec.Struct):
    digest: str = ""  # of the code, as in a run's `targets`
    files: dict[str, SourceCoverage] = {}
    problem: str = ""  # why it could not be measured
    libraries: list[str] = []  # prebuilt code that is linked in, and is not measured

    def add(self, other: "CodeCoverage") -> None:
        """Merge in other coverage. If it is of another version of the code, it replaces this."""
        if other.digest != self.digest:
            self.digest, self.files, self.problem = other.digest, {}, ""
            self.libraries = []
        self.libraries = sorted({*self.libraries, *other.libraries})
        self.problem = max(self.problem, other.problem)
        for name, source in other.files.items():
            self.files.setdefault(name, SourceCoverage()).add(source)

    @property
    def line_counts(self) -> tuple[int, int]:
        """The number of lines that ran, and the total number of lines."""
        lines = [has_run for source in self.files.values() for has_run in source.lines.values()]
        return sum(lines), len(lines)


class Tracer(Protocol):
    """A separate process that runs an instrumented build of the target."""

    def trace(self, case: Case) -> CallTrace | None:
        """Run a case and return its trace, or None if the call failed or tracing has stopped."""

    def count(self, case: Case) -> None:
        """Run a case and add it to the code coverage."""

    def coverage(self) -> CodeCoverage:
        """End the process, and return the coverage of all cases counted for this target."""

    def close(self) -> None:
        """End the process. The next call starts another."""
