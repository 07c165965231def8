import subprocess
import sys

import pytest
from helpers import ROOT

NN = "kfuzz/operators/nn/a.py"


def checked(root, file, text):
    (root / file).parent.mkdir(parents=True)
    (root / file).write_text(text)
    command = [sys.executable, ROOT / ".ci/layers.py"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "line", "words"),
    [
        ("kfuzz/devices/a.py", "from kfuzz import refs", "devices may not import kfuzz.refs"),
        ("kfuzz/engine/search/a.py", "import kfuzz.engine.run", "engine.search may not import"),
        ("kfuzz/engine/run/a.py", "import kfuzz.operators.nn", "engine.run may not import"),
        ("examples/matmul.py", "import kfuzz.core.case", "examples may not import"),
        ("examples/matmul.py", "from kfuzz import _HOMES", "may not import kfuzz._HOMES"),
        (NN, "from kfuzz.core.case import Array", "operators.nn may not import kfuzz.core"),
        (NN, "from kfuzz.operators.views import view_knobs", "may not import kfuzz.operators"),
        (NN, "from kfuzz.bounds.sums import quantum", "may not import kfuzz.bounds.sums"),
        (NN, "from kfuzz.strategies import shapes", "may not import kfuzz.strategies.shapes"),
        (NN, "from kfuzz import refs as r; r.window.taps", "may not import kfuzz.refs.window"),
        (NN, "import kfuzz.bounds; kfuzz.bounds.sums", "may not import kfuzz.bounds.sums"),
        ("kfuzz/loose.py", "", "lies in no layer"),
        ("refs/a.py", "import scipy", "refs may not import scipy"),
    ],
)
def test_the_layering_check_can_fail(tmp_path, file, line, words):
    done = checked(tmp_path, file, line)
    assert done.returncode == 1
    assert words in done.stderr


def test_a_standard_operator_may_import_public_names_and_its_own_modules(tmp_path):
    lines = [
        "from kfuzz import add_kernel, refs",
        "from kfuzz.bounds import bounded",
        "from kfuzz.operators.nn.shared import fills",
        "refs.softmax, fills.fill_x",
    ]
    assert checked(tmp_path, NN, "\n".join(lines)).returncode == 0
