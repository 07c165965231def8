"""Gathers the items' results on pytest's controller, into a run folder like `kfuzz run`'s."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from kfuzz.core.errors import UsageError, explained
from kfuzz.core.files import decode_json, encode_json
from kfuzz.core.finding import Finding, replay_command
from kfuzz.core.printable import printable
from kfuzz.core.stop_signals import STOP_SIGNALS
from kfuzz.core.target_names import is_python
from kfuzz.engine.finding_files import finding_files, read_finding
from kfuzz.engine.run.campaign import Budget, DefectShrinker, duration
from kfuzz.engine.run.corpus import Corpus, read_accepted, remembered
from kfuzz.engine.run.folder import RunFolder, set_aside_earlier_run
from kfuzz.engine.run.moved_findings import after_move
from kfuzz.engine.run.pool import cores, pool
from kfuzz.output import text
from kfuzz.output.reports import REPORTS
from kfuzz.project import catalogue, config_file
from kfuzz.project.current import current_project
from kfuzz.project.worker import shrink_known
from kfuzz.pytest_plugin import FAILURES_KEY
from kfuzz.pytest_plugin.outcomes import Earlier, Outcome, read_failures


def read_options(
    seconds: str | None, replay: str | None
) -> tuple[float | None, list[tuple[Path, Finding]]]:
    try:
        files = [] if replay is None else finding_files(after_move(Path(replay)))
        if replay is not None and not files:
            raise UsageError(f"{replay}: holds no finding")
        findings = [(file, read_finding(file)) for file in files]
        return None if seconds is None else duration(seconds), findings
    except Exception as error:
        raise pytest.UsageError(f"kfuzz: {explained(error)}") from None


def _corpus(config: pytest.Config) -> Corpus | None:
    path = config.option.kfuzz_corpus or current_project().corpus
    return Corpus(config.invocation_params.dir / path) if path else None


def read_earlier(config: pytest.Config) -> str:
    given = config.option.kfuzz_accepted
    folder = config.invocation_params.dir / given if given else None
    try:
        here = current_project()
        usual = here.accepted if here.file else config.rootpath / here.accepted.name
        corpus = _corpus(config)
        findings = remembered(read_accepted(folder, usual), corpus)
        earlier = Earlier(list(findings))
        if corpus:
            earlier.learned, earlier.corpus = corpus.learned(), str(corpus.path)
    except Exception as error:
        raise pytest.UsageError(f"kfuzz: {explained(error)}") from None
    return encode_json(earlier).decode()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore stop signals, so that a second Ctrl-C or CI's SIGTERM cannot truncate the reports."""
    ours = threading.current_thread() is threading.main_thread()
    stops = STOP_SIGNALS if ours else ()
    handlers = {signum: signal.signal(signum, signal.SIG_IGN) for signum in stops}
    try:
        yield
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)


def clear_after_error(out: Path) -> None:
    """Set aside an earlier run in `out`, so that a failed start does not look like a pass."""
    with suppress(UsageError):  # the first error is the one to show
        set_aside_earlier_run(out)


class Recorder:
    def __init__(self, config: pytest.Config, out: Path, seed: int, seconds: float | None) -> None:
        self.budget = Budget(seconds=seconds)
        self.here = config.invocation_params.dir
        self.root = config.rootpath
        self.test_files: dict[str, str] = {}  # by target
        self.finished: set[str] = set()  # pytest's ids
        self.paragraphs: list[str] = []
        self.problems: list[str] = []
        self.config = config
        cache = getattr(config, "cache", None)
        self.failures = read_failures(cache.get(FAILURES_KEY, "") if cache else "")
        try:
            self.folder = RunFolder(out, seed, self._replay_command, corpus=_corpus(config))
        except Exception as error:
            clear_after_error(out)
            pytest.exit(f"kfuzz: {explained(error)}", pytest.ExitCode.INTERRUPTED)

    def _relative(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self.here)) if path.is_relative_to(self.here) else path

    def _replay_command(self, finding: Finding, file: Path) -> list[str]:
        configured = finding.target in current_project().config.targets
        elsewhere = config_file.find(self.here) != config_file.find(config_file.start or self.here)
        if catalogue.is_built_in(finding.target) or (configured and not elsewhere):
            return replay_command(finding, self._relative(file))
        # Only the test knows how to reach its target.
        test = self.test_files.get(finding.target)
        tests = [str(self._relative(self.root / test))] if test else []
        return ["pytest", *tests, f"--kfuzz-replay={self._relative(file)}"]

    def add(self, report: pytest.TestReport, encoded: str | None) -> None:
        outcome = self.add_outcome(encoded) if encoded else None
        if outcome:
            self.test_files[outcome.result.tally.subject.target] = report.nodeid.partition("::")[0]
        if outcome.ended if outcome else report.skipped:
            self.finished.add(report.nodeid)
        self.failures.update(report, outcome, self.folder.seed)

    def add_outcome(self, encoded: str) -> Outcome:
        outcome = decode_json(encoded, Outcome)
        if outcome.problem:
            self.problems.append(outcome.problem)
        if outcome.note and outcome.note not in self.folder.notes:
            self.folder.notes.append(outcome.note)
        try:
            self.folder.add(outcome.result)
        except Exception as error:  # the result stays in memory, and `finish` retries the write
            self.problems.append(explained(error))
        return outcome

    def finish(self, items: int) -> int:
        """Write the reports, and return the run's exit status."""
        complete = 0 < items <= len(self.finished)
        try:
            if complete:
                self._shrink_known()
        except KeyboardInterrupt:
            complete = False
        except Exception as error:
            self.problems.append(explained(error))
        with _uninterrupted():
            self.failures.save(self.config)
            try:
                problems, status = self._close(complete)
            except Exception as error:
                problems, status = [*self.problems, explained(error)], 2
        self.paragraphs += [printable(f"error: {problem}") for problem in dict.fromkeys(problems)]
        return status

    def _close(self, complete: bool) -> tuple[list[str], int]:
        problems = list(dict.fromkeys(self.problems))
        if complete and not (problems or self.folder.merge.tallies):  # every fuzz test was skipped
            self.folder.close("complete", (), {})
            return [], 0
        status = "complete" if complete else "interrupted"
        summary, findings = self.folder.close(
            "incomplete" if problems else status, problems, REPORTS
        )
        self.paragraphs = list(text.report(summary, findings, self._relative(self.folder.path)))
        return summary.problems, summary.exit_status

    def _shrink_known(self) -> None:
        merge = self.folder.merge
        known = [(merge.subjects[name], f) for name, f in merge.candidates.items() if f.is_vendors]
        # Skip Python targets: do not import a module here just because a remote worker named it.
        known = [(s, f) for s, f in known if not is_python(s.target + (s.against or ""))]
        with pool(max(min(cores(), len(known) // 4), 1)) as workers:
            defects = DefectShrinker(shrink_known, self.budget, workers)
            for subject, finding in known:
                defects.start(subject, [finding])
            defects.finish(merge)
