import json
import shutil
import subprocess
from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")


def copy_project(folder, monkeypatch):
    """Copy every sample into a user's folder, and apply the changelog's upgrade step."""
    shutil.copytree(SAMPLES, folder.path, dirs_exist_ok=True)
    plugin = (SAMPLES / "operators.py").read_text()
    folder.write("operators.py", plugin.replace("strategy={", "knobs={"))
    monkeypatch.delenv("MENDED", raising=False)
    monkeypatch.delenv("OUTCOME", raising=False)
    return folder


def read(path):
    return json.loads(path.read_text())


def assert_kept(old, new, place="the top"):
    """All that 0.1 wrote is still there. A later release may add fields, at any depth."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place} has lost {key}"
            assert_kept(value, new[key], f"{place} > {key}")
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{place} > {index}")
    else:
        assert new == old, place


def without(document, *keys):
    return {key: value for key, value in document.items() if key not in keys}


def configure(project, name):
    shutil.copy(SAMPLES / "configurations" / name, project.path / "kfuzz.toml")


def run(project, *words, cases=10, status=0):
    """Runs into the folder `out`, and returns its run.json."""
    project.kfuzz(
        "run", *words, "--cases", cases, "--seed", 1, "-j1", "--out", "out", status=status
    )
    return project.summary("out")


def kinds_now(project, names, *options):
    """Runs with these findings as its corpus, and gives the id and kind of each that still fails.

    One that fails in another way gets another id, and so is left out, as is any that is drawn.
    """
    shutil.rmtree(project.path / "corpus")
    (project.path / "corpus/findings").mkdir(parents=True)
    for name in names:
        file = SAMPLES / f"findings/{name}.json"
        shutil.copy(file, project.path / f"corpus/findings/{read(file)['id']}.json")
    run(project, *options, "--corpus", "corpus", cases=1, status=1)
    stored = kinds_then(names)
    return {each["id"]: each["kind"] for each in project.findings("out") if each["id"] in stored}


def kinds_then(names):
    findings = [read(SAMPLES / f"findings/{name}.json") for name in names]
    return {finding["id"]: finding["kind"] for finding in findings}


def kernels_run(summary, target):
    tallies = [each for each in summary["tallies"] if each["subject"]["target"] == target]
    assert all(tally["cases"] + tally["refused"] for tally in tallies)
    return sorted(tally["subject"]["kernel"] for tally in tallies)


def shell(project, command, status=0):
    done = subprocess.run(command, shell=True, cwd=project.path, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout
