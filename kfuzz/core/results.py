"""Plain-data records of a run: what it fuzzes, its units of work, and their results."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec

from kfuzz.core.finding import Finding
from kfuzz.core.target_names import plain_name
from kfuzz.core.tracing import CodeCoverage

FORMAT = 1
# Cases per unit of work. It is fixed so that results do not depend on the workers or shards.
UNIT_CASES = 100
# The largest share of a kernel's cases that may be refused or uninformative in a run that passes.
ALLOW_UNTESTED = 0.9
# With fewer cases than this, all could be uninformative by chance.
FEWEST_TO_JUDGE = 10
# The states of a layer that the user supplied. LEFT_OUT is followed by the reason.
FAILED, PASSED, NOT_RUN, LEFT_OUT = "failed", "passed", "not run", "left out: "
NOT_ASKED = "is not among the kernels that ran here"
WHOLE = 1000  # shares are summed as integer thousandths, so the order of addition is irrelevant

Dims: TypeAlias = tuple[tuple[str, int], ...]  # the name and size of each dynamic axis of a model


class Subject(msgspec.Struct, frozen=True, omit_defaults=True):
    """One kernel and target to fuzz, by name, with the options that apply to them."""

    kernel: str
    target: str
    against: str | None = None
    defects: tuple[str, ...] | None = None  # the vendor defects left enabled; None means as shipped
    limits: str | None = None  # the built-in target whose limits a Python target takes
    where: tuple[str, ...] = ()
    negative: bool = False
    allow_untested: float | None = None  # overrides ALLOW_UNTESTED
    model: str | None = None  # the file of a network, whose layers are run
    cases_from: str | None = None  # or else a file of cases
    dims: Dims = ()
    is_named: bool = False  # with a model: the user chose the kernels, so others need not run
    work_budget: int | None = None  # overrides the target's
    huge: bool = False  # whether to add cases with offsets past 2**31

    @property
    def given_file(self) -> str:
        """The name in reports of the model or case file. Its folder may vary between machines."""
        name = Path(self.model or self.cases_from or "").name
        sizes = ", ".join(f"{axis}={size}" for axis, size in self.dims)
        return f"{name} ({sizes})" if sizes else name

    @property
    def key(self) -> str:
        """The kernel and target names, joined into one identifier."""
        return f"{self.kernel}-{plain_name(self.target)}"

    def owns(self, finding: Finding) -> bool:
        ours = (self.kernel, plain_name(self.target), plain_name(self.against or ""))
        theirs = (
            finding.case.kernel,
            plain_name(finding.target),
            plain_name(finding.against or ""),
        )
        return ours == theirs


class Learned(msgspec.Struct, frozen=True):
    """What tracing a target's code has found, saved for the next run to start from."""

    traced: int = 0  # the number of cases traced
    # For each case that reached new code, the knobs that differ from their defaults.
    points: list[dict[str, bool | int | float | str]] = []


class Unit(msgspec.Struct, frozen=True):
    subject: Subject
    seed: int
    index: int
    cases: int = UNIT_CASES
    # In a timed run a unit may end early, having tried the first of its cases.
    seconds: float | None = None
    deadline: float | None = None  # by the wall clock, which workers share
    fail_fast: bool = False
    grace: float = 0  # seconds for shrinking, and again for triage, once a timed run is over
    # The first unit of a subject also lists the reachable bins, and reports on `remembered`.
    is_first: bool = False
    # Accepted and earlier findings of this subject.
    remembered: tuple[Finding, ...] = ()
    learned: Learned | None = None  # by an earlier run
    given: int | None = None  # if set, the index of the one user-supplied case to run
    corpus: str | None = None  # the folder that gets each new finding as soon as it is seen


