"""Writes a run's folder, which has a single writer and is valid at every moment."""

import os
import secrets
import shlex
import shutil
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from itertools import count
from pathlib import Path

import filelock
from msgspec.structs import replace

from kfuzz.core.errors import UsageError
from kfuzz.core.files import write_atomically, write_json, writing
from kfuzz.core.finding import Finding
from kfuzz.core.model_share import mostly_left_out
from kfuzz.core.results import FORMAT, Summary, UnitResult, no_layer_checked, nothing_checked
from kfuzz.engine.diagnose.joining import joined
from kfuzz.engine.finding_files import read_finding
from kfuzz.engine.run.corpus import Corpus
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.places import (
    RUN_CONTENTS,
    check_apart,
    check_is_no_corpus,
    check_writable,
    is_writable,
)
from kfuzz.engine.run.progress import progress_folder, take_progress

VERSION = metadata.version("kfuzz")
CHECKPOINT_SECONDS = 5

Render = Callable[[Summary, Sequence[Finding]], str]


def default_path(seed: int) -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    names = (f"{stamp}-seed-{seed}{f'-{n}' if n > 1 else ''}" for n in count(1))
    return next(path for name in names if not (path := Path("reports", name)).exists())


def set_aside_earlier_run(path: Path) -> None:
    """Move an earlier run's files away, so that a failure to start cannot look like a pass."""
    if os.path.exists(path / "run.json"):  # noqa: PTH110 (unlike Path.exists, it never raises)
        _lock_and_clear(path).release()


def _lock_and_clear(path: Path) -> filelock.BaseFileLock:
    """Lock the folder, move any run in it to earlier/, and return the lock."""
    lock = filelock.FileLock(path / ".lock")
    with writing(path):
        check_is_no_corpus(path)
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UsageError(f"another run is writing to {path}. Choose another folder.") from None
        shutil.rmtree(progress_folder(path / "findings"), ignore_errors=True)
        if (path / "run.json").exists() or any(path.glob("findings/*")):
            numbered = (path / "earlier" / str(n) for n in count(1))
            place = next(folder for folder in numbered if not folder.exists())
            place.mkdir(parents=True)
            for name in RUN_CONTENTS:
                if (path / name).exists():
                    (path / name).rename(place / name)
    return lock


