import json
import os
import subprocess
import sys

import pytest

from kfuzz.core.errors import UsageError


@pytest.fixture
def simulator():
    """Skips the test without Sophgo's simulator, except where CI demands it."""
    from kfuzz.specs.chips import CHIPS
    from kfuzz.targets.sophgo import Simulator

    try:
        Simulator(CHIPS["cv183x"])
    except UsageError as error:
        if os.environ.get("KFUZZ_REQUIRE_SIMULATOR"):
            raise
        pytest.skip(str(error))


class Folder:
    """A user's working folder, in which commands run as they would from a shell."""

    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        (self.path / name).write_text(text)

    def command(self, *words):
        return [sys.executable, "-m", *map(str, words)]

    def call(self, *words, status):
        # Without cached bytecode, pytest rewrites all of Hypothesis each time that it starts.
        unwanted = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
        env = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        done = subprocess.run(
            self.command(*words), cwd=self.path, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def kfuzz(self, *words, status=0):
        return self.call("kfuzz", *words, status=status)

    def pytest(self, *words, status=0):
        return self.call("pytest", *words, status=status)

    def summary(self, run):
        return json.loads((self.path / run / "run.json").read_text())

    def findings(self, run):
        files = sorted((self.path / run / "findings").glob("*.json"))
        return [json.loads(file.read_text()) for file in files]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