class Cause(StrEnum):
    """Why a run cannot hit a bin. If runs disagree, the cause listed first here wins."""

    CAP = "cap"  # every case found for it exceeds the run's size limit
    NO_DATA = "no data"  # cases can aim at the event, but no data was found that produces it
    LIMIT = "limit"  # no case was found within the kernel's rules and the target's limits
    UNSURE = "unsure"  # a timed run ended before it had looked for a case
    CONDITION = "condition"  # the run's own conditions
    UNMEASURED = "unmeasured"  # the user declared the bin after the run


class Obstacle(msgspec.Struct, frozen=True, omit_defaults=True):
    cause: Cause
    group: str  # the bin's group
    detail: str = ""  # the limits that affect the bin, or the work of one case in it

    @property
    def counts(self) -> bool:
        """Whether the bin counts in the total. It does unless a limit or condition bars it."""
        return self.cause not in (Cause.LIMIT, Cause.CONDITION)


class Counts(msgspec.Struct, frozen=True):
    """The outcomes of the valid cases of one format."""

    passed: int = 0
    failed: int = 0
    refused: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passed + other.passed, self.failed + other.failed, self.refused + other.refused
        )


class Tally(msgspec.Struct):
    subject: Subject
    cases: int = 0  # cases checked, whether they passed or failed
    negative: int = 0  # those of them that break a rule on purpose
    failed: int = 0
    refused: int = 0
    refusal: str = ""  # the first reason given
    bins: dict[str, str] = {}  # each bin that counts, and its group
    hits: dict[str, int] = {}  # cases in each bin
    refusals: dict[str, int] = {}  # valid cases in each bin that the target refused
    sources: dict[str, int] = {}  # the checked cases, by source
    uninformative: int = 0  # valid cases that passed with every output saturated or unchecked
    # The share of outputs that were saturated or unchecked, in thousandths, summed over the valid
    # cases. None in a run from release 0.1.
    blind: int | None = None
    # The largest error, among the outputs that are checked in ULPs.
    worst_ulps: float | None = None
    by_dtype: dict[str, Counts] = {}  # for each dtype that the kernel has, drawn or not
    narrowed_by: list[str] = []  # the run's conditions and the target's `supports` conditions
    # The failed cases attributed to each vendor defect. Empty in a run from release 0.1.
    defect_hits: dict[str, int] = {}
    obstacles: dict[str, Obstacle] = {}  # by bin; a hole without one only needs more cases
    users_bins: dict[str, str] = {}  # the condition of each bin from the configuration
    waived: dict[str, str] = {}  # the reason, by bin
    learned: Learned | None = None
    compilations: int = 0  # on a target with `jit`, for the cases and for diagnosing them
    seems_to_compile: bool = False  # the target lacks `jit`, but only new shapes or params are slow
    replayed: list[str] = []  # the accepted and earlier findings, each by its `replay_key`
    largest: dict[str, int] = {}  # the max of each size, among the cases that were checked
    large_cases_are_slow: bool = False

    @property
    def valid(self) -> int:
        return self.cases - self.negative

    def count_outputs(self, blind_share: float) -> None:
        """Record the share of one valid case's outputs that were saturated or unchecked."""
        self.blind = (self.blind or 0) + round(WHOLE * blind_share)
        if blind_share == 1:
            self.uninformative += 1

    def count_dtype(self, dtype: str, counts: Counts) -> None:
        self.by_dtype = self.by_dtype | {dtype: self.by_dtype.get(dtype, Counts()) + counts}

    def count_error(self, ulps: float | None) -> None:
        if ulps is not None:
            self.worst_ulps = max(self.worst_ulps or 0, float(f"{ulps:.3g}"))

    @property
    def holes(self) -> list[str]:
        return [name for name in self.bins if name not in self.hits and name not in self.waived]

    @property
    def bins_hit(self) -> int:
        return len(self.bins.keys() & self.hits.keys())

    @property
    def total_bins(self) -> int:
        """The number of bins that count. A waived bin counts only if it was hit."""
        return self.bins_hit + len(self.holes)

    @property
    def groups(self) -> dict[str, str]:
        """The group of every bin, whether or not it counts."""
        return {name: obstacle.group for name, obstacle in self.obstacles.items()} | self.bins

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.negative += other.negative
        self.failed += other.failed
        self.refused += other.refused
        self.refusal = self.refusal or other.refusal
        self.uninformative += other.uninformative
        self.compilations += other.compilations
        self.seems_to_compile |= other.seems_to_compile
        self.large_cases_are_slow |= other.large_cases_are_slow
        self.largest = dict(Counter(self.largest) | Counter(other.largest))
        if other.blind is not None:
            self.blind = (self.blind or 0) + other.blind
        self.count_error(other.worst_ulps)
        for dtype, counts in other.by_dtype.items():
            self.count_dtype(dtype, counts)
        self.narrowed_by = list(dict.fromkeys([*self.narrowed_by, *other.narrowed_by]))
        self.replayed = sorted({*self.replayed, *other.replayed})
        self._add_bins(other)
        if other.learned and other.learned.traced > (self.learned.traced if self.learned else -1):
            self.learned = other.learned
        self.hits = dict(Counter(self.hits) + Counter(other.hits))
        self.refusals = dict(sorted((Counter(self.refusals) + Counter(other.refusals)).items()))
        self.defect_hits = dict(Counter(self.defect_hits) + Counter(other.defect_hits))
        self.sources = dict(Counter(self.sources) + Counter(other.sources))

    def _add_bins(self, other: "Tally") -> None:
        reachable = {name for t in (self, other) for name in t.bins if name not in t.obstacles}
        both = [*self.obstacles.items(), *other.obstacles.items()]
        both.sort(key=lambda pair: (pair[0], list(Cause).index(pair[1].cause), pair[1].detail))
        self.obstacles = {}
        for name, obstacle in both:
            if name not in reachable:
                self.obstacles.setdefault(name, obstacle)
        left_out = {name for name, obstacle in self.obstacles.items() if not obstacle.counts}
        self.bins = {k: v for k, v in (self.bins | other.bins).items() if k not in left_out}
        self.users_bins = self.users_bins | other.users_bins
        self.waived = self.waived | other.waived


