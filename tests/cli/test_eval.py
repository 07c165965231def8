import gzip
import json

import pytest
from helpers import USER_KERNELS, json_lines, same_tensor, tensor, vectors

from kfuzz.cli import main

CASE = {
    "kernel": "cv18xx.max_pool",
    "target": "cv183x",
    "params": {"kernel_h": 1, "kernel_w": 2},
    "inputs": {"x": tensor([1, -5, 3])},
}
LINE = json.dumps(CASE)
RESULT = {"outputs": {"y": tensor([1, 3])}}


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capfd):
    """Runs `kfuzz eval` on these bytes, in this process."""

    def run(data, name="cases.jsonl"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        monkeypatch.setattr("sys.argv", ["kfuzz", "eval", str(tmp_path / name)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        return stop.value.code, json_lines(out), err

    return run


def check_cv18xx(lines, printed):
    assert len(printed) == len(lines)
    for line, got in zip(lines, printed, strict=True):
        assert got.get("plan") == line.get("plan")
        if "refused" in line["expected"]:
            assert "refused" in got
        else:
            assert same_tensor(got["outputs"]["y"], line["expected"]["y"]), line["params"]


def test_the_model_reproduces_every_vector(folder):
    path, lines = vectors("cv18xx")
    assert len(lines) == 611
    check_cv18xx(lines, json_lines(folder.kfuzz("eval", path, "--trace").stdout))


@pytest.mark.slow
def test_the_simulator_reproduces_every_vector(folder, simulator):
    _, lines = vectors("cv18xx")
    moved = (json.dumps(line | {"target": f"sophgo-{line['target']}"}) for line in lines)
    folder.write("cases.jsonl", "\n".join(moved))
    check_cv18xx(lines, json_lines(folder.kfuzz("eval", "cases.jsonl", "--trace").stdout))


def test_the_reference_differs_from_the_vectors_only_by_the_two_defects(folder):
    path, lines = vectors("cv18xx")
    printed = json_lines(folder.kfuzz("eval", path, "--target", "reference").stdout)
    compared = 0
    for line, got in zip(lines, printed, strict=True):
        field = "ins_val" if line["kernel"] == "cv18xx.max_pool" else "ins_fp"
        if "y" in line["expected"] and not line["params"].get(field):
            assert same_tensor(got["outputs"]["y"], line["expected"]["y"])
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(("name", "count"), [("zynq-kd", 271), ("zynq-v1-v2", 300)])
def test_the_zynq_drivers_reproduce_every_vector(folder, name, count):
    path, lines = vectors(name)
    printed = json_lines(folder.kfuzz("eval", path, "--trace").stdout)
    assert len(lines) == count
    for line, got in zip(lines, printed, strict=True):
        if "fault" in line:
            assert "fault" in got
        elif "expected" in line:
            assert got["outputs"].keys() == line["expected"].keys()
            assert all(same_tensor(got["outputs"][n], y) for n, y in line["expected"].items())
        else:
            assert "outputs" in got or "defects" in line
            for job, recorded in zip(got["jobs"], line["jobs"], strict=True):
                assert (job["pe"], job["fields"]) == (recorded["pe"], recorded["fields"])
                assert job["buffers"].keys() == recorded["buffers"].keys()
                assert all(
                    same_tensor(job["buffers"][n], b) for n, b in recorded["buffers"].items()
                )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LINE,
        f"\r\n{LINE}\r\n\r\n",
        f"  \n{LINE}\n \t\n",
        LINE.upper(),
        LINE.replace('"kernel_w": 2', '"kernel_w": 2.0'),
        json.dumps(CASE | {"expected": {"y": None}, "note": "mine"}),
    ],
)
def test_files_as_people_save_them(evaluate, text):
    assert evaluate(text) == (0, [RESULT], "")


def test_one_indented_case_in_a_json_file(evaluate):
    assert evaluate(json.dumps(CASE, indent=2), "case.json") == (0, [RESULT], "")


def with_x(**fields):
    return json.dumps(CASE | {"inputs": {"x": CASE["inputs"]["x"] | fields}})


def with_params(**params):
    return json.dumps(CASE | {"params": CASE["params"] | params})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE[:-20], "not valid JSON"),
        ("[1]", "must be a JSON object"),
        ("[" * 100_000, "nested too deeply"),
        (LINE.replace("max_pool", "maxpool"), "Did you mean 'cv18xx.max_pool'"),
        (LINE.replace("cv183x", "cv183"), "Did you mean 'cv183x'"),
        (LINE.replace("params", "parms"), "Did you mean 'params'"),
        (LINE.replace("kernel_h", "kernel_w"), "kernel_w: is given twice"),
        (LINE.replace("cv183x", "os:system"), "runs no code because a file names it"),
        (json.dumps(CASE | {"target": None}), "names no target"),
        (json.dumps(CASE | {"inputs": {}}), "inputs.x: is missing"),
        (with_params(strid_h=1), "Did you mean 'stride_h'"),
        (with_params(stride_h=0), "params.stride_h: is 0"),
        (with_params(stride_h="2"), "params.stride_h: is '2'"),
        (with_params(stride_h=1.5), "params.stride_h: is 1.5"),
        (with_params(kernel_w=4), "window-fits-w"),
        (with_x(hex="0102"), "inputs.x.hex: has 2 bytes"),
        (with_x(hex="01zz03"), "inputs.x.hex"),
        (with_x(shape=[3]), "inputs.x.shape"),
        (with_x(shape=[1, 1, -1, 3]), "inputs.x.shape"),
        (with_x(dtype="int9"), "inputs.x.dtype"),
        (with_x(dtype="int16", hex="0" * 12), "inputs.x.dtype"),
        (with_x(seed=1), "exactly one of hex and seed"),
        (with_x(hex=None, seed=1, shape=[1, 10**6, 10**6, 3]), "inputs.x.shape: a tensor may have"),
        (
            with_x(hex=None, seed=1, shape=[1, 1, 999, 999])
            .replace('"kernel_h": 1', '"kernel_h": 500')
            .replace('"kernel_w": 2', '"kernel_w": 500'),
            "too large",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_line_is_named_with_its_cause(evaluate, line, message):
    status, printed, error = evaluate(f"{LINE}\n\n{line}\n")
    assert (status, printed) == (2, [RESULT])
    assert "cases.jsonl, line 3: " in error
    assert message in error


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("cases.jsonl", b"\n", "holds no case"),
        ("cases.jsonl", LINE.encode("utf-16"), "not UTF-8"),
        ("cases.jsonl.gz", gzip.compress(LINE.encode(), mtime=0)[:-12], "truncated"),
        ("cases.jsonl.gz", LINE.encode(), "Not a gzipped file"),
    ],
    ids=["empty", "utf-16", "cut", "plain"],
)
def test_a_bad_file(evaluate, name, data, message):
    status, _, error = evaluate(data, name)
    assert status == 2
    assert message in error


def test_a_fault_is_a_line_and_the_rest_go_on(folder):
    folder.write("mine.py", USER_KERNELS)
    wide = CASE | {"inputs": {"x": tensor([[[1, 2]]] * 5)}}
    folder.write("cases.jsonl", f"{json.dumps(wide)}\n{LINE}")
    printed = json_lines(folder.kfuzz("eval", "cases.jsonl", "--target", "mine:crashes").stdout)
    assert printed == [{"fault": "killed by SIGSEGV"}, RESULT]
