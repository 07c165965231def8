"""A finding: one distinct failure, stored in a self-contained file.

docs/reference/files.md gives the format.
"""

import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from kfuzz.core.casefile import CaseRecord
from kfuzz.core.target_names import is_python

FORMAT = 1
ACCEPTED = "accepted"
BATCH_VARIANCE = "batch-variance"
REASON_PLACEHOLDER = "WHY IT MAY STAY"  # in the accept command that a report shows
KINDS = (
    *(
        "mismatch",
        "shape",
        "dtype",
        "missing-output",
        "scale-pair",
        "not-refused",
        "lost-support",
        BATCH_VARIANCE,
    ),
    *("exception", "error", "crash", "sanitizer", "hang", "fault", "unmatched-fault"),
    *("overrun", "unwritten", "uninitialised", "alignment", "modified-input", "undefined"),
    *("assertion", "dropped", "broken-rule"),
    *("out-of-bounds", "use-after-free", "invalid-job", "hardware-limit", "timeout"),
)
MIN_RATE = 0.1  # a trigger is refuted if a smaller share of the fresh cases that meet it fail


class Symptom(NamedTuple):
    """How a case failed, without the details that vary from case to case."""

    kind: str
    site: str
    breaks: str | None  # the rule that a negative case breaks
    stack: str = ""
    wrong_outputs: tuple[str, ...] = ()  # only an acceptance tells symptoms apart by these


class Point(msgspec.Struct):
    index: list[int]
    expected: str
    actual: str


class Plane(msgspec.Struct):
    """A slice of an output, around its first wrong element."""

    corner: list[int]  # the index of the first element shown
    expected: list[list[str]]  # numbers as text, since JSON has no NaN
    actual: list[list[str]]
    wrong: list[list[bool]]
    # Findings from release 0.1 lack these two, and always show the last two axes.
    axes: list[int] = []  # the row and column axes; with only one, there is one row
    shape: list[int] = []  # of the whole output


class Tile(msgspec.Struct, omit_defaults=True):
    size: int
    source: str  # "target" if the target declares the tile, otherwise "trigger" or "pattern"
    condition: str = ""  # the trigger's condition that implies the tile


class MatrixAxis(msgspec.Struct, omit_defaults=True):
    name: str
    length: int
    fact: str = ""  # the name of the fact that gives its length
    tile: Tile | None = None
    inputs: list[str] = []  # for an axis that the output lacks, the inputs that have it


class Matrix(msgspec.Struct):
    """A map of the errors in an output's last two axes, in the slice with the first error."""

    index: list[int]  # the slice's index on the leading axes
    axes: list[MatrixAxis]  # the rows and the columns; with only one, there is one row
    regions: list[list[int]]  # the wrong rectangles, each as top, left, height and width
    block: int = 1  # if above 1, regions are rounded out to squares of this side
    inner: list[MatrixAxis] = []  # input-only axes on which the trigger implies a tile


class Mismatch(msgspec.Struct):
    output: str
    points: list[Point]  # the first few that are wrong
    pattern: list[str]  # the pattern of the errors, in words
    plane: Plane | None = None
    # Only for a kernel that declares `output_axes`:
    axes: list[str] = []  # a name for each axis of the output, or "" where it has none
    where: str = ""  # where this case's wrong elements are, in words
    matrix: Matrix | None = None


class Check(msgspec.Struct):
    """The result of testing a trigger on fresh cases that were not used to infer it."""

    inside: int  # cases that meet the trigger
    inside_failed: int
    outside: int  # cases that do not, both near its boundary and far from it
    outside_failed: int
    unrelated: int = 0  # further cases outside it that failed because of another finding's bug

    @property
    def rate(self) -> float:
        """The share of the cases inside that failed."""
        return self.inside_failed / self.inside if self.inside else 0


class Trigger(msgspec.Struct):
    """The conditions under which a bug occurs, inferred by varying its smallest case."""

    needs: list[str]  # conditions that must all hold
    within: list[str] = []  # the run's own conditions, outside which nothing was tried
    also: list[list[str]] = []  # other sets of conditions that trigger the same bug
    # "confirmed" if a search of the whole space outside it met no failure of the same kind.
    confidence: Literal["confirmed", "partial"] = "partial"
    independent: list[str] = []  # knobs that were varied without effect
    any_data: bool = False  # random data fails as well as the case's own
    off_by_one: bool = False  # every error was off by one, so a larger error is another bug
    check: Check | None = None
    # For a failure that needs an earlier call: the conditions on that call, and the knobs in which
    # the two calls must be equal or must differ.
    earlier: list[str] = []
    equal: list[str] = []
    unequal: list[str] = []
    # Files from releases 0.1 and 0.2 have these fields. They are preserved but never read.
    firm: list[str] | UnsetType = UNSET
    features: list[str] | UnsetType = UNSET
    rare_data: bool | UnsetType = UNSET

    @property
    def is_empty(self) -> bool:
        return not (self.needs or self.within or self.earlier or self.unequal)

    @property
    def rate(self) -> float:
        """The share of cases meeting the trigger that fail. Without a check, this is a guess."""
        return self.check.rate if self.check else float(self.any_data)

    @property
    def is_refuted(self) -> bool:
        """Whether the check showed that the trigger does not separate failures from passes."""
        check = self.check
        if check is None:
            return False
        outside_rate = check.outside_failed / max(check.outside, 1)
        return check.rate < MIN_RATE or check.rate <= outside_rate