def by_kernel_and_target(tallies: Sequence[Tally]) -> list[list[Tally]]:
    """Group the tallies that share their bins, whatever their conditions and fixed defects."""
    groups: dict[tuple[str, str, str | None], list[Tally]] = {}
    for tally in tallies:
        subject = tally.subject
        key = (subject.kernel, plain_name(subject.target), subject.limits)
        groups.setdefault(key, []).append(tally)
    return list(groups.values())


def added_up(tallies: Sequence[Tally]) -> Tally:
    """Return the sum of the tallies, under the first one's subject."""
    total = Tally(tallies[0].subject)
    for tally in tallies:
        total.add(tally)
    return total


def bin_counts(tallies: Sequence[Tally]) -> tuple[int, int]:
    """Return the number of bins hit by any of the runs, and the total number of bins."""
    totals = [added_up(group) for group in by_kernel_and_target(tallies)]
    return sum(total.bins_hit for total in totals), sum(total.total_bins for total in totals)


class Identity(msgspec.Struct):
    """The settings and version of a target, as recorded in a run."""

    settings: dict[str, Any] = {}  # its keys in the configuration
    build: dict[str, str] = {}  # its version, or a digest of its code under "code"


class LayerWork(msgspec.Struct, frozen=True):
    multiply_adds: Annotated[int, msgspec.Meta(ge=0)] | None  # None if they cannot be counted
    kernels: tuple[str, ...] = ()  # those that read its operator


class ModelWork(msgspec.Struct, frozen=True):
    """The layers of a model that have multiply-adds, by name, and notes on how it was read."""

    layers: dict[str, LayerWork] = {}
    notes: list[str] = []


