"""The workflows of `kfuzz init --ci`: where they go, what they install, and whole nights."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import clean_environment, need

GITHUB, GITLAB = ".github/workflows/kfuzz-nightly.yml", ".gitlab-ci.yml"
SUBFOLDER = "chip kernels/pool"
MAX_POOL = """
import numpy as np

def max_pool(x, **params):
    return np.zeros_like(x)
"""
# The cases in which a max pool copies its input.
COPIES = "dtype == uint8 and outputs == batch * channels * height * width and taps == 1" + "".join(
    f" and {name} == 0" for name in ("ins_val", "pad_top", "pad_bottom", "pad_left", "pad_right")
)
CONFIG = f"""
[targets.mine]
kernels = ["cv18xx.max_pool"]
python = "mine.py:max_pool"
supports = ["{COPIES}"]
"""
FUZZ_TEST = f"""
import kfuzz
test_pool = kfuzz.fuzz_test("cv18xx.max_pool", target="mine:max_pool", where="{COPIES}")
"""
# These stand for pip, and for curl together with GitLab's registry, where $CORPUS_URL is a file.
MOCKS = """
pip() { :; }
curl() {
  case "$*" in
    *--upload-file*) cp kfuzz-corpus.tar.gz "$CORPUS_URL" ;;
    *) if cp "$CORPUS_URL" kfuzz-corpus.tar.gz; then echo 200; else echo 404; fi ;;
  esac
}
"""


def inside(folder, name):
    (folder.path / name).mkdir(parents=True, exist_ok=True)
    return type(folder)(folder.path / name)


def steps(folder, job, file=GITHUB):
    workflow = yaml.safe_load((folder.path / file).read_text())
    return {step.get("name"): step for step in workflow["jobs"][job]["steps"]}


def test_a_workflow_goes_to_the_repositorys_root_and_overwrites_nothing(folder):
    (folder.path / ".git").mkdir()
    project = inside(folder, SUBFOLDER)
    project.write("kfuzz.toml", CONFIG)
    inside(project, "src").kfuzz("init", "--ci", "GitHub")
    file = ".github/workflows/kfuzz-nightly-chip-kernels-pool.yml"
    assert steps(folder, "fuzz", file)["Fuzz"]["working-directory"] == SUBFOLDER
    assert {path.name for path in project.path.rglob("*")} == {"kfuzz.toml", "src"}

    folder.write(GITHUB, "mine")
    refused = folder.kfuzz("init", "--example", "python", "--ci", "github", status=2)
    assert f"{GITHUB}: already here, so nothing was written" in refused.stderr
    assert (folder.path / GITHUB).read_text() == "mine"
    assert not (folder.path / "kfuzz.toml").exists()


def test_gitlab_jobs_are_included_from_a_pipeline_that_is_already_there(folder):
    folder.write(GITLAB, "build: {script: make}")
    printed = folder.kfuzz("init", "--ci", "gitlab").stdout
    assert "include: .gitlab/kfuzz-nightly.yml" in printed
    assert "fuzzes only kfuzz's own device models" in " ".join(printed.split())
    assert (folder.path / GITLAB).read_text() == "build: {script: make}"
    jobs = yaml.safe_load((folder.path / ".gitlab/kfuzz-nightly.yml").read_text())
    assert all("kfuzz" in name for name in jobs)  # so it changes none of the user's jobs
    assert jobs["kfuzz-report"]["artifacts"]["reports"] == {"junit": "kfuzz-report/junit.xml"}


def test_bad_requests_write_nothing(folder):
    (folder.path / ".git").mkdir()
    assert "github" in folder.kfuzz("init", "nn.add", "--ci", "githb", status=2).stderr
    odd = inside(folder, "${{ secrets.KEY }}")
    assert "has the character '$'" in odd.kfuzz("init", "--ci", "github", status=2).stderr
    assert [path for path in folder.path.rglob("*") if path.is_file()] == []


COMMIT = {"vcs": "git", "commit_id": "1f2e"}
FROM_WHEEL = "pip install vendor/kfuzz-*.whl"


@pytest.mark.parametrize(
    ("record", "command"),
    [
        (
            {"url": "https://example.org/kfuzz.git", "vcs_info": COMMIT},
            "pip install 'kfuzz @ git+https://example.org/kfuzz.git@1f2e'",
        ),
        ({"url": "ssh://git@example.org/kfuzz.git", "vcs_info": COMMIT}, FROM_WHEEL),
        ({"url": "https://me:secret@example.org/kfuzz-1-py3-none-any.whl"}, FROM_WHEEL),
        ({"url": "file://HERE/project/tools/kfuzz"}, "pip install ./tools/kfuzz"),
        ({"url": "file://HERE/kfuzz-1-py3-none-any.whl"}, FROM_WHEEL),
    ],
)
def test_ci_installs_kfuzz_from_where_this_copy_came(folder, monkeypatch, record, command):
    installed, project = inside(folder, "site/kfuzz-1.dist-info"), inside(folder, "project")
    installed.write("METADATA", "Name: kfuzz\nVersion: 1\n")
    installed.write("direct_url.json", json.dumps(record).replace("HERE", str(folder.path)))
    monkeypatch.syspath_prepend(folder.path / "site")
    folder.write("kfuzz-1-py3-none-any.whl", "a wheel")
    inside(project, "tools/kfuzz")
    printed = project.kfuzz("init", "--ci", "github").stdout
    assert steps(project, "fuzz")["Install"]["run"].startswith(command)
    wheels = [wheel.read_text() for wheel in project.path.glob("vendor/*")]
    assert wheels == (["a wheel"] if record["url"].startswith("file://HERE/kfuzz") else [])
    assert ("pip wheel" in printed) == (command == FROM_WHEEL and not wheels)
    assert "secret" not in printed + (project.path / GITHUB).read_text()


def test_ci_installs_the_tools_that_the_project_needs(folder):
    rtl, simulated, driver = (inside(folder, name) for name in ("rtl", "simulated", "driver"))
    rtl.kfuzz("init", "--sim", "cocotb", "--ci", "github")
    assert "pip install cocotb" in steps(rtl, "fuzz")["Install"]["run"]
    assert "iverilog" in steps(rtl, "fuzz")["Install the tools"]["run"]
    simulated.write("test_chip.py", 'test = kfuzz.fuzz_test("cv18xx.*", target="sophgo-cv181x")')
    driver.write(
        "kfuzz.toml", '[targets.mine]\nkernels = "nn.add"\nsources = "a.c"\nChip = "cv181x"'
    )
    for project in (simulated, driver):
        project.kfuzz("init", "--ci", "github")
        assert steps(project, "fuzz")["Install the tools"]["run"] == "kfuzz setup sophgo\n"
    starter = inside(folder, "starter")
    starter.kfuzz("init", "--chip", "cv181x", "--ci", "github")
    tools = steps(starter, "fuzz")["Install the tools"]["run"]
    assert re.findall(r"test -d (\w+)/include \|\| git clone", tools) == ["cvikernel", "cviruntime"]


@pytest.mark.slow
def test_every_kind_of_github_workflow_passes_actionlint(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{sys.prefix}/actionlint/bin")
    need("actionlint", "git")
    subprocess.run(["git", "init", "--quiet"], cwd=folder.path, check=True)
    folder.write(".gitmodules", "")
    inside(folder, "tests only").write("test_pool.py", FUZZ_TEST)
    projects = {
        ".": (),
        "tests only": (),
        "卷积": ("--example", "cv18xx"),
        "a/b": ("--example", "pallas"),
        "board": ("nn.add", "--board", "qemu-m55"),
    }
    for name, words in projects.items():
        inside(folder, name).kfuzz("init", *words, "--ci", "github")
    assert len(list(folder.path.glob(".github/workflows/*"))) == len(projects)
    linted = subprocess.run(["actionlint"], cwd=folder.path, capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def bash(script, folder, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = clean_environment() | variables | {"PATH": path, "PYTEST_XDIST_AUTO_NUM_WORKERS": "1"}
    return subprocess.run(["bash", "-ec", MOCKS + script], cwd=folder, env=env).returncode


def commit(repository):
    script = "git add .; git -c user.name=a -c user.email=a@invalid commit -qm a; git push -q"
    assert bash(f"{script} origin HEAD", repository.path) == 0


def repository_with_a_bug(folder, service, files):
    need("git")
    assert bash("git init -q --bare origin; git clone -q origin work", folder.path) == 0
    project = inside(folder, f"work/{SUBFOLDER}")
    for name, text in {"mine.py": MAX_POOL, **files}.items():
        project.write(name, text)
    project.kfuzz("init", "--ci", service)
    commit(inside(folder, "work"))
    return project


def fix_the_bug(folder, project):
    project.write("mine.py", MAX_POOL.replace("np.zeros_like(x)", "x.copy()"))
    commit(inside(folder, "work"))


def github_job(workflow, name, night, values):
    """Run a job's shell steps in a new workspace, imitate its actions, and return if it passed."""
    workspace, passed = night / f"{name}-{values.get('matrix.shard')}", True
    env = workflow["env"] | {"FUZZ_TIME": "1s", "GITHUB_RUN_ID": night.name}
    env["GITHUB_STEP_SUMMARY"] = str(night / "summary.md")

    def expanded(text):
        for key, value in (values | {"env.CORPUS_BRANCH": env["CORPUS_BRANCH"]}).items():
            text = text.replace(f"${{{{ {key} }}}}", str(value))
        return text

    for step in workflow["jobs"][name]["steps"]:
        if not passed and "if" not in step:
            continue
        action, given = step.get("uses", ""), step.get("with", {})
        place = workspace / given.get("path", ".")
        if "run" in step:
            own = {key: expanded(value) for key, value in step.get("env", {}).items()}
            status = bash(step["run"], workspace / step.get("working-directory", "."), **env, **own)
            passed &= status == 0 or step.get("continue-on-error", False)
        elif "checkout" in action:
            branch = ["--branch", expanded(given["ref"])] if "ref" in given else []
            clone = ["git", "clone", "-q", *branch, night.parent / "origin", place]
            subprocess.run(clone, check=True)
        elif "upload" in action:
            shutil.copytree(place, night / "artifacts" / expanded(given["name"]))
        elif "download" in action:
            for artifact in (night / "artifacts").glob(given["pattern"]):
                shutil.copytree(artifact, place, dirs_exist_ok=True)
    return passed


