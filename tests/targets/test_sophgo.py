"""Installing and loading Sophgo's simulator. tests/devices/test_cv18xx.py covers its results."""

import hashlib
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from kfuzz.core.errors import UsageError
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.targets import sophgo_setup
from kfuzz.targets.sophgo import Simulator

LIBRARIES = {name: name.encode() for name in sophgo_setup.SHA256}


class FakePip:
    def __init__(self):
        self.libraries, self.error, self.calls = dict(LIBRARIES), "", 0

    def __call__(self, command, **options):
        self.calls += 1
        if self.error:
            return subprocess.CompletedProcess(command, 1, "", self.error)
        with zipfile.ZipFile(Path(command[command.index("--dest") + 1], "a.whl"), "w") as wheel:
            wheel.writestr("tpu_mlir/__init__.py", "")
            for name, content in self.libraries.items():
                wheel.writestr(f"tpu_mlir/lib/{name}", content)
        return subprocess.CompletedProcess(command, 0, "", "")


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """An empty cache on x86-64 Linux, and a pip that serves a small stand-in for the wheel."""
    fake = FakePip()
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in LIBRARIES.items()}
    monkeypatch.setenv("KFUZZ_CACHE", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(sophgo_setup, "SHA256", digests)
    monkeypatch.setattr(subprocess, "run", fake)
    return fake


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_install_keeps_only_the_libraries_and_downloads_once(pip, tmp_path):
    assert sophgo_setup.install() == sophgo_setup.install()
    assert files(tmp_path) == LIBRARIES
    assert pip.calls == 1


def test_install_replaces_a_damaged_library(pip, tmp_path):
    (sophgo_setup.install() / "libcvikernel.so").write_bytes(b"damaged")
    sophgo_setup.install()
    assert files(tmp_path) == LIBRARIES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"libraries": LIBRARIES | {"libcviruntime.so": b"other"}}, "wrong SHA-256"),
        ({"libraries": {}}, "cannot read a.whl"),
        ({"error": "ERROR: No matching distribution"}, "No matching distribution"),
        ({"error": "python: No module named pip"}, "ensurepip"),
    ],
)
def test_a_failed_install_says_why_and_leaves_nothing(pip, tmp_path, change, message):
    vars(pip).update(change)
    with pytest.raises(UsageError, match=message):
        sophgo_setup.install()
    assert files(tmp_path) == {}


def test_a_cache_that_cannot_be_written_is_reported(pip, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KFUZZ_CACHE", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="Set KFUZZ_CACHE"):
        sophgo_setup.install()


def test_the_target_needs_the_libraries_but_does_not_load_them(pip):
    with pytest.raises(UsageError, match="kfuzz setup sophgo"):
        Simulator(CHIPS["cv181x"])
    sophgo_setup.install()  # these stand-ins could not be loaded
    assert Simulator(CHIPS["cv181x"]).name == "sophgo-cv181x"


def test_another_platform_is_sent_to_the_model(pip, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    for attempt in (sophgo_setup.install, lambda: Simulator(CHIPS["cv183x"])):
        with pytest.raises(UsageError, match=r"x86-64 Linux.*--target cv183x"):
            attempt()
    assert pip.calls == 0


TWO_CHIPS = """
import numpy as np
import kfuzz
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts
from kfuzz.targets.sophgo import Simulator

inputs = {"x": np.ones((1, 1, 1, 1), np.int8)}
case = with_facts(KERNELS["cv18xx.max_pool"].signature, kfuzz.Case("cv18xx.max_pool", {}, inputs))
for chip in ("cv183x", "cv180x"):
    Simulator(CHIPS[chip]).run(case)
"""


def test_a_second_chip_in_one_process_is_an_error(simulator):
    done = subprocess.run([sys.executable, "-c", TWO_CHIPS], capture_output=True, text=True)
    assert "UsageError: this process already simulates cv183x" in done.stderr
