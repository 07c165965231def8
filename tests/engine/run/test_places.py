"""Where a run's folder and its corpus may be."""

import shutil
import subprocess

import pytest
from helpers import clean_environment, need

slow = pytest.mark.slow
KERNELS = """
import os, shutil
import kfuzz

kfuzz.add_kernel("my.copy", lambda x: x, inputs={"x": ("int8", ("n",))}, knobs={"n": (1, 2)})

def run(x):
    open("called", "w").close()
    if os.path.exists("destroy"):
        shutil.rmtree("kf/history", ignore_errors=True)
        open("kf/history", "w").close()
    return ~x if os.path.exists("bug") else x
"""
CONFIG = 'plugins = "mine"\n[targets.mine]\nkernels = "my.copy"\npython = "mine:run"\n'
RUN = ("run", "--seed", 1, "-j", 1, "--cases", 2)
PYTEST = ("--kfuzz-cases", 2, "--kfuzz-corpus", "kf", "--kfuzz-out")


@pytest.fixture
def project(folder):
    folder.write("mine.py", KERNELS)
    folder.write("kfuzz.toml", CONFIG)
    folder.write("test_it.py", 'import kfuzz\ntest_it = kfuzz.fuzz_test("my.copy", "mine")')
    return folder


@pytest.mark.parametrize(
    ("corpus", "out"),
    [("kf", "kf"), ("kf", "link"), ("kf", "kf/findings"), ("kf/findings/all", "./kf")],
)
def test_a_corpus_that_overlaps_the_output_folder_is_a_usage_error(project, corpus, out):
    (project.path / "kf").mkdir()
    (project.path / "link").symlink_to("kf")
    assert "overlap" in project.kfuzz(*RUN, "--corpus", corpus, "--out", out, status=2).stderr
    assert not list((project.path / "kf").iterdir())


@slow
@pytest.mark.parametrize(("corpus", "out"), [("kf/corpus", "kf"), ("kf", "kf/tonight")])
def test_a_corpus_and_an_output_folder_may_be_nested(project, corpus, out):
    project.write("bug", "")
    project.kfuzz(*RUN, "--corpus", corpus, "--out", out, status=1)
    (stored,) = project.findings(corpus)
    (project.path / "bug").unlink()
    project.kfuzz(*RUN, "--corpus", corpus, "--out", out)
    assert [finding["id"] for finding in project.summary(out)["fixed"]] == [stored["id"]]


@slow
def test_no_command_moves_the_findings_of_a_corpus(project):
    project.write("bug", "")
    project.kfuzz(*RUN, "--corpus", "kf", "--out", "first", status=1)
    (stored,) = project.findings("kf")
    shutil.copy(project.path / "first/run.json", project.path / "kf")  # as 0.2 left such a folder
    for words in (RUN, (*RUN, "--corpus", "kf"), ("report", "first")):
        assert "is a corpus" in project.kfuzz(*words, "--out", "kf", status=2).stderr
    assert "overlap" in project.pytest(*PYTEST, "kf", status=2).stdout
    assert project.findings("kf") == [stored]


def without_privileges(project, *words):
    """Run a command that file permissions apply to, even if the tests run as root."""
    command = project.command(*words)
    if project.path.stat().st_uid == 0:
        need("setpriv")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    env = clean_environment()
    return subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)


@slow
@pytest.mark.parametrize(
    ("locked", "words"),
    [
        ("findings", ("kfuzz", *RUN, "--corpus", "kf", "--out")),
        ("history", ("kfuzz", "report", "first", "--corpus", "kf", "--out")),
        ("learned", ("pytest", *PYTEST)),
    ],
)
def test_a_read_only_corpus_fails_at_the_start(project, locked, words):
    project.kfuzz(*RUN, "--corpus", "kf", "--out", "first")
    shutil.copytree(project.path / "first", project.path / "out")  # last night's pass
    (project.path / "called").unlink()
    (project.path / "kf" / locked).chmod(0o555)
    done = without_privileges(project, *words, "out")
    assert done.returncode == 2
    assert f"kf/{locked}: Permission denied" in done.stdout + done.stderr
    assert not (project.path / "called").exists()
    assert not any((project.path / "out" / name).exists() for name in ("run.json", "junit.xml"))


@slow
def test_a_shard_can_do_with_a_read_only_corpus(project):
    project.kfuzz(*RUN, "--corpus", "kf", "--out", "first")
    (project.path / "kf/findings").chmod(0o555)
    project.write("bug", "")
    words = (*RUN, "--seed", 1, "--shard", "1/1", "--corpus", "kf", "--out", "shard")
    assert without_privileges(project, "kfuzz", *words).returncode == 1
    assert (project.summary("shard")["status"], project.findings("kf")) == ("complete", [])


def test_a_corpus_that_cannot_be_written_at_the_end_fails_every_report(project):
    project.write("destroy", "")
    project.kfuzz(*RUN, "--corpus", "kf", "--out", "out", status=2)
    assert project.summary("out")["status"] == "incomplete"
    for name in ("run.json", "summary.md", "junit.xml", "report.html"):
        assert "cannot write kf" in (project.path / "out" / name).read_text()