def github_night(folder, number):
    """Return whether the jobs `corpus` and `report` passed, and the report's folder."""
    (file,) = folder.path.glob("work/.github/workflows/*")
    workflow, night = yaml.safe_load(file.read_text()), folder.path / str(number)
    had_corpus = github_job(workflow, "corpus", night, {})
    shards = workflow["jobs"]["fuzz"]["strategy"]["matrix"]["shard"][:2]
    for shard in shards:
        values = {"github.run_id": number, "matrix.shard": shard, "strategy.job-total": len(shards)}
        assert github_job(workflow, "fuzz", night, values)
    return had_corpus, github_job(workflow, "report", night, {}), night / "artifacts/kfuzz-report"


@pytest.mark.slow
@pytest.mark.parametrize("files", [{"kfuzz.toml": CONFIG}, {"test_pool.py": FUZZ_TEST}], ids=min)
def test_github_fails_for_a_bug_and_replays_it_the_next_night(folder, files):
    project = repository_with_a_bug(folder, "github", files)
    had_corpus, passed, report = github_night(folder, 1)
    assert (had_corpus, passed) == (False, False)
    assert "<failure" in (report / "junit.xml").read_text()
    assert "cv18xx.max_pool" in (folder.path / "1/summary.md").read_text()
    found = folder.summary(report)["new"]

    fix_the_bug(folder, project)
    had_corpus, passed, report = github_night(folder, 2)
    assert (had_corpus, passed) == (True, True)
    assert [finding["id"] for finding in folder.summary(report)["fixed"]] == found != []


