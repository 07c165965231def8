import json

import pytest

OPERATOR = """
import numpy as np
import kfuzz

def add(x, amount):
    return x + np.int8(amount)

knobs = {"n": range(1, 17), "amount": range(9)}
kfuzz.add_kernel("my.add", add, inputs={"x": ("int8", ("n",))}, knobs=knobs)
"""
TARGET = """
import os, signal, time
from pathlib import Path
from ops import add

calls = 0

def run(x, amount):
    global calls
    calls, n = calls + 1, len(x)
    {first}
    return add(x, amount) ^ (64 if {wrong} else 0)
"""
CONFIG = 'plugins = "ops"\n[targets.mine]\nkernels = "my.add"\npython = "mine:run"\n'


class Nights:
    """A project with one small kernel, whose bugs change from one run to the next."""

    def __init__(self, folder):
        self.folder, self.edits = folder, 0
        folder.write("ops.py", OPERATOR)
        folder.write("test_it.py", 'import kfuzz\ntest_it = kfuzz.fuzz_test("my.add", "mine")')
        self.configure()

    def configure(self, more=""):
        self.folder.write("kfuzz.toml", f'corpus = "corpus"\n{CONFIG}{more}')

    def plant(self, wrong, first="pass"):
        """Make the target wrong where a condition holds. It runs the statement `first` before."""
        self.edits += 1  # Python tells cached bytecode from its source by the size
        self.folder.write(
            "mine.py", TARGET.format(wrong=wrong, first=first) + "#" * 99 * self.edits
        )

    def run(self, *options, status, seed=1, cases=40, jobs=1, out="out"):
        words = ("run", "--seed", seed, "--cases", cases, "-j", jobs, "--out", out, *options)
        self.printed = " ".join(self.folder.kfuzz(*words, status=status).stdout.split())
        return self.folder.summary(out)

    def accept(self, name, *options):
        file = f"out/findings/{name}.json"
        return self.folder.kfuzz("accept", file, "--reason", "later", *options).stdout

    def files(self):
        return sorted(file.stem for file in self.folder.path.glob("corpus/findings/*.json"))

    def stored(self):
        return self.folder.findings("corpus")

    def edit(self, name, change):
        document = json.loads((self.folder.path / name).read_text())
        change(document)
        self.folder.write(name, json.dumps(document))


@pytest.fixture
def nights(folder):
    return Nights(folder)
