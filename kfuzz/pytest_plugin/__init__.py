"""The pytest plugin's hooks. Nothing heavy is imported unless a fuzz test is collected."""

import os
import sys
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kfuzz.core.errors import UsageError
from kfuzz.core.stop_signals import stopping_on_signals
from kfuzz.project import config_file

if TYPE_CHECKING:
    from kfuzz.core.finding import Finding
    from kfuzz.pytest_plugin.recorder import Recorder

# Marks the id of every fuzzing item, because xdist's controller sees only the ids.
ITEM_TAG = "kfuzz-part"
REPLAY_TAG = "kfuzz-replay"
FAILURES_KEY = "kfuzz/failures"  # in pytest's cache
SESSION = pytest.StashKey["Session"]()
# Under these options pytest collects tests, and runs none.
_IDLE = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
# xdist's other modes may give every part of a test to one worker.
_SPREADING = ("load", "loadgroup", "worksteal")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kfuzz")
    group.addoption("--kfuzz-seed", type=int, metavar="N", help="default: a new one each run")
    group.addoption("--kfuzz-cases", type=int, metavar="N", help="cases per fuzz test")
    group.addoption("--kfuzz-time", metavar="10m", help="total time for all fuzz tests")
    group.addoption("--kfuzz-out", metavar="DIR", help="default: a new folder under reports/")
    group.addoption("--kfuzz-corpus", metavar="DIR", help="keep findings between runs")
    group.addoption("--kfuzz-accepted", metavar="DIR", help="default: kfuzz-accepted")
    group.addoption("--kfuzz-model", metavar="FILE", help="also run this network's layers")
    group.addoption(
        "--kfuzz-dim", action="append", metavar="NAME=SIZE", help="the size of a dynamic axis"
    )
    group.addoption("--kfuzz-from", metavar="FILE", help="also run these cases")
    group.addoption("--kfuzz-huge", action="store_true", help="add cases with offsets past 2^31")
    group.addoption("--kfuzz-replay", metavar="PATH", help="replay a finding, or a folder of them")


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.stash[SESSION] = session = Session(config)
    except pytest.UsageError:
        if out := config.option.kfuzz_out:
            from kfuzz.pytest_plugin.recorder import clear_after_error

            clear_after_error(config.invocation_params.dir / out)
        raise
    config.pluginmanager.register(session, "kfuzz-session")


