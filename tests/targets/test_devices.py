"""Python targets on a device that cannot be forked or shared, or that an error leaves broken."""

import pytest

pytestmark = pytest.mark.slow

TEST = """
import device, kfuzz, pytest
{}
test_add = kfuzz.fuzz_test("my.add", {}, cases=200)
"""
USED_BY_A_FIXTURE = "@pytest.fixture(autouse=True)\ndef used():\n    device.open_device()"
RUN = ("run", "my.add", "--seed=1", "--out=out")


@pytest.fixture
def project(folder):
    return folder.add_operator("device.py")


@pytest.mark.parametrize(
    ("use", "target"),
    [
        ("device.open_device()", "device.add"),
        (USED_BY_A_FIXTURE, "device.add"),
        (USED_BY_A_FIXTURE, "lambda x, amount: device.add(x, amount)"),
    ],
    ids=["import", "fixture", "lambda"],
)
def test_a_kernel_passes_after_the_test_has_used_its_device(project, use, target):
    project.write("test_add.py", TEST.format(use, target))
    project.pytest("--kfuzz-out=out", "--kfuzz-cases=20")
    assert project.summary("out")["cases"] == 20


def test_a_kernel_passes_after_a_plugin_has_used_its_device(project):
    project.write("used.py", "import device\ndevice.open_device()")
    project.write("kfuzz.toml", 'plugins = ["addition.py", "used.py"]')
    project.kfuzz(*RUN, "--target=device:add", "-j2", "--cases=200")
    assert project.summary("out")["cases"] == 200


@pytest.mark.parametrize("at_import", ["", "1"])
def test_workers_take_turns_on_a_device_for_one_process(project, monkeypatch, at_import):
    monkeypatch.setenv("ONE_PROCESS", "1")
    monkeypatch.setenv("OPEN_AT_IMPORT", at_import)
    project.kfuzz(*RUN, "--target=device:add", "-j3", "--cases=400")
    assert project.summary("out")["cases"] == 400


def test_xdists_workers_take_turns_too(project, monkeypatch):
    monkeypatch.setenv("ONE_PROCESS", "1")
    project.write("test_add.py", TEST.format("", "device.add"))
    project.pytest("--kfuzz-out=out", "-n2")
    assert project.summary("out")["cases"] == 200


@pytest.mark.parametrize("one_process", ["", "1"])
def test_an_error_that_poisons_its_process_is_one_finding(project, monkeypatch, one_process):
    monkeypatch.setenv("ONE_PROCESS", one_process)
    project.kfuzz(*RUN, "--target=device:add_out_of_bounds", "-j2", "--cases=130", status=1)
    (finding,) = project.findings("out")
    assert (finding["message"], finding["after"]) == ("RuntimeError: illegal memory access", [])
    assert finding["case"]["inputs"]["x"]["shape"] == [1, 5]
    assert (project.path / "contexts").read_text().count("opened") < 500