def gitlab_job(jobs, name, night, **variables):
    """Run a job in a new clone that has the artifacts of those it needs, and return its status."""
    job = jobs[jobs[name]["extends"]] | jobs[name]
    workspace = night / f"{name}-{variables.get('CI_NODE_INDEX')}"
    subprocess.run(["git", "clone", "-q", night.parent / "origin", workspace], check=True)
    for needed in job["needs"]:
        shutil.copytree(night / "artifacts" / needed, workspace, dirs_exist_ok=True)
    env = {"FUZZ_TIME": "1s", "CORPUS_URL": str(night.parent / "registry"), **variables}
    status = bash("\n".join(job["before_script"] + job["script"]), workspace, **env)
    for path in job["artifacts"]["paths"]:
        if (workspace / path).exists():
            shutil.copytree(workspace / path, night / "artifacts" / name / path, dirs_exist_ok=True)
    return status


def gitlab_night(folder, number, **variables):
    """Return the status of the last job that ran, and the report's folder."""
    jobs = yaml.safe_load((folder.path / "work" / GITLAB).read_text())
    night, (_, corpus, fuzz, report) = folder.path / str(number), jobs
    if status := gitlab_job(jobs, corpus, night, **variables):
        return status, None
    gitlab_job(jobs, fuzz, night, CI_PIPELINE_ID=str(number), CI_NODE_INDEX="1", CI_NODE_TOTAL="1")
    junit = night / "artifacts" / report / jobs[report]["artifacts"]["reports"]["junit"]
    return gitlab_job(jobs, report, night), junit.parent


@pytest.mark.slow
def test_gitlab_fails_for_a_missing_corpus_or_a_bug_and_replays_it_the_next_night(folder):
    project = repository_with_a_bug(folder, "gitlab", {"kfuzz.toml": CONFIG})
    assert gitlab_night(folder, 1) == (1, None)
    status, report = gitlab_night(folder, 2, NEW_CORPUS="yes")
    assert status == 1
    assert "<failure" in (report / "junit.xml").read_text()
    found = folder.summary(report)["new"]

    fix_the_bug(folder, project)
    status, report = gitlab_night(folder, 3)
    assert status == 0
    assert [finding["id"] for finding in folder.summary(report)["fixed"]] == found != []
