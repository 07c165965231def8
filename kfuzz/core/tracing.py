"""What kfuzz can see of a target's own code: the edges and comparisons of a call, and its lines."""

from typing import NamedTuple, Protocol

import msgspec

from kfuzz.core.case import Case

# The bits of `Compared.outcomes`. The last says that the code went on in two ways within one call.
LESS, EQUAL, GREATER, BOTH_WAYS = 1, 2, 4, 8

Site = tuple[int, int]  # a place in the program, and the number of a switch's case or else 0


class Compared(NamedTuple):
    """A comparison of two integers. Of one that a call made many times, the closest pair."""

    next_block: int  # where the code went on, or 0 if it compared something else first
    outcomes: int
    is_constant: int  # whether `a` is written in the code
    a: int
    b: int


class CallTrace(NamedTuple):
    edges: list[int]  # those that the tracer's process had not taken before
    comparisons: dict[Site, Compared]  # in the order in which they were first made


class SourceCoverage(msgspec.Struct):
    """Of one source file, whether each part has run."""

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
        """The lines of two versions do not add up, so the later one replaces the earlier."""
        if other.digest != self.digest:
            self.digest, self.files, self.problem = other.digest, {}, ""
            self.libraries = []
        self.libraries = sorted({*self.libraries, *other.libraries})
        self.problem = max(self.problem, other.problem)
        for name, source in other.files.items():
            self.files.setdefault(name, SourceCoverage()).add(source)

    @property
    def line_counts(self) -> tuple[int, int]:
        """The lines that ran, and the total."""
        lines = [has_run for each in self.files.values() for has_run in each.lines.values()]
        return sum(lines), len(lines)


class Tracer(Protocol):
    """A process of its own, which runs a build of the target that reports on its code."""

    def trace(self, case: Case) -> CallTrace | None:
        """None if the call did not return, or the tracer has given up."""

    def count(self, case: Case) -> None:
        """Adds the case to the coverage of the code."""

    def coverage(self) -> CodeCoverage:
        """Of all the cases that this target's tracers have counted. It ends the process."""

    def close(self) -> None:
        """Ends the process. The next call starts another."""