class Session:
    """The plugin's state and hooks for one pytest process: a controller, or an xdist worker."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.recorder: Recorder | None = None
        options = config.option
        # Look for the configuration beside the first test path on the command line.
        first = config.invocation_params.dir / next(iter(config.args), "").partition("::")[0]
        config_file.start = (
            first.resolve() if config_file.find(first) else config.invocation_params.dir
        )
        self._check_options()
        given = getattr(config, "workerinput", {})
        self.is_worker = bool(given)
        self.records = not (given or any(config.getoption(option, False) for option in _IDLE))
        self.workers: int = given["workercount"] if given.get("kfuzz_spread") else 1
        # These two are JSON. Workers need not share the controller's disk.
        self.failures: str = given["kfuzz_failures"] if given else self._read_failures()
        self.earlier: str = given["kfuzz_earlier"] if given else self._read_earlier()
        self.seed: int = given["kfuzz_seed"] if given else self._choose_seed()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        out = options.kfuzz_out or f"reports/{stamp}-seed-{self.seed}-{os.getpid()}"
        # Tests may change the working folder.
        self.out = config.invocation_params.dir / given.get("kfuzz_out", out)
        self.fuzz_items = 0
        self.collected: set[Path] = set()  # the test files that were imported without error
        self.uncollected: list[str] = []  # the ids of the files that failed to import
        # Attributes that the running item adds to its report. xdist can send only plain types.
        self.unreported: dict[str, str | bool] = {}
        self.problems_shown: set[str] = set()
        self.failed_by_problem = 0  # failures caused by a setup or kfuzz error, not by a finding

    def _read_failures(self) -> str:
        cache = getattr(self.config, "cache", None)
        reruns = any(
            self.config.getoption(option, False) for option in ("lf", "failedfirst", "stepwise")
        )
        return cache.get(FAILURES_KEY, "") if cache and reruns else ""

    def _choose_seed(self) -> int:
        seed: int | None = self.config.option.kfuzz_seed
        if seed is None and self.failures and self.config.getoption("lf"):
            from kfuzz.pytest_plugin.outcomes import read_failures

            seed = read_failures(self.failures).seed
        return int.from_bytes(os.urandom(8)) % 10**9 if seed is None else seed

    def _read_earlier(self) -> str:
        """Return the accepted findings and the corpus's contents, as the JSON of an `Earlier`."""
        options, root = self.config.option, self.config.rootpath
        given = options.kfuzz_corpus or options.kfuzz_accepted or (root / "kfuzz-accepted").is_dir()
        if not (given or config_file.find(config_file.start or root)):
            return "{}"
        from kfuzz.pytest_plugin.recorder import read_earlier

        return read_earlier(self.config)

    def _check_options(self) -> None:
        options = self.config.option
        if options.kfuzz_cases is not None and options.kfuzz_time:
            raise pytest.UsageError("give --kfuzz-cases or --kfuzz-time, not both")
        if options.kfuzz_cases is not None and options.kfuzz_cases < 1:
            raise pytest.UsageError("--kfuzz-cases must be at least 1")
        if options.kfuzz_dim:
            from kfuzz.project.given.dims import parse_dims

            try:
                parse_dims(options.kfuzz_dim, "--kfuzz-dim")
            except UsageError as error:
                raise pytest.UsageError(str(error)) from None
        if not 0 <= (options.kfuzz_seed or 0) < 2**63:
            raise pytest.UsageError("--kfuzz-seed must be from 0 to 2**63 - 1")
        for name in ("out", "corpus", "accepted", "replay"):
            if getattr(options, f"kfuzz_{name}") == "":  # as from a variable that CI did not set
                raise pytest.UsageError(f"--kfuzz-{name} is empty")
        self.seconds: float | None = None
        self.replays: list[tuple[Path, Finding]] = []
        if options.kfuzz_time is not None or options.kfuzz_replay is not None:
            from kfuzz.pytest_plugin.recorder import read_options

            self.seconds, self.replays = read_options(options.kfuzz_time, options.kfuzz_replay)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            kfuzz_seed=self.seed,
            kfuzz_out=str(self.out),
            kfuzz_earlier=self.earlier,
            kfuzz_failures=self.failures,
            kfuzz_spread=self.config.getoption("dist") in _SPREADING,
        )

    def pytest_sessionstart(self) -> None:
        if self.records and self.config.option.kfuzz_out:
            self._stop_on_sigterm()

    def _stop_on_sigterm(self) -> None:
        """Treat SIGTERM like Ctrl-C, so that a CI job that times out still writes its reports."""
        if threading.current_thread() is threading.main_thread():
            signals = ExitStack()
            signals.enter_context(stopping_on_signals())
            self.config.add_cleanup(signals.close)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if test := vars(metafunc.function).get("kfuzz"):
            test.parametrize(metafunc, self)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and isinstance(collector, pytest.Module):
            self.collected.add(collector.path)
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.uncollected.append(report.nodeid)
            if "kfuzz.core.errors.UsageError" in report.longreprtext:
                self.failed_by_problem += 1

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.replays:
            from kfuzz.pytest_plugin.items import keep_replays

            keep_replays(self.config, items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if items := sys.modules.get("kfuzz.pytest_plugin.items"):
            items.finish_collection(session, self.collected)
        if (
            not session.testsfailed
            or self.config.option.continue_on_collection_errors
            or self.is_worker
        ):
            self._begin([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._begin(ids)

    def _begin(self, ids: Sequence[str]) -> None:
        self.fuzz_items = sum(
            f"[{ITEM_TAG}" in node_id or f"-{ITEM_TAG}" in node_id for node_id in ids
        )
        if self.fuzz_items and self.records and not self.recorder:
            self._stop_on_sigterm()
            self._open_recorder()
            if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
                seed = self.seed
                terminal.write_line(f"kfuzz: seed {seed}; repeat this run with --kfuzz-seed {seed}")
                terminal.flush()

    def _open_recorder(self) -> None:
        from kfuzz.pytest_plugin.recorder import Recorder

        self.records = False  # do not retry if the folder cannot be opened
        self.recorder = Recorder(self.config, self.out, self.seed, self.seconds)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call":
            vars(report).update(self.unreported)
            self.unreported.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_part = ITEM_TAG in report.nodeid
        # When a worker dies, xdist reports its item with a nonstandard `when`.
        worker_died = is_part and report.when not in ("setup", "call", "teardown")
        if report.failed and (worker_died or vars(report).get("kfuzz_problem")):
            self.failed_by_problem += 1
        if self.recorder and is_part:
            self.recorder.add(report, vars(report).pop("kfuzz_outcome", None))
            if worker_died:
                self.recorder.problems.append(f"an xdist worker died in {report.nodeid}")

    # Run before xdist waits for its workers, which may take longer than CI's grace period.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.is_worker:
            return
        stopped = session.exitstatus in (
            pytest.ExitCode.INTERRUPTED,
            pytest.ExitCode.INTERNAL_ERROR,
            pytest.ExitCode.USAGE_ERROR,
        )
        # If the session failed early, still write the folder, or it would show an earlier run.
        named = self.config.option.kfuzz_out and not self.replays
        if self.records and named and (stopped or self.uncollected):
            self._open_recorder()
        only_problems = 0 < session.testsfailed <= self.failed_by_problem
        if only_problems and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        if self.recorder:
            if isinstance(cut_short := self.unreported.get("kfuzz_outcome"), str):
                self.recorder.add_outcome(cut_short)
            self.recorder.problems += [f"pytest could not collect {x}" for x in self.uncollected]
            status = self.recorder.finish(self.fuzz_items)
            # As in `kfuzz run`, a new finding sets the status even if its part then hit an error.
            if not session.exitstatus or (only_problems and not stopped):
                session.exitstatus = status or session.exitstatus

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        options = self.config.option
        if self.recorder and self.recorder.paragraphs:
            terminalreporter.section("kfuzz")
            terminalreporter.write_line("\n\n".join(self.recorder.paragraphs))
        elif (options.kfuzz_time or options.kfuzz_cases) and self.records and not self.replays:
            terminalreporter.write_line("kfuzz: no fuzz test ran", yellow=True)

    @property
    def drafts(self) -> Path | None:
        """The folder where a worker saves findings as it sees them. None on a remote worker."""
        folder = self.out / "findings"
        return folder if folder.is_dir() else None
