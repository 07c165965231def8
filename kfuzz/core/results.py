"""What a run was asked to do, its units of work, and what came of them. All of it is plain data."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from kfuzz.core.finding import Finding
from kfuzz.core.target_names import plain_name

FORMAT = 1
# Cases in a unit. It is fixed, so that neither workers nor shards change any result.
UNIT_CASES = 100
UNRECORDED = "unrecorded"  # the source of cases from a run of release 0.1
# The largest share of a kernel's cases that may be refused or uninformative in a run that passes.
ALLOW_UNTESTED = 0.9
# Among fewer cases than this, all may be uninformative by chance.
FEWEST_TO_JUDGE = 10
WHOLE = 1000  # shares are added up in thousandths, so that the order of adding changes nothing


class Subject(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is fuzzed, by name."""

    kernel: str
    target: str
    against: str | None = None
    defects: tuple[str, ...] | None = None  # those left in, unless the target is as shipped
    limits: str | None = None  # the built-in target whose limits a Python target takes
    where: tuple[str, ...] = ()
    negative: bool = False
    allow_untested: float | None = None  # in place of ALLOW_UNTESTED

    def owns(self, finding: Finding) -> bool:
        ours = (self.kernel, plain_name(self.target), plain_name(self.against or ""))
        theirs = (
            finding.case.kernel,
            plain_name(finding.target),
            plain_name(finding.against or ""),
        )
        return ours == theirs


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
    # One unit of a subject also lists the bins that can be hit, and reports on `remembered`.
    is_first: bool = False
    # Accepted and earlier findings of this subject.
    remembered: tuple[Finding, ...] = ()


class Tally(msgspec.Struct):
    subject: Subject
    cases: int = 0  # judged, whether they passed or failed
    negative: int = 0  # those of them that break a rule on purpose
    failed: int = 0
    refused: int = 0
    refusal: str = ""  # the first reason given
    bins: dict[str, str] = {}  # each bin that can be hit, and its group
    hits: dict[str, int] = {}  # cases in each bin
    sources: dict[str, int] = {}  # the judged cases, by where they came from
    uninformative: int = 0  # valid cases that passed, but of which no output could show a fault
    # Over the valid cases, the sum of the thousandths of each one's outputs that could show none.
    # A run of release 0.1 has no such figure.
    blind: int | None = None
    narrowed_by: list[str] = []  # the run's conditions, and those that the user's target supports
    # The failed cases that are put down to each vendor defect. Release 0.1 did not record them.
    defect_hits: dict[str, int] = {}

    @property
    def valid(self) -> int:
        return self.cases - self.negative

    def count_outputs(self, blind_share: float) -> None:
        """For one valid case."""
        self.blind = (self.blind or 0) + round(WHOLE * blind_share)
        if blind_share == 1:
            self.uninformative += 1

    @property
    def holes(self) -> list[str]:
        return [name for name in self.bins if name not in self.hits]

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.negative += other.negative
        self.failed += other.failed
        self.refused += other.refused
        self.refusal = self.refusal or other.refusal
        self.uninformative += other.uninformative
        if other.blind is not None:
            self.blind = (self.blind or 0) + other.blind
        self.narrowed_by = list(dict.fromkeys([*self.narrowed_by, *other.narrowed_by]))
        self.bins |= other.bins
        self.hits = dict(Counter(self.hits) + Counter(other.hits))
        self.defect_hits = dict(Counter(self.defect_hits) + Counter(other.defect_hits))
        sources = other.sources or {UNRECORDED: other.cases}
        self.sources = dict(Counter(self.sources) + Counter(sources))


class Identity(msgspec.Struct):
    """What a target was in a run."""

    settings: dict[str, Any] = {}  # its keys in the configuration
    build: dict[str, str] = {}  # its version, or a digest of its code under "code"


class UnitResult(msgspec.Struct):
    tally: Tally
    findings: list[Finding]
    fixed: list[Finding] = []
    targets: dict[str, Identity] = {}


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
    """run.json"""

    format: int
    version: str = "0.1.0"  # of kfuzz; the first release recorded none
    seed: int
    status: str  # running, complete, interrupted, or incomplete after an error
    started: str
    seconds: float
    cases: int
    failed: int
    refused: int
    sources: dict[str, int] = {}  # the cases, by where they came from
    shard: Annotated[str, msgspec.Meta(pattern=r"^[1-9]\d{0,5}/[1-9]\d{0,5}$")] | None
    plan: str = ""  # a digest of the subjects and the budget, which the shards of one run share
    targets: dict[str, Identity] = {}
    new: list[str]  # the ids of findings
    known: list[str]
    fixed: list[Finding] = []  # earlier findings that now pass
    problems: list[str] = []  # why the run is no pass, whatever it found
    notes: list[str] = []
    history: list[PastRun] = []  # oldest first, without this run
    # Hits before merging, of the findings and of those in variants/, so that shards merge exactly.
    unmerged: dict[str, int] = {}
    tallies: list[Tally]

    @property
    def exit_status(self) -> int:
        if self.new:
            return 1
        return 2 if self.problems or self.status != "complete" else 0


def nothing_checked(tallies: Sequence[Tally]) -> str | None:
    """Why a run cannot count as a pass although nothing failed, if that is so."""
    if not tallies:
        return "no case was checked: none falls to this run, since a unit has 100"
    for tally in tallies:
        if tally.refused and tally.cases == tally.negative:
            return (
                f"no valid case of {tally.subject.kernel} was checked on {tally.subject.target}: "
                f"all {tally.refused} were refused, the first because: {_one_line(tally.refusal)}"
            )
        if problem := _too_little_checked(tally):
            return problem
    return None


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
        causes.append(f"in {tally.uninformative}, every output lay on the clamp or was not judged")
    enough = math.ceil(100 * untested / tried) / 100
    return (
        f"too little of {subject.kernel} was tested on {subject.target}. Of {tried} cases, "
        f"{'; and '.join(causes)}. Leave such cases out with supports or --where, or allow this "
        f"share with --allow-untested {enough:g}, or allow_untested = {enough:g} in the target."
    )


def _one_line(reason: str) -> str:
    return " ".join(reason.split())[:500]
