"""kfuzz's own workflows. The scripts that keep the corpus run against a local repository."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml
from helpers import ROOT, need

WORKFLOWS = ROOT / ".github/workflows"
FOR_USERS = ROOT / "kfuzz/cli/starters/ci/github.yml.jinja"
FIRST_ON_NODE_24 = {
    "checkout": 5,
    "setup-python": 6,
    "cache": 5,
    "upload-artifact": 6,
    "download-artifact": 7,
}


def bash(script, folder, **variables):
    folder.mkdir(exist_ok=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | variables | {"PATH": path}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True)


def test_every_action_runs_on_node_24():
    text = "".join(file.read_text() for file in (*WORKFLOWS.iterdir(), FOR_USERS))
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", text)
    assert len(used) == text.count("uses:")
    assert all(int(major) >= FIRST_ON_NODE_24[name] for name, major in used)


def test_github_fails_once_for_a_missing_corpus_and_then_keeps_it(tmp_path):
    need("git")
    workflow = yaml.safe_load((WORKFLOWS / "nightly.yml").read_text())
    look, save = (workflow["jobs"][job]["steps"][-1]["run"] for job in ("corpus", "report"))
    env = workflow["env"] | {"GITHUB_RUN_ID": "1"}
    start = "git init --bare origin; git clone origin main"
    assert bash(start, tmp_path).returncode == 0
    lost = bash(look, tmp_path / "main", **env)
    assert (lost.returncode, b"::error::" in lost.stdout) == (1, True)
    assert bash(look, tmp_path / "main", **env).returncode == 0

    clone = "git clone --branch $CORPUS_BRANCH ../origin ."
    night = f"{clone}; mkdir findings history; touch history/a.json\n{save}"
    assert bash(night, tmp_path / "first", **env).returncode == 0
    bash(clone, tmp_path / "second", **env)
    assert (tmp_path / "second/findings").is_dir()
    assert (tmp_path / "second/history/a.json").exists()