class RunFolder:
    def __init__(
        self,
        path: Path,
        seed: int,
        replay: Callable[[Finding, Path], list[str]],
        shard: str | None = None,
        corpus: Corpus | None = None,
        plan: str = "",
    ) -> None:
        """`replay` returns the command that replays a finding from its file."""
        self.path, self.drafts = path, path / "findings"
        self.seed, self.replay, self.shard = seed, replay, shard
        self.merge, self.corpus = Merge(), corpus
        self.plan = plan
        self.history, self.notes = corpus.history() if corpus else ([], [])
        if corpus and not corpus.exists:
            self.notes.append(
                f"The corpus in '{corpus.path}' was missing, so no earlier finding was replayed."
            )
        if corpus:
            check_apart(path, corpus)
        if corpus and not shard:
            check_writable(corpus)
        elif corpus and not is_writable(corpus):  # a shard may be given a read-only copy
            self.corpus = None
        self.span: tuple[str, float] | None = None  # start and duration, if merged from other runs
        self.started = self.checkpointed = time.time()
        self.id = secrets.token_hex(4)  # distinguishes runs with the same seed and start time
        self.lock = _lock_and_clear(path)
        with writing(path):
            self.drafts.mkdir(exist_ok=True)
        self._write("running")

    def file_of(self, finding: Finding) -> Path:
        return self.drafts / f"{finding.id}.json"

    def add(self, result: UnitResult) -> None:
        unseen = [finding for finding in result.findings if finding.id not in self.merge.candidates]
        self.merge.add(result)
        if unseen or time.time() > self.checkpointed + CHECKPOINT_SECONDS:
            self._write("running")
        for finding in unseen:
            if self.corpus and not finding.known:  # a remote worker cannot store it itself
                self.corpus.add_draft(finding)

    def close(
        self, status: str, problems: Sequence[str], reports: Mapping[str, Render]
    ) -> tuple[Summary, list[Finding]]:
        """Finish the run: update the corpus, write the reports and release the lock.

        If the run is incomplete, it keeps the counts and findings of its unfinished units.
        """
        unfinished = take_progress(self.drafts)
        for tally in unfinished if status != "complete" else ():
            self.merge.add(UnitResult(tally, []))
        files = sorted(self.drafts.glob("*.json"))
        left_over = [read_finding(file) for file in files if file.stem not in self.merge.candidates]
        for finding in left_over if status != "complete" else ():
            self.merge.add_finding(finding)
        if status == "complete" and (
            unchecked := nothing_checked(list(self.merge.tallies.values()))
        ):
            problems = [*problems, unchecked]
        if status == "complete" and not self.shard:
            tallies, layers = list(self.merge.tallies.values()), self.merge.layers
            problems = [*problems, *no_layer_checked(layers)]
            problems += mostly_left_out(self.merge.models, tallies, layers)
        summary, findings = self._write(status, problems)
        try:
            self._update_corpus(summary, findings, left_over)
        except UsageError as error:  # such as a full disk, after which no report may say "passed"
            summary, findings = self._write("incomplete", [*problems, str(error)])
        with writing(self.path):
            self._write_variants(findings)
            for file in set(files) - {self.file_of(finding) for finding in findings}:
                file.unlink(missing_ok=True)
        for finding in findings:
            if finding.script:
                write_atomically(self.file_of(finding).with_suffix(".py"), finding.script.encode())
        for name, render in reports.items():
            write_atomically(self.path / name, render(summary, findings).encode(errors="replace"))
        self.lock.release()
        return summary, findings

    def _update_corpus(
        self, summary: Summary, findings: Sequence[Finding], left_over: Sequence[Finding]
    ) -> None:
        """Record the run in the corpus.

        `left_over` holds drafts from units that --fail-fast cut off. Those that duplicate a
        reported finding are discarded.
        """
        if self.corpus is None:
            return
        for draft in left_over:
            if any(joined(finding, draft) for finding in findings if finding.id != draft.id):
                self.corpus.discard_draft(draft.id)
        if not self.shard:  # a shard's findings stay drafts until the merge records them
            self.corpus.record(summary, findings, self.id, merged=self.merge.candidates)

    def _write_variants(self, findings: Sequence[Finding]) -> None:
        """Keep each finding that merging removed or changed, so that shards merge exactly."""
        merged = {finding.id: finding for finding in findings}
        for name, before in self.merge.candidates.items():
            after = merged.get(name)
            if after is None or replace(after, hits=before.hits, replay=before.replay) != before:
                (self.path / "variants").mkdir(exist_ok=True)
                write_json(self.path / "variants" / f"{name}.json", before)

    def _write(self, status: str, problems: Sequence[str] = ()) -> tuple[Summary, list[Finding]]:
        findings = self.merge.findings()
        for finding in findings:
            file = self.file_of(finding)
            finding.replay = shlex.join(self.replay(finding, file))
            # While running, leave an existing file alone: a worker's draft is already complete.
            if status != "running" or not file.exists():
                write_json(file, finding)
        tallies = sorted(self.merge.tallies.values(), key=lambda tally: repr(tally.subject))
        for tally in tallies:
            tally.bins, tally.hits = (
                dict(sorted(tally.bins.items())),
                dict(sorted(tally.hits.items())),
            )
            tally.defect_hits = dict(sorted(tally.defect_hits.items()))
        started = datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds")
        started, seconds = self.span or (started, round(time.time() - self.started, 3))
        # A bug that was found again under the same id is not fixed, even if its old case passes.
        fixed = [
            f for name, f in sorted(self.merge.fixed.items()) if name not in self.merge.candidates
        ]
        for finding in fixed:  # the run that found it may be gone by now
            file = self.path / "fixed" / f"{finding.id}.json"
            finding.replay = shlex.join(self.replay(finding, file))
            if status != "running":
                with writing(self.path):
                    file.parent.mkdir(exist_ok=True)
                write_json(file, finding)
        summary = Summary(
            format=FORMAT,
            version=VERSION,
            seed=self.seed,
            status=status,
            started=started,
            seconds=seconds,
            cases=sum(tally.cases for tally in tallies),
            failed=sum(tally.failed for tally in tallies),
            refused=sum(tally.refused for tally in tallies),
            sources=dict(sorted(sum((Counter(t.sources) for t in tallies), Counter()).items())),
            compilations=sum(tally.compilations for tally in tallies),
            shard=self.shard,
            plan=self.plan,
            targets=dict(sorted(self.merge.targets.items())),
            new=[finding.id for finding in findings if not finding.known],
            known=[finding.id for finding in findings if finding.known],
            fixed=fixed,
            problems=list(problems),
            notes=self.notes,
            history=self.history,
            unmerged={
                name: candidate.hits for name, candidate in sorted(self.merge.candidates.items())
            },
            tallies=tallies,
            layers=dict(sorted(self.merge.layers.items())),
            models=dict(sorted(self.merge.models.items())),
            code=dict(sorted(self.merge.code.items())),
        )
        write_json(self.path / "run.json", summary)
        self.checkpointed = time.time()
        return summary, findings
