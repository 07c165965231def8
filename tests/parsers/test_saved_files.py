"""Files as editors and Windows save them give the same result as clean ones."""

import json

import pytest
from release_0_1.support import SAMPLES

CONFIG = '[targets.mine]\nkernels = "nn.fully_connected"\npython = "mine:run"\n'
CONFIG += 'supports = [\n  "dtype == float32",\n  "channels <= 8",\n]\n'
KERNEL = "def run(x, weight, bias=0, **params):\n    return x @ weight.T + bias\n"
CASES = "".join((SAMPLES / "cases/typed.jsonl").read_text().splitlines(keepends=True)[:3])
LAYERS = "".join(
    json.dumps({"name": name, "kernel": "nn.fully_connected", "inputs": inputs}) + "\n"
    for name, inputs in {
        "head": {"x": [1, 4], "weight": [3, 4]},
        "too wide": {"x": [1, 9], "weight": [3, 9]},
    }.items()
)
# Each file's text, a command that reads it, and that command's exit status.
FILES = {
    "kfuzz.toml": (CONFIG, ("list", "mine"), 0),
    "pyproject.toml": (CONFIG.replace("[targets", "[tool.kfuzz.targets"), ("list", "mine"), 0),
    "cases.jsonl": (CASES, ("eval", "cases.jsonl"), 0),
    "finding.json": ((SAMPLES / "findings/vendor.json").read_text(), ("replay", "finding.json"), 1),
}


def from_windows(text):
    """Add a byte order mark, CRLF line ends and blank lines, and drop the last line end."""
    lines = ["", *text.replace("\n", " \n\n", 1).splitlines(), "", "\t"]
    return "\r\n".join(lines).encode("utf-8-sig")


@pytest.mark.parametrize("name", FILES)
def test_a_file_from_windows_gives_the_same_result(folder, name):
    text, words, status = FILES[name]
    folder.write(name, text)
    clean = folder.kfuzz(*words, status=status).stdout
    (folder.path / name).write_bytes(from_windows(text))
    assert folder.kfuzz(*words, status=status).stdout == clean


@pytest.mark.parametrize("name", ["kfuzz.toml", "cases.jsonl", "finding.json"])
def test_utf_16_is_named(folder, name):
    """Windows PowerShell 5 writes it for `>`."""
    text, words, _ = FILES[name]
    (folder.path / name).write_text(text, encoding="utf-16")
    assert "Save it as UTF-8" in folder.kfuzz(*words, status=2).stderr


@pytest.mark.slow
def test_a_list_of_layers_from_windows_gives_the_same_result(folder):
    folder.write("kfuzz.toml", CONFIG)
    folder.write("mine.py", KERNEL)
    layers = []
    for data in (LAYERS.encode(), from_windows(LAYERS)):
        (folder.path / "layers.jsonl").write_bytes(data)
        folder.kfuzz("run", "--from", "layers.jsonl", "--cases", 1, "--seed", 1, "--out", "o")
        layers.append(folder.summary("o")["layers"]["mine"])
    assert layers[0] == layers[1]
    assert layers[1]["head"] == "passed"
    assert "channels <= 8" in layers[1]["too wide"]
