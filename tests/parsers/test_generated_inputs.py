"""Fuzzes kfuzz's own parsers: any input gives a result or a UsageError, in bounded time and memory.

Each function in PARSERS makes one input, and takes it as far as the commands would. An input
depends only on its parser and its number. docs/internals/contributing.md says how to run more of
them.
"""

import gzip
import io
import json
import os
import resource
import shutil
import signal
import tomllib
import traceback
import zipfile
from collections import Counter
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from random import Random

import msgspec
import pytest
from helpers import json_lines, tensor, vectors
from parsers.mutation import as_lines, as_toml, condition, damaged, mutated, spoilt
from release_0_1.support import SAMPLES

from kfuzz.cli.evaluate import evaluate
from kfuzz.core.errors import UsageError
from kfuzz.core.files import encode_json
from kfuzz.core.results import Subject, Summary
from kfuzz.engine.diagnose.replay import replay
from kfuzz.engine.finding_files import parse_finding, read_finding
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.merge_folders import merge_folders
from kfuzz.export import check, returned
from kfuzz.operators.registry import KERNELS
from kfuzz.output import finding_text, text
from kfuzz.output.reports import REPORTS
from kfuzz.project import catalogue, config_file, current
from kfuzz.project.worker import open_comparison
from kfuzz.space.solver import solve
from kfuzz.space.space import Space
from kfuzz.space.truth import truth_table
from kfuzz.space.where import read_condition

INPUTS = int(os.environ.get("KFUZZ_PARSER_INPUTS", 200))
FIRST = int(os.environ.get("KFUZZ_PARSER_FIRST", 0))
SECONDS = 20  # of this process's own time for one input, which usually takes a millisecond
MEMORY = 2**31  # bytes, on top of what the process has


@cache
def sample(name):
    """Parsed, and shared between inputs."""
    parse = {".json": json.loads, ".jsonl": json_lines, ".toml": tomllib.loads}
    return parse[Path(name).suffix]((SAMPLES / name).read_text())


def written(name, data):
    path = Path(name)
    path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is overwritten
    path.write_bytes(data)
    return path


@cache
def space_of(name):
    kernel = KERNELS[name]
    space = Space(kernel.signature, kernel.limits)
    knobs = space.knobs.values()
    words = [word for knob in knobs if isinstance(knob.default, str) for word in knob.values]
    points = [kernel.strategy.sample(space, Random(seed), 40) for seed in range(3)]
    return space, points, (sorted(space.sources), words, list(kernel.signature.lists))


def conditions(rng):
    space, points, terms = space_of(rng.choice(("nn.conv2d", "nn.matmul", "zynq.conv")))
    read = read_condition(condition(rng, *terms), space)
    read.holds(points[0])
    truth_table([read, read.negated], points)
    if facts := solve(space.narrowed(read), rng.choice(points), rng):
        assert read.holds(facts), f"{read} is false of the case that was made to meet it"


@cache
def valid_cases():
    lines = [*sample("cases/typed.jsonl"), sample("findings/conv2d.json")["case"]]
    for name in ("cv18xx", "zynq-kd", "zynq-v1-v2"):
        smallest = sorted(vectors(name)[1], key=lambda line: -len(str(line["inputs"])))
        lines += {line["kernel"]: line for line in smallest}.values()
    lines.append({"kernel": "nn.matmul", "inputs": dict.fromkeys("ab", tensor([1], "float32"))})
    return [{"target": "reference"} | line | {"expected": None} for line in lines]


def case_files(rng):
    data = spoilt(rng, rng.choice(valid_cases()))
    if rng.random() < 0.05:
        path = written("cases.jsonl.gz", damaged(rng, gzip.compress(data, mtime=0)))
    else:
        path = written("cases.jsonl", data)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        evaluate(path)


@cache
def empty_summary():
    return msgspec.convert(sample("run/run.json") | {"tallies": []}, Summary)


def findings(rng):
    names = ("vendor", "vendor-jobs", "conv2d", "against", "split", "scale-pair", "after")
    valid = sample(f"findings/{rng.choice(names)}.json")
    finding = read_finding(written("finding.json", spoilt(rng, valid)))
    merge = Merge()
    merge.add_finding(finding)
    merge.add_finding(parse_finding(valid | {"id": "twin"}))
    encode_json(merge.findings())
    finding_text.describe(finding)
    rng.choice(list(REPORTS.values()))(empty_summary(), [finding])
    target = finding.target if finding.target in catalogue.MODELS else "reference"
    defects = finding.defects and tuple(finding.defects)
    replay(open_comparison(Subject(finding.case.kernel, target, None, defects)), finding)


@cache
def valid_run():
    run = sample("run/run.json")
    tallies = [
        tally | {key: dict(list(tally[key].items())[:3]) for key in ("bins", "hits")}
        for tally in run["tallies"]
    ]
    fixed = [sample("findings/crash.json")]
    return run | {"tallies": tallies, "fixed": fixed, "shard": "1/2", "new": [], "known": []}


def runs(rng):
    shutil.rmtree("out", ignore_errors=True)
    written("run.json", spoilt(rng, valid_run()))
    reports = dict([rng.choice(list(REPORTS.items()))])
    summary, found = merge_folders([Path()], Path("out"), None, reports)
    list(text.report(summary, found, Path("out")))