class UnitResult(msgspec.Struct):
    tally: Tally
    findings: list[Finding]
    fixed: list[Finding] = []
    targets: dict[str, Identity] = {}
    code: dict[str, CodeCoverage] = {}  # by target
    layers: dict[str, dict[str, str]] = {}  # each layer's state, by target and layer name
    models: dict[str, ModelWork] = {}  # by `Subject.given_file`


class PastRun(msgspec.Struct):
    """An earlier run, for the trend."""

    started: str
    seed: int
    status: str
    cases: int
    new: int
    known: int
    fixed: int
    coverage: float  # the share of bins hit


class Summary(msgspec.Struct, kw_only=True):
    """The contents of run.json."""

    format: int
    version: str = "0.1.0"  # of kfuzz; files from release 0.1 lack it
    seed: int
    status: str  # running, complete, interrupted, or incomplete after an error
    started: str
    seconds: float
    cases: int
    failed: int
    refused: int
    sources: dict[str, int] = {}  # the cases, by where they came from
    compilations: int = 0  # on the targets with `jit`
    shard: Annotated[str, msgspec.Meta(pattern=r"^[1-9]\d{0,5}/[1-9]\d{0,5}$")] | None
    plan: str = ""  # a digest of the subjects and the budget, which the shards of one run share
    targets: dict[str, Identity] = {}
    new: list[str]  # the ids of findings
    known: list[str]
    fixed: list[Finding] = []  # earlier findings that now pass
    problems: list[str] = []  # why the run cannot pass, whatever it found
    notes: list[str] = []
    history: list[PastRun] = []  # oldest first, without this run
    # Hits before merging, of the findings and of those in variants/, so that shards merge exactly.
    unmerged: dict[str, int] = {}
    tallies: list[Tally]
    code: dict[str, CodeCoverage] = {}  # by target
    layers: dict[str, dict[str, str]] = {}  # each layer's state, by target and layer name
    models: dict[str, ModelWork] = {}  # by `Subject.given_file`

    @property
    def exit_status(self) -> int:
        if self.new:
            return 1
        return 2 if self.problems or self.status != "complete" else 0


def nothing_checked(tallies: Sequence[Tally]) -> str | None:
    """Return why the run checked too little to count as a pass, or None if it checked enough."""
    if not tallies:
        return "no case was checked: this run got none, since cases are shared out in units of 100"
    for tally in tallies:
        if tally.refused and tally.cases == tally.negative:
            return (
                f"no valid case of {tally.subject.kernel} was checked on {tally.subject.target}: "
                f"all {tally.refused} were refused, the first because: {_one_line(tally.refusal)}"
            )
        if problem := _too_little_checked(tally):
            return problem
    return None


def no_layer_checked(layers: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [
        f"none of the layers or cases that were given could be checked on {target}"
        for target, states in layers.items()
        if all(state.startswith(LEFT_OUT) for state in states.values())
    ]


def _too_little_checked(tally: Tally) -> str | None:
    tried, subject = tally.valid + tally.refused, tally.subject
    untested = tally.refused + tally.uninformative
    allowed = ALLOW_UNTESTED if subject.allow_untested is None else subject.allow_untested
    if tried < FEWEST_TO_JUDGE or untested / tried <= allowed:
        return None
    causes = []
    if tally.refused:
        causes.append(
            f"{tally.refused} were refused, the first because: {_one_line(tally.refusal)}"
        )
    if tally.uninformative:
        causes.append(f"in {tally.uninformative}, every output was saturated or unchecked")
    enough = math.ceil(100 * untested / tried) / 100
    return (
        f"too little of {subject.kernel} was tested on {subject.target}. Of {tried} cases, "
        f"{'; and '.join(causes)}. Leave such cases out with supports or --where, or allow this "
        f"share with --allow-untested {enough:g}, or allow_untested = {enough:g} in the target."
    )


def _one_line(reason: str) -> str:
    return " ".join(reason.split())[:500]
