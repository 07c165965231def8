import subprocess
import sys

from helpers import ROOT


def test_the_layering_check_can_fail(tmp_path):
    (tmp_path / "kfuzz/devices").mkdir(parents=True)
    (tmp_path / "kfuzz/devices/cheat.py").write_text("from kfuzz import refs")
    command = [sys.executable, ROOT / ".ci/layers.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "devices may not import kfuzz.refs" in done.stderr
