"""What carries over from run to run: accepted findings, earlier findings, and the history.

Every record is a file of its own, written atomically. So two runs at once on one corpus need no
lock, and lose nothing. A finding is stored as `ID.draft.json` when it is first seen, and becomes
`ID.json` when its run ends.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kfuzz.core.errors import UsageError
from kfuzz.core.files import (
    converted,
    encode_json,
    error_context,
    json_files,
    read_document,
    write_json,
    writing,
)
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.core.known_issue import KnownIssue, acceptance_of, accepted_issue
from kfuzz.core.results import Learned, PastRun, Summary, bin_counts
from kfuzz.engine.diagnose.replay import is_undiagnosed
from kfuzz.engine.finding_files import read_finding

NIGHTS_SHOWN = 60
DRAFT = ".draft.json"


def read_accepted(given: Path | None, usual: Path) -> list[KnownIssue]:
    """Read the accepted findings from `given`, or from the default folder, which may be missing."""
    if given and not given.is_dir():
        raise UsageError(f"{given}: is not a folder of accepted findings")
    findings = [read_finding(file) for file in json_files(given or usual)]
    for finding in findings:
        if finding.known != [ACCEPTED] or not finding.reason or not finding.trigger:
            raise UsageError(f"{finding.id} was not accepted with `kfuzz accept`")
    return [accepted_issue(finding) for finding in findings]


@dataclass(frozen=True)
class Corpus:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "findings").is_dir()

    def findings(self) -> list[Finding]:
        """Return one finding per id. A draft takes precedence, since it is newer."""
        by_id: dict[str, Finding] = {}
        files = json_files(self.path / "findings")
        for file in sorted(files, key=lambda file: file.name.endswith(DRAFT)):
            try:
                finding = read_finding(file)
            except UsageError:
                if file.exists() or file.is_symlink():
                    raise
                continue  # another run has just discarded it
            by_id[finding.id] = with_past(finding, by_id.get(finding.id))
        return list(by_id.values())

    def learned(self) -> dict[str, Learned]:
        """Return the explorer's saved state by subject key. Damaged files are just relearned."""
        learned = {}
        for file in sorted(self.path.glob("learned/*.json")):
            with suppress(UsageError):
                learned[file.stem] = converted(read_document(file), Learned)
        return learned

    def history(self) -> tuple[list[PastRun], list[str]]:
        """Return the recent runs, and a note for each damaged file, which is not worth an error."""
        nights, notes = [], []
        for file in sorted(self.path.glob("history/*.json"))[-NIGHTS_SHOWN:]:
            try:
                document = read_document(file)
                with error_context(file):
                    nights.append(converted(document, PastRun))
            except UsageError as error:
                notes.append(f"Left out of the trend: {error}")
        return nights, notes

    def create(self) -> None:
        with writing(self.path):
            for name in ("findings", "history"):
                (self.path / name).mkdir(parents=True, exist_ok=True)

    def add_draft(self, finding: Finding) -> None:
        """Store a finding mid-run, unless the corpus already has its case as failing."""
        held = self._recorded(finding.id)
        if held is None or held.fixed or (held.case, held.after) != (finding.case, finding.after):
            write_json(self._file(finding.id, DRAFT), finding)

    def discard_draft(self, name: str) -> None:
        with writing(self.path):
            self._file(name, DRAFT).unlink(missing_ok=True)

    def _file(self, name: str, suffix: str = ".json") -> Path:
        return self.path / "findings" / f"{name}{suffix}"

    def _recorded(self, name: str) -> Finding | None:
        try:
            return read_finding(self._file(name))
        except UsageError:
            return None

    def _store(self, finding: Finding, today: str) -> None:
        kept = replace(finding, known=[], reason="", replaces=[])
        kept.first_seen = kept.first_seen or today
        if not kept.lapsed_acceptance and (held := self._recorded(finding.id)):
            kept.lapsed_acceptance = held.lapsed_acceptance  # or the acceptance would apply again
        write_json(self._file(finding.id), kept)
        self.discard_draft(finding.id)

    def _drop(self, name: str, is_replaced: bool) -> None:
        """Remove a finding that was merged into another.

        A finished finding that merely matches the other's trigger stays, as it may be another bug.
        """
        self.discard_draft(name)
        held = self._recorded(name)
        if held is None or held.lapsed_acceptance:
            return
        if is_replaced or held.provisional or is_undiagnosed(held):
            with writing(self.path):
                self._file(name).unlink(missing_ok=True)

    def record(
        self, summary: Summary, findings: Sequence[Finding], run_id: str, merged: Iterable[str] = ()
    ) -> None:
        """Store a run's findings, replacing those that were `merged` into them.

        A fixed finding stays, so that it is reported again if the bug comes back.
        """
        self.create()
        new = [finding for finding in findings if not finding.known]
        for finding in (*new, *summary.fixed):
            self._store(finding, summary.started[:10])
        replaced = {name for finding in new for name in finding.replaces}
        for name in {*merged, *replaced} - {finding.id for finding in findings}:
            self._drop(name, is_replaced=name in replaced)
        for tally in summary.tallies:
            if tally.learned:
                with writing(self.path):
                    (self.path / "learned").mkdir(exist_ok=True)
                write_json(self.path / "learned" / f"{tally.subject.key}.json", tally.learned)
        hit, bins = bin_counts(summary.tallies)
        night = PastRun(
            summary.started,
            summary.seed,
            summary.status,
            summary.cases,
            new=len(summary.new),
            known=len(summary.known),
            fixed=len(summary.fixed),
            coverage=round(hit / bins, 4) if bins else 0,
        )
        stamp = "".join(filter(str.isdigit, summary.started))[:14]
        name = f"{stamp}-seed-{summary.seed}-{run_id}.json"
        write_json(self.path / "history" / name, night)


def replay_key(finding: Finding) -> str:
    """Return a finding's id with a digest of its cases, since two records may share an id."""
    cases = encode_json((finding.case, finding.original))
    return f"{finding.id} {hashlib.sha256(cases).hexdigest()[:8]}"


def with_past(finding: Finding, earlier: Finding | None) -> Finding:
    """Return the finding with the history of the `earlier` one that had the same id."""
    if earlier is None:
        return finding
    return replace(
        finding,
        first_seen=earlier.first_seen,
        regression=earlier.fixed or earlier.regression,
        lapsed_acceptance=earlier.lapsed_acceptance,
    )


def remembered(accepted: Sequence[KnownIssue], corpus: Corpus | None) -> tuple[Finding, ...]:
    """Return the findings that a run replays first: the accepted ones, and those of the corpus.

    An acceptance lapses once its bug is fixed, so that a regression fails the run. Until then it
    replaces the corpus finding with the same id, unless that has a different case, which the
    acceptance may not cover.
    """
    earlier = {finding.id: finding for finding in (corpus.findings() if corpus else [])}
    in_force = []
    for finding in (issue.finding for issue in accepted if issue.finding):
        twin = earlier.get(finding.id)
        if twin is None or twin.lapsed_acceptance != acceptance_of(finding):
            in_force.append(finding)
            if twin and (twin.case, twin.original) == (finding.case, finding.original):
                del earlier[finding.id]
    return (*in_force, *earlier.values())
