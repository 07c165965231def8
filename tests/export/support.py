"""Reads exported suites as their users would, without kfuzz."""

import io
import json
import re
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from conftest import Folder
from helpers import BF16, json_lines

from kfuzz.cli import main

HERE = Path(__file__).parent
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic")


def array(record):
    dtype = BF16 if record["dtype"] == "bfloat16" else record["dtype"]
    return np.frombuffer(bytes.fromhex(record["hex"]), dtype).reshape(record["shape"])


def record(values):
    return {"dtype": values.dtype.name, "shape": list(values.shape), "hex": values.tobytes().hex()}


def cases(suite):
    return json_lines((suite / "cases.jsonl" if suite.is_dir() else suite).read_text())


def manifest(suite):
    file = suite / "manifest.json" if suite.is_dir() else Path(f"{suite}.manifest.json")
    return json.loads(file.read_text())


def tensors(case):
    """Each of a line's tensors, under the name that the other formats give it."""
    found = case["inputs"] | {f"{name}.expected": t for name, t in case["expected"].items()}
    for name, bounds in case.get("bounds", {}).items():
        found |= {f"{name}.{end}": t for end, t in bounds.items()}
    return found


def as_finding(case, name, **fields):
    kept = {key: case[key] for key in ("kernel", "params", "inputs")}
    return json.dumps(
        {"format": 1, "id": name, "kind": "mismatch", "known": [], "case": kept} | fields
    )


def readmemh(file):
    """Words by their addresses."""
    words, address = {}, 0
    for token in re.sub(r"//.*", "", file.read_text()).split():
        if token.startswith("@"):
            address = int(token[1:], 16)
        else:
            words[address], address = int(token, 16), address + 1
    return words


def memory(file, width):
    words = readmemh(file)
    return b"".join(words.get(i, 0).to_bytes(width // 8, "little") for i in range(max(words) + 1))


def localparams(suite):
    found = re.findall(r"localparam (\w+) = (16'h)?(\w+);", (suite / "suite.vh").read_text())
    return {name: int(value, 16 if base else 10) for name, base, value in found}


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def run(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, timeout=120, **options)
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")[-3000:]
    return done.stdout.decode()


def build(suite, *more, compiler="cc"):
    program = suite.parent / "program"
    run(compiler, *STRICT, f"-I{suite}", *sorted(suite.glob("*.c")), *more, "-o", program)
    return program


class Here(Folder):
    """Runs commands in this process, which costs less than a fork. For built-in targets only."""

    def kfuzz(self, *words, status=0):
        out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
        with (
            chdir(self.path),
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch("sys.argv", ["kfuzz", *map(str, words)]),
            mock.patch("signal.signal"),
            pytest.raises(SystemExit) as stop,
        ):
            main()
        printed = (each.buffer.getvalue().decode() for each in (out, err))
        done = subprocess.CompletedProcess(words, stop.value.code, *printed)
        assert done.returncode == status, done.stdout + done.stderr
        return done
