"""What test_devices.py checks on a stand-in, on a real GPU. These are skipped without one."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("nvidia-smi") and find_spec("torch") and find_spec("triton")),
        reason="needs an NVIDIA GPU, torch and Triton",
    ),
]

TEST = """
import kfuzz, on_cuda, pytest, torch

@pytest.fixture(autouse=True)
def used():
    torch.ones(4, device="cuda").sum().item()

test_add = kfuzz.fuzz_test("my.add", lambda x, amount: on_cuda.add(x, amount), cases=200)
"""


@pytest.fixture
def project(folder):
    for name in ("addition.py", "on_cuda.py"):
        shutil.copy(Path(__file__).with_name("faulty") / name, folder.path)
    folder.write("kfuzz.toml", 'plugins = "addition.py"')
    return folder


def test_a_kernel_passes_after_the_test_has_used_cuda(project):
    project.write("test_add.py", TEST)
    project.pytest("--kfuzz-out=out")
    assert project.summary("out")["cases"] == 200


def test_an_illegal_memory_access_is_one_finding(project):
    words = ("--target=on_cuda:add_out_of_bounds", "--seed=1", "--cases=50", "-j1", "--out=out")
    project.kfuzz("run", "my.add", *words, status=1)
    (finding,) = project.findings("out")
    assert "illegal memory access" in finding["message"]
    assert (finding["case"]["inputs"]["x"]["shape"], finding["after"]) == ([1, 33], [])
