"""A run's folder. It is valid at every moment, and has one writer."""

import shlex
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import filelock

from kfuzz.core.errors import UsageError
from kfuzz.core.files import write_json, writing
from kfuzz.core.finding import Finding, read_finding
from kfuzz.core.results import FORMAT, Summary, UnitResult
from kfuzz.engine.merge import Merge

CHECKPOINT_SECONDS = 5


def default_path(seed: int) -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    names = (f"{stamp}-seed-{seed}{f'-{n}' if n > 1 else ''}" for n in count(1))
    return next(path for name in names if not (path := Path("reports", name)).exists())


class RunFolder:
    def __init__(
        self,
        path: Path,
        seed: int,
        replay: Callable[[Finding, Path], list[str]],
        shard: str | None = None,
    ) -> None:
        """`replay` gives the command that replays a finding from its file."""
        self.path, self.drafts = path, path / "findings"
        self.seed, self.replay, self.shard = seed, replay, shard
        self.merge = Merge()
        self.started = self.checkpointed = time.time()
        self.lock = filelock.FileLock(path / ".lock")
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
            try:
                self.lock.acquire(timeout=0)
            except filelock.Timeout:
                raise UsageError(
                    f"another run is writing to {path}. Choose another folder."
                ) from None
            self._set_aside_earlier_run()
            self.drafts.mkdir(exist_ok=True)
        self._write("running")

    def file_of(self, finding: Finding) -> Path:
        return self.drafts / f"{finding.id}.json"

    def add(self, result: UnitResult) -> None:
        unseen = any(finding.id not in self.merge.candidates for finding in result.findings)
        self.merge.add(result)
        if unseen or time.time() > self.checkpointed + CHECKPOINT_SECONDS:
            self._write("running")

    def close(self, complete: bool) -> tuple[Summary, list[Finding]]:
        """Units that never ended may have left findings, which an interrupted run keeps."""
        files = sorted(self.drafts.glob("*.json"))
        for file in [] if complete else files:
            if file.stem not in self.merge.candidates:
                self.merge.add_finding(read_finding(file))
        summary, findings = self._write("complete" if complete else "interrupted")
        for file in set(files) - {self.file_of(finding) for finding in findings}:
            file.unlink()
        self.lock.release()
        return summary, findings

    def _set_aside_earlier_run(self) -> None:
        ours = [self.path / name for name in ("run.json", "findings")]
        if ours[0].exists() or any(self.drafts.glob("*")):
            numbered = (self.path / "earlier" / str(n) for n in count(1))
            place = next(each for each in numbered if not each.exists())
            place.mkdir(parents=True)
            for each in filter(Path.exists, ours):
                each.rename(place / each.name)

    def _write(self, status: str) -> tuple[Summary, list[Finding]]:
        findings = self.merge.findings()
        for finding in findings:
            file = self.file_of(finding)
            finding.replay = shlex.join(self.replay(finding, file))
            # A worker's draft may stand in the file, but nothing is missing from it.
            if status != "running" or not file.exists():
                write_json(file, finding)
        tallies = sorted(self.merge.tallies.values(), key=lambda tally: repr(tally.subject))
        for tally in tallies:
            tally.bins, tally.hits = (
                dict(sorted(tally.bins.items())),
                dict(sorted(tally.hits.items())),
            )
        summary = Summary(
            format=FORMAT,
            seed=self.seed,
            status=status,
            started=datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds"),
            seconds=round(time.time() - self.started, 3),
            cases=sum(tally.cases for tally in tallies),
            failed=sum(tally.failed for tally in tallies),
            refused=sum(tally.refused for tally in tallies),
            shard=self.shard,
            new=[finding.id for finding in findings if not finding.known],
            known=[finding.id for finding in findings if finding.known],
            tallies=tallies,
        )
        write_json(self.path / "run.json", summary)
        self.checkpointed = time.time()
        return summary, findings
