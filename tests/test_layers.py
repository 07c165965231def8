import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.parametrize(
    ("file", "line", "words"),
    [
        ("kfuzz/devices/a.py", "from kfuzz import refs", "devices may not import kfuzz.refs"),
        ("kfuzz/engine/search/a.py", "import kfuzz.engine.run", "engine.search may not import"),
        ("kfuzz/engine/run/a.py", "import kfuzz.operators.nn", "engine.run may not import"),
        ("examples/matmul.py", "import kfuzz.core.case", "examples may not import"),
        ("kfuzz/loose.py", "", "lies in no layer"),
        ("refs/a.py", "import scipy", "refs may not import scipy"),
    ],
)
def test_the_layering_check_can_fail(tmp_path, file, line, words):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(line)
    command = [sys.executable, ROOT / ".ci/layers.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert words in done.stderr
