import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import clean_environment

from kfuzz.cli import commands, main  # noqa: F401 (so that no fork imports the commands again)
from kfuzz.core.errors import UsageError
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.operators.registry import kernel_named
from kfuzz.project import config_file
from kfuzz.project.catalogue import open_target
from kfuzz.targets.sophgo import Simulator

FORK = multiprocessing.get_context("fork")

# A background job or nohup ignores these, and kfuzz would then ignore those that the tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def simulator():
    """Skips the test without Sophgo's simulator, except where CI demands it."""
    try:
        Simulator(CHIPS["cv183x"])
    except UsageError as error:
        if os.environ.get("KFUZZ_REQUIRE_SIMULATOR"):
            raise
        pytest.skip(str(error))


def _main(path, words, out, err):
    os.chdir(path)
    config_file.start = None  # this pytest run has set it
    os.dup2(out.fileno(), 1)
    os.dup2(err.fileno(), 2)
    sys.stdout, sys.stderr, sys.argv = out, err, ["kfuzz", *map(str, words)]
    main()


def _checked(done, status):
    assert status in (None, done.returncode), done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class Folder:
    """A user's working folder, in which commands run as they would from a shell."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).write_text(text)

    def add_operator(self, *modules):
        """Declare `my.add`, and copy in these modules of targets for it."""
        for name in ("addition.py", *modules):
            shutil.copy(Path(__file__).parent / "targets" / "faulty" / name, self.path)
        self.write("kfuzz.toml", 'plugins = "addition.py"')
        return self

    def command(self, *words):
        return [sys.executable, "-m", *map(str, words)]

    def kfuzz(self, *words, status=0):
        """In a fork, which saves importing everything again for each of a hundred commands."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = FORK.Process(target=_main, args=(self.path, words, out, err))
            process.start()
            process.join()
            out.seek(0), err.seek(0)
            done = subprocess.CompletedProcess(words, process.exitcode, out.read(), err.read())
        return _checked(done, status)

    def pytest(self, *words, status=0):
        env = clean_environment()
        command = self.command("pytest", *words)
        done = subprocess.run(command, cwd=self.path, env=env, capture_output=True, text=True)
        return _checked(done, status)

    def summary(self, run):
        return json.loads((self.path / run / "run.json").read_text())

    def findings(self, run):
        files = sorted((self.path / run / "findings").glob("*.json"))
        return [json.loads(file.read_text()) for file in files]


@pytest.fixture(scope="session")
def template():
    """Start a template process, which the forks of `Folder.kfuzz` then share."""
    kernel = kernel_named("nn.add")
    target = open_target("add", kernel, function=lambda a, b: a + b)
    target.start()
    target.reset()


@pytest.fixture
def folder(tmp_path, template):
    return Folder(tmp_path)
