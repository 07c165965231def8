"""The pytest plugin's hooks. Nothing heavy is imported unless a fuzz test is collected."""

import os
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kfuzz.project import config_file

if TYPE_CHECKING:
    from kfuzz.core.finding import Finding
    from kfuzz.pytest_plugin.recorder import Recorder

# In the id of every item that fuzzes, since ids are all that xdist's controller sees of them.
ITEM_TAG = "kfuzz-part"
REPLAY_TAG = "kfuzz-replay"
SESSION = pytest.StashKey["Session"]()
RESULTS = pytest.StashKey[str]()  # an item's, as JSON, since only plain types travel


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kfuzz")
    group.addoption("--kfuzz-seed", type=int, metavar="N", help="default: a new one each run")
    group.addoption("--kfuzz-cases", type=int, metavar="N", help="for each fuzz test")
    group.addoption("--kfuzz-time", metavar="10m", help="for all fuzz tests together")
    group.addoption("--kfuzz-out", metavar="DIR", help="default: a new folder under reports/")
    group.addoption("--kfuzz-corpus", metavar="DIR", help="carries findings between runs")
    group.addoption("--kfuzz-accepted", metavar="DIR", help="default: kfuzz-accepted")
    group.addoption("--kfuzz-replay", metavar="PATH", help="replay a finding, or a folder of them")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[SESSION] = session = Session(config)
    config.pluginmanager.register(session, "kfuzz-session")


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.recorder: Recorder | None = None
        options = config.option
        # The configuration is that of the first tests that are named.
        first = config.invocation_params.dir / next(iter(config.args), "").partition("::")[0]
        config_file.start = (
            first.resolve() if config_file.find(first) else config.invocation_params.dir
        )
        self._check_options()
        given = getattr(config, "workerinput", {})
        self.is_worker = bool(given)
        self.workers: int = given.get("workercount", 1)
        seed = options.kfuzz_seed
        if seed is None:
            seed = int.from_bytes(os.urandom(8)) % 10**9
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        out = options.kfuzz_out or f"reports/{stamp}-seed-{seed}-{os.getpid()}"
        self.seed: int = given.get("kfuzz_seed", seed)
        # Tests may change the working folder.
        self.out = config.invocation_params.dir / given.get("kfuzz_out", out)
        self.fuzz_items = 0
        # Accepted and earlier findings, as JSON. Workers need not share the controller's disk.
        self.earlier: str = given["kfuzz_earlier"] if given else self._read_earlier()

    def _read_earlier(self) -> str:
        options, root = self.config.option, self.config.rootpath
        given = options.kfuzz_corpus or options.kfuzz_accepted or (root / "kfuzz-accepted").is_dir()
        if not (given or config_file.find(config_file.start or root)):
            return "[]"
        from kfuzz.pytest_plugin.recorder import read_earlier

        return read_earlier(self.config)

    def _check_options(self) -> None:
        options = self.config.option
        if options.kfuzz_cases is not None and options.kfuzz_time:
            raise pytest.UsageError("give --kfuzz-cases or --kfuzz-time, not both")
        if options.kfuzz_cases is not None and options.kfuzz_cases < 1:
            raise pytest.UsageError("--kfuzz-cases must be at least 1")
        if not 0 <= (options.kfuzz_seed or 0) < 2**63:
            raise pytest.UsageError("--kfuzz-seed must be from 0 to 2**63 - 1")
        self.seconds: float | None = None
        self.replays: list[tuple[Path, Finding]] = []
        if options.kfuzz_time is not None or options.kfuzz_replay is not None:
            from kfuzz.pytest_plugin.recorder import read_options

            self.seconds, self.replays = read_options(options.kfuzz_time, options.kfuzz_replay)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(
            kfuzz_seed=self.seed, kfuzz_out=str(self.out), kfuzz_earlier=self.earlier
        )

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if test := vars(metafunc.function).get("kfuzz"):
            test.parametrize(metafunc, self)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.replays:
            from kfuzz.pytest_plugin.items import keep_replays

            keep_replays(self.config, items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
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
        self.fuzz_items = sum(f"[{ITEM_TAG}" in each or f"-{ITEM_TAG}" in each for each in ids)
        idle = self.is_worker or self.config.option.collectonly or self.config.option.setupplan
        if self.fuzz_items and not self.recorder and not idle:
            from kfuzz.pytest_plugin.recorder import Recorder

            self.recorder = Recorder(self.config, self.out, self.seed, self.seconds)
            self.recorder.begin(self.config)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and RESULTS in item.stash:
            vars(report)["kfuzz"] = item.stash[RESULTS]
            del item.stash[RESULTS]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.recorder and ITEM_TAG in report.nodeid:
            self.recorder.add(report, vars(report).pop("kfuzz", None))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.recorder:
            self.recorder.finish(session, self.fuzz_items)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.recorder:
            terminalreporter.section("kfuzz")
            terminalreporter.write_line("\n\n".join(self.recorder.paragraphs))

    @property
    def drafts(self) -> Path | None:
        """Where a worker can leave findings at once. One on another machine cannot."""
        folder = self.out / "findings"
        return folder if folder.is_dir() else None
