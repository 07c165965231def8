"""What test_devices.py checks on a stand-in, on a real GPU. These are skipped without one."""

import shutil
from importlib.util import find_spec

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
    return folder.add_operator("on_cuda.py")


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


LIMITS = {
    "nn.matmul": '"batch == 1", "work < 3000000"',
    "nn.attention": '"head_size <= 64"',
}


@pytest.mark.parametrize(
    ("kernel", "function", "status"),
    [
        ("nn.matmul", "matmul", 0),
        ("nn.matmul", "matmul_in_16_bits", 1),
        ("nn.attention", "attention", 0),
        ("nn.attention", "attention_with_a_wrong_scale", 1),
    ],
)
def test_a_triton_kernel_passes_only_if_it_is_accurate(project, kernel, function, status):
    supports = f'["dtype in (float16, bfloat16)", {LIMITS[kernel]}]'
    target = f'kernels = "{kernel}"\npython = "on_cuda:{function}"\narrays = "torch"'
    project.write("kfuzz.toml", f"[targets.t]\n{target}\nsupports = {supports}")
    words = ("--seed=1", "--cases=1000", "-j1", "--fail-fast", "--out=out")
    project.kfuzz("run", *words, status=status)
    assert {finding["kind"] for finding in project.findings("out")} <= {"mismatch"}
