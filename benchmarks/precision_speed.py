"""Times `kfuzz run` on a float kernel, in the working tree or in the previous release."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = """
[targets.mine]
kernels = ["{operator}"]
python = "plain_numpy:{function}"
supports = ["dtype in (float32, float16, bfloat16)"]
"""


def seconds(operator: str, seed: int, tree: Path, cases: int) -> float:
    """Return the time of a run on a NumPy target, which is so fast that it hides no overhead."""
    path = os.pathsep.join(map(str, (tree, Path(__file__).with_name("faults"))))
    words = f"-m kfuzz run {operator} --target mine --seed {seed} --cases {cases} -j1 --out out"
    with TemporaryDirectory() as folder:
        project = PROJECT.format(operator=operator, function=operator.removeprefix("nn."))
        Path(folder, "kfuzz.toml").write_text(project)
        subprocess.run(
            [sys.executable, *words.split()],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            check=True,
        )
        return float(json.loads(Path(folder, "out", "run.json").read_text())["seconds"])