class OtherSymptom(msgspec.Struct):
    """Another way in which a finding's bug makes a case fail."""

    kind: str
    site: str
    message: str
    stack: str
    needs: list[str]
    case: CaseRecord


class Origin(msgspec.Struct, order=True, omit_defaults=True):
    """Which generated case failed first."""

    seed: int
    index: int  # among the run's cases for this kernel and target
    indirect: bool = False  # that case hit another bug, and diagnosing it exposed this one


class Finding(msgspec.Struct, kw_only=True):
    format: int
    id: str
    kind: str
    known: list[str]  # the vendor defects that explain it, or "accepted"; empty if it is new
    reason: str = ""  # why the user accepted it
    message: str = ""
    site: str = ""
    target: str = ""
    against: str | None = None
    defects: list[str] | None = None  # the vendor defects left enabled; None means as shipped
    limits: str | UnsetType = UNSET  # from `--limits`, which also gives a chip's arithmetic
    breaks: str | None = None  # the rule that a negative case breaks
    trigger: Trigger | None = None
    # For a finding without a trigger: conditions that its failures met, although few cases that
    # meet them fail. They only decide which failures count as hits, and are never printed.
    guess: Trigger | UnsetType = UNSET
    related: list[str] = []  # other findings of the run that fail similarly and may be one bug
    replaces: list[str] = []  # the ids under which this bug was stored before
    mismatch: Mismatch | None = None
    wrong_outputs: list[str] = []  # of a mismatch, if the kernel declares several outputs
    other_symptoms: list[OtherSymptom] = []
    stack: str = ""
    notes: list[str] = []  # remarks from the kernel's oracle
    build: dict[str, str] = {}  # the target's version, or its compiler and flags
    script: str = ""  # a standalone reproducer, for people; kfuzz never runs it
    trace: dict[str, Any] = {}  # the device's `plan` or first `jobs`, without their bytes
    first_seen: str = ""  # the date, if the finding has been in a corpus
    fixed: bool = False  # in a corpus: it passed when last replayed
    regression: bool = False  # it was fixed, and has come back
    accepted_at: str = ""  # when it was accepted, which distinguishes repeated acceptances
    lapsed_acceptance: str = ""  # in a corpus: the acceptance that ended when it was fixed
    shrunk: bool = False
    provisional: bool = False  # its shrinking or its triage was cut short
    stateful: bool = False  # its case fails in a fresh target, but not after some other calls
    repeats: bool = True  # whether it failed again in a fresh target
    layer: str = ""  # the user's network layer or listed case that failed at full size, if any
    hits: int = 1  # generated cases attributed to it
    origin: Origin | None = None
    replay: str = ""  # for people to read; kfuzz never runs it
    facts: dict[str, Any] = {}  # of the shrunk case and its failure
    case: CaseRecord
    after: list[CaseRecord] = []  # the calls that must come first, in a fresh process
    earlier_facts: dict[str, Any] = {}  # of the single call in `after`, if it has a trigger
    original: CaseRecord | None = None  # the unshrunk case, as shrinking can end at another bug

    @property
    def symptom(self) -> Symptom:
        return Symptom(self.kind, self.site, self.breaks, self.stack, tuple(self.wrong_outputs))

    @property
    def elements(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.case.inputs.values())

    @property
    def is_vendors(self) -> bool:
        return bool(self.known) and self.known != [ACCEPTED]


def path_argument(path: str) -> str:
    """Return the path in a form that a command cannot mistake for an option."""
    return f"./{path}" if path.startswith("-") else path


def replay_command(finding: Finding, file: Path) -> list[str]:
    words = ["kfuzz", "replay", path_argument(str(file))]
    for option, name in (("--target", finding.target), ("--against", finding.against or "")):
        if is_python(name):
            words += [option, name]
    return words


def finish_command(replay: str) -> str:
    """Turn a provisional finding's replay command into the command that finishes shrinking it."""
    return replay.replace("kfuzz replay", "kfuzz shrink", 1) + " --time 1h"
