"""What carries over from run to run: accepted findings, earlier findings, and the history.

Every record is a file of its own, written atomically. So two runs at once on one corpus need no
lock, and lose nothing.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kfuzz.core.errors import UsageError
from kfuzz.core.files import converted, json_files, located, read_document, write_json, writing
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.core.known_issue import KnownIssue, acceptance_of, accepted_issue
from kfuzz.core.results import Learned, PastRun, Summary, bin_counts
from kfuzz.engine.finding_files import read_finding

NIGHTS_SHOWN = 60


def _findings_in(folder: Path) -> list[Finding]:
    return [read_finding(file) for file in json_files(folder)]


def read_accepted(given: Path | None, usual: Path) -> list[KnownIssue]:
    """The usual folder need not exist."""
    if given and not given.is_dir():
        raise UsageError(f"{given}: is not a folder of accepted findings")
    findings = _findings_in(given or usual)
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
        return _findings_in(self.path / "findings")

    def learned(self) -> dict[str, Learned]:
        """By the key of a subject. A damaged file only costs the time to learn it again."""
        learned = {}
        for file in sorted(self.path.glob("learned/*.json")):
            with suppress(UsageError):
                learned[file.stem] = converted(read_document(file), Learned)
        return learned

    def history(self) -> tuple[list[PastRun], list[str]]:
        """The runs, and a note for each that is damaged: a trend is no reason to stop."""
        nights, notes = [], []
        for file in sorted(self.path.glob("history/*.json"))[-NIGHTS_SHOWN:]:
            try:
                document = read_document(file)
                with located(file):
                    nights.append(converted(document, PastRun))
            except UsageError as error:
                notes.append(f"Left out of the trend: {error}")
        return nights, notes

    def create(self) -> None:
        with writing(self.path):
            for name in ("findings", "history"):
                (self.path / name).mkdir(parents=True, exist_ok=True)

    def add_draft(self, finding: Finding) -> None:
        """Store a finding whose run has not ended. Until it has, the file has no `first_seen`."""
        if not self._is_recorded(finding.id):
            write_json(self._file(finding.id), msgspec.structs.replace(finding, first_seen=""))

    def discard_draft(self, name: str) -> None:
        if not self._is_recorded(name):
            self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self.path / "findings" / f"{name}.json"

    def _is_recorded(self, name: str) -> bool:
        try:
            return bool(read_finding(self._file(name)).first_seen)
        except UsageError:  # there is none, or another worker has just discarded it
            return False

    def record(
        self, summary: Summary, findings: Sequence[Finding], run_id: str, merged: Iterable[str] = ()
    ) -> None:
        """Store a run's findings, in the place of the drafts of those that were `merged` into them.

        A fixed finding stays, so that it is reported again if the bug comes back.
        """
        self.create()
        for finding in (*findings, *summary.fixed):
            if finding.fixed or not finding.known:
                day = finding.first_seen or summary.started[:10]
                kept = msgspec.structs.replace(finding, first_seen=day, known=[], reason="")
                write_json(self._file(finding.id), kept)
        for name in merged:
            self.discard_draft(name)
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


def remembered(accepted: Sequence[KnownIssue], corpus: Corpus | None) -> tuple[Finding, ...]:
    """What a run replays first. An accepted finding stands in for its twin in the corpus.

    An acceptance lapses once its bug has been fixed, so that the bug's return fails a run.
    """
    earlier = {finding.id: finding for finding in (corpus.findings() if corpus else [])}
    in_force = []
    for finding in (issue.finding for issue in accepted if issue.finding):
        twin = earlier.get(finding.id)
        if twin is None or twin.lapsed_acceptance != acceptance_of(finding):
            in_force.append(finding)
            earlier.pop(finding.id, None)
    return (*in_force, *earlier.values())