@cache
def valid_configurations():
    """Without plugins, since to import one is to run the code that it names."""
    every = sample("configurations/every_key.toml")
    tables = [each for each in every["targets"].values() if "my." not in str(each["kernels"])]
    board = every["targets"]["board"] | {"kernels": "nn.matmul", "tiles": {"m": [2, 4], "n": 2}}
    shared = sample("configurations/pyproject.toml")["tool"]["kfuzz"]
    top = {"corpus": "corpus", "accepted": "accepted"}
    return [shared, *(top | {"targets": {"mine": table}} for table in (*tables, board))]


def configurations(rng):
    path = written("kfuzz.toml", spoilt(rng, rng.choice(valid_configurations()), as_toml))
    catalogue.USER_TARGETS.clear()
    current._project.__wrapped__(path.resolve())
    catalogue.check_none_is_broken()


SUITES = {
    "suites/conv.jsonl": "returned/conv.jsonl",
    "suites/pool.npz": "returned/pool.npz",
    "suites/hex": "returned/hex",
}


def spoilt_file(rng, name):
    data = (SAMPLES / name).read_bytes()
    if name.endswith(".json"):
        return spoilt(rng, sample(name))
    if name.endswith(".jsonl"):
        return spoilt(rng, sample(name), as_lines)
    if name.endswith(".npz") and rng.random() < 0.7:  # inside, where no checksum gives it away
        archive = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(archive, "w") as new:
            chosen = rng.choice(old.namelist())
            for each in old.namelist():
                member = old.read(each)
                new.writestr(each, spoilt_array(rng, member) if each == chosen else member)
        return archive.getvalue()
    return damaged(rng, data)


def spoilt_array(rng, data):
    if rng.random() < 0.5:
        return damaged(rng, data)
    kinds = ("<u2", "|i1", ">f4", "|V2", "|V0", "|O", "<U1", "|b1", "<c8", "<M8[s]", [["a", "<u2"]])
    header = {"descr": rng.choice(kinds), "fortran_order": False, "shape": [1, 1, 1, 2]}
    header = mutated(rng, header) if rng.random() < 0.5 else header
    line = repr({k: tuple(v) if k == "shape" and type(v) is list else v for k, v in header.items()})
    encoded = line.encode()
    return data[:8] + len(encoded).to_bytes(2, "little") + encoded + bytes(64)


@cache
def valid_suite(name):
    return check.read_suite(SAMPLES / name)


@cache
def reference_for(kernel):
    return open_comparison(Subject(kernel, "reference"))


def judged(kernel, suite, outputs):
    came = returned.read(outputs, suite, suite.manifest.width)
    encode_json(check.judge(reference_for(kernel.name), suite, came.outcomes, None, 0.9))


def returned_outputs(rng):
    suite, outputs = rng.choice(list(SUITES.items()))
    if outputs.endswith("hex"):
        path = Path("hex")
        path.mkdir(exist_ok=True)
        written("hex/case_000.y.hex", spoilt_file(rng, f"{outputs}/case_000.y.hex"))
    else:
        path = written(Path(outputs).name, spoilt_file(rng, outputs))
    judged(*valid_suite(suite), path)


def suites(rng):
    name = rng.choice(("suites/conv.jsonl", "suites/pool.npz"))
    files = [name, f"{name}.manifest.json"]
    chosen = rng.choice(files)
    for each in files:
        data = spoilt_file(rng, each) if each == chosen else (SAMPLES / each).read_bytes()
        written(Path(each).name, data)
    judged(*check.read_suite(Path(Path(name).name)), SAMPLES / SUITES[name])


PARSERS = (conditions, case_files, findings, runs, configurations, returned_outputs, suites)


class TookTooLong(BaseException):
    """No `except Exception` on its way out can take it for something else."""


def _time_is_up(*_):
    raise TookTooLong


@contextmanager
def capped():
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, _time_is_up)
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + MEMORY, limits[1]))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize("parser", PARSERS)
def test_any_input_gives_a_result_or_a_usage_error(parser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(config_file, "start", tmp_path)
    monkeypatch.setattr(catalogue, "USER_TARGETS", {})
    monkeypatch.setattr(catalogue, "BROKEN_TARGETS", {})
    ends, faults = Counter(), {}
    with capped():
        for number in range(FIRST, FIRST + INPUTS):
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                parser(Random(f"{parser.__name__} {number}"))
                ends["results"] += 1
            except UsageError:
                ends["usage errors"] += 1
            except (Exception, TookTooLong) as error:
                ends["faults"] += 1
                frames = traceback.extract_tb(error.__traceback__)
                ours = [each for each in frames if "/kfuzz/" in each.filename] or frames
                place = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
                faults.setdefault(place, f"input {number}: {place}: {ascii(str(error))[:200]}")
    print(f"{parser.__name__}: {dict(ends)}")
    assert not faults, "\n".join(faults.values())
    # Inputs that were all turned away at the door would test nothing behind it.
    assert INPUTS < 100 or min(ends["results"], ends["usage errors"]) > INPUTS // 50
