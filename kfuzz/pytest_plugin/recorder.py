"""On pytest's controller: gathers the items' results into a run folder, as `kfuzz run` writes."""

import os
import signal
import threading
from functools import partial
from pathlib import Path

import msgspec
import pytest

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, replay_command
from kfuzz.core.results import UnitResult
from kfuzz.core.target_names import is_python
from kfuzz.engine.finding_files import finding_files, read_finding
from kfuzz.engine.run.campaign import Budget, DefectShrinker, duration
from kfuzz.engine.run.corpus import Corpus, read_accepted, remembered
from kfuzz.engine.run.folder import RunFolder
from kfuzz.engine.run.pool import cores, pool
from kfuzz.output import text
from kfuzz.output.reports import REPORTS
from kfuzz.project import catalogue, config_file
from kfuzz.project.current import current_project
from kfuzz.project.worker import shrink_known


def read_options(
    seconds: str | None, replay: str | None
) -> tuple[float | None, list[tuple[Path, Finding]]]:
    try:
        files = [] if replay is None else finding_files(Path(replay))
        if replay is not None and not files:
            raise UsageError(f"{replay}: holds no finding")
        findings = [(file, read_finding(file)) for file in files]
        return None if seconds is None else duration(seconds), findings
    except UsageError as error:
        raise pytest.UsageError(f"kfuzz: {error}") from None


def _corpus(config: pytest.Config) -> Corpus | None:
    path = config.option.kfuzz_corpus or current_project().corpus
    return Corpus(config.invocation_params.dir / path) if path else None


def read_earlier(config: pytest.Config) -> str:
    given = config.option.kfuzz_accepted
    folder = config.invocation_params.dir / given if given else None
    try:
        here = current_project()
        usual = here.accepted if here.file else config.rootpath / here.accepted.name
        earlier = remembered(read_accepted(folder, usual), _corpus(config))
    except UsageError as error:
        raise pytest.UsageError(f"kfuzz: {error}") from None
    return msgspec.json.encode(earlier).decode()


class Recorder:
    def __init__(self, config: pytest.Config, out: Path, seed: int, seconds: float | None) -> None:
        self.budget = Budget(seconds=seconds)
        self.here = config.invocation_params.dir
        self.root = config.rootpath
        self.test_files: dict[str, str] = {}  # by target
        self.finished = 0
        self.paragraphs: list[str] = []
        try:
            self.folder = RunFolder(out, seed, self._replay_command, corpus=_corpus(config))
        except UsageError as error:
            pytest.exit(f"kfuzz: {error}", pytest.ExitCode.INTERRUPTED)
        self.problems: list[str] = []

    def begin(self, config: pytest.Config) -> None:
        """Once the session holds this recorder, and so will finish it whatever happens."""
        seed = self.folder.seed
        # A CI job's timeout is then handled as Ctrl-C is, and the reports are still written.
        ours = threading.current_thread() is threading.main_thread()
        if ours and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            config.add_cleanup(partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))  # type: ignore[arg-type]
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"kfuzz: seed {seed}; repeat this run with --kfuzz-seed {seed}")
            terminal.flush()

    def _near(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self.here)) if path.is_relative_to(self.here) else path

    def _replay_command(self, finding: Finding, file: Path) -> list[str]:
        configured = finding.target in current_project().config.targets
        elsewhere = config_file.find(self.here) != config_file.find(config_file.start or self.here)
        if finding.target in catalogue.BUILT_IN or (configured and not elsewhere):
            return replay_command(finding, self._near(file))
        # Only the test knows how to reach its target.
        test = self.test_files.get(finding.target)
        tests = [str(self._near(self.root / test))] if test else []
        return ["pytest", *tests, f"--kfuzz-replay={self._near(file)}"]

    def add(self, report: pytest.TestReport, encoded: str | None) -> None:
        if report.skipped or encoded:
            self.finished += 1
        if encoded:
            result = msgspec.json.decode(encoded, type=UnitResult)
            self.test_files[result.tally.subject.target] = report.nodeid.partition("::")[0]
            try:
                self.folder.add(result)
            except UsageError as error:  # the result is held, and `finish` tries to write again
                self.problems = [str(error)]

    def finish(self, session: pytest.Session, items: int) -> None:
        complete = self.finished >= items
        if complete and not self.folder.merge.tallies:  # every fuzz test was skipped
            self.folder.close("complete", (), {})
            return
        if complete:
            self._shrink_known()
        try:
            summary, findings = self.folder.close(
                "complete" if complete else "interrupted", self.problems, REPORTS
            )
            self.paragraphs = list(text.report(summary, findings, self._near(self.folder.path)))
            problems, status = summary.problems, summary.exit_status
        except UsageError as error:
            problems, status = [str(error)], 2
        self.paragraphs += [text.printable(f"error: {problem}") for problem in problems]
        session.exitstatus = session.exitstatus or status

    def _shrink_known(self) -> None:
        merge = self.folder.merge
        known = [(merge.subjects[name], f) for name, f in merge.candidates.items() if f.is_vendors]
        # A remote worker's word is not enough to import a module here.
        known = [(s, f) for s, f in known if not is_python(s.target + (s.against or ""))]
        with pool(max(min(cores(), len(known) // 4), 1)) as workers:
            defects = DefectShrinker(shrink_known, self.budget, workers)
            for subject, finding in known:
                defects.start(subject, [finding])
            defects.finish(merge)
