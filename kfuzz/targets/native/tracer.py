"""A second, instrumented build of a C target, which reports edges, comparisons and lines.

Instrumenting the first build would change the code under test.
"""

import re
import struct
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

from kfuzz.core.case import Case
from kfuzz.core.errors import Refusal, UsageError
from kfuzz.core.tracing import CallTrace, CodeCoverage, Compared
from kfuzz.targets import poison
from kfuzz.targets.native import build, gcov, toolchain
from kfuzz.targets.native.build import BuildSettings, Program
from kfuzz.targets.native.link import Ended, Link
from kfuzz.targets.native.protocol import Damaged, Outcome, Request
from kfuzz.targets.supervised import CONFIRM_FACTOR, WARM_UP_FACTOR, Timeout

MAX_WORK = 2**23  # larger cases are not traced
SLOWDOWN = 2  # the worst case, relative to a build with sanitizers
MAX_HANGS = 3
EXIT_SECONDS, CRASH_EXIT_SECONDS = 30.0, 2.0
_COMPARISON = struct.Struct("<3IH2B2q")
_RETURNED = (Outcome.OK, Outcome.UNSUPPORTED, Outcome.ERROR)


class TracingBuild:
    """The instrumented program, and the source lines that have run in it so far."""

    def __init__(self, settings: BuildSettings, tested: Program, timeout: Timeout) -> None:
        self.root, self.timeout = settings.root, timeout
        self.coverage = CodeCoverage(tested.digest, libraries=list(tested.libraries))
        self.program: Program | None = None
        self._gcov: list[str] = []
        self._counted_edges: set[int] = set()
        try:
            self.program = _build_for_tracing(settings, bool(tested.libraries))
            self._gcov = gcov.command_for(settings)
        except UsageError as error:
            self.coverage.problem = " ".join(str(error).split())[:400]

    @property
    def can_count(self) -> bool:
        return bool(self._gcov)

    def has_new_edges(self, edges: set[int]) -> bool:
        """Whether gcov, which is slow, is worth running. Only a new edge can add a line."""
        return self.can_count and not edges <= self._counted_edges

    def add_counts(self, folder: Path, edges: set[int]) -> None:
        assert self.program
        try:
            files = gcov.read(self._gcov, self.program.objects, folder, self.root)
        except UsageError as error:
            self.coverage.problem, self._gcov = str(error), []
        else:
            self.coverage.add(CodeCoverage(self.coverage.digest, files))
            self._counted_edges |= edges


def _build_for_tracing(settings: BuildSettings, has_libraries: bool) -> Program:
    """Build the tracing program, at -O0 if possible and otherwise at -O1.

    At -O0 each comparison in the source is one in the program. But some code builds only with
    optimisation, such as a C99 `inline` function with no external definition.
    """
    is_clang = "clang" in toolchain.version(settings.compiler, settings.root).lower()
    hooks = "trace-pc,trace-cmp,no-prune" if is_clang else "trace-pc,trace-cmp"
    flags = ("-w", "-fno-lto", "-fno-sanitize=all", "--coverage", f"-fsanitize-coverage={hooks}")
    links = [(*settings.link, "--coverage")]
    if has_libraries and settings.sanitize:  # a library may need the sanitizers' run-time code
        links.append((*links[0], *settings.sanitizer_flags, "-no-pie"))
    for level, link in product(("-O0", "-O1"), links):
        try:
            plain = replace(settings, sanitize=(), link=link, tracing_flags=(level, *flags))
            return build.program(plain)
        except UsageError as error:
            printed = str(error)
    # A linker's errors are many lines about symbols that mean nothing to the user.
    if first_error := re.search(r"^\S+:\d+:\d+: (fatal )?error: .*", printed, re.MULTILINE):
        raise UsageError(f"its tracing build does not compile: {first_error[0]}")
    raise UsageError("its tracing build, which has -O0 --coverage and no sanitizers, fails")


class NativeTracer:
    def __init__(self, built: TracingBuild, request_of: Callable[[Case], Request]) -> None:
        self.built, self.request_of = built, request_of
        self._link: Link | None = None
        self._cleanup = ExitStack()
        self._counts = Path()
        self._edges: set[int] = set()  # those that the process has taken
        self._awaited: float | None = None  # the timeout of the pending reply, if there is one
        self._calls = self._hangs = 0

    def trace(self, case: Case) -> CallTrace | None:
        self._send(case, tight=False, comparisons=True)
        return self._receive()

    def count(self, case: Case) -> None:
        """Send a case for coverage. The reply is read later, so it overlaps with the next case."""
        self._receive()
        self._calls += 1
        self._send(case, tight=self._calls % 2 == 0, comparisons=False)

    def coverage(self) -> CodeCoverage:
        self._receive()
        if self._link and self.built.has_new_edges(self._edges):
            self._link.finish(EXIT_SECONDS)
            self.built.add_counts(self._counts, self._edges)
        self.close()
        return self.built.coverage

    def close(self) -> None:
        self._link, self._awaited, self._edges = None, None, set()
        self._cleanup.close()

    def _send(self, case: Case, tight: bool, comparisons: bool) -> None:
        if not self.built.program or self._hangs >= MAX_HANGS:
            return
        try:
            request = self.request_of(case)
        except Refusal:
            return
        if request.work <= MAX_WORK:
            self._awaited = SLOWDOWN * CONFIRM_FACTOR * self.built.timeout.timeout(request.work)
            if self._link is None:
                self._awaited = max(self._awaited, WARM_UP_FACTOR * self.built.timeout.seconds)
            body = request.body(poison.FIRST, tight, self._awaited, comparisons=comparisons)
            self._start(self.built.program).send(body)

    def _start(self, program: Program) -> Link:
        if self._link is None:
            self._counts = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            env = {"GCOV_PREFIX": str(self._counts), "GCOV_PREFIX_STRIP": "99"}
            env["ASAN_OPTIONS"] = "detect_leaks=0"  # in case a library has brought it in
            self._link = Link([str(program.path)], self.built.root, env)
            self._cleanup.callback(self._link.close)
        return self._link

    def _receive(self) -> CallTrace | None:
        seconds, self._awaited = self._awaited, None
        if seconds is None or self._link is None:
            return None
        try:
            outcome, _, _, data = self._link.receive(2 * seconds)
        except TimeoutError:
            outcome = Outcome.TIMED_OUT
        except (Ended, Damaged):
            outcome = Outcome.CRASHED
        if outcome not in _RETURNED:
            self._hangs += outcome == Outcome.TIMED_OUT
            if self._calls and self.built.can_count:
                self._link.finish(CRASH_EXIT_SECONDS)
                if any(self._counts.iterdir()):
                    self.built.add_counts(self._counts, self._edges)
            self.close()
            return None
        trace = _decode_trace(data)
        self._edges.update(trace.edges)
        return trace


def _decode_trace(data: bytes) -> CallTrace:
    (count,) = struct.unpack_from("<I", data)
    edges = struct.unpack_from(f"<{count}I", data, 4)
    records = _COMPARISON.iter_unpack(data[4 + 4 * count :])
    return CallTrace(list(edges), {(site, case): Compared(*rest) for site, case, *rest in records})
