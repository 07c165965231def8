"""Each format holds what the jsonl one does, for a reader that knows nothing of kfuzz."""

import json
import re
import struct

import numpy as np
import pytest
from export.support import (
    HERE,
    STRICT,
    Here,
    array,
    as_finding,
    build,
    cases,
    localparams,
    memory,
    readmemh,
    record,
    run,
    tensors,
)
from helpers import BF16, ROOT, json_lines, need

from kfuzz.core.oracle import Expected, compare
from kfuzz.export.suite import portable
from kfuzz.operators.registry import KERNELS

# Words, floats, several outputs of different types, an optional input, and bf16.
PLUGIN = r"""
import numpy as np
import kfuzz

def reference(x, bias=None, *, mode, gain):
    y = (x.astype(np.float32) * gain + (0 if bias is None else bias)).astype(x.dtype)
    return {"y": y, "count": np.arange(x.size, dtype=np.int32) - 2}

kfuzz.add_kernel(
    "my.odd",
    reference,
    inputs={"x": ("dtype", ("width",)), "bias": ("float32", ("width",))},
    optional=["bias"],
    knobs={
        "dtype": ("bfloat16", "float32"),
        "width": range(1, 9),
        "mode": ("up", "down"),
        "gain": (1.0, 0.1),
    },
)
"""


@pytest.fixture
def here(tmp_path):
    return Here(tmp_path)


def read_back(folder, kernel):
    folder.kfuzz("export", kernel, "--format", "jsonl", "--cases", 3, "--out", "s.jsonl")
    lines = cases(folder.path / "s.jsonl")
    printed = json_lines(folder.kfuzz("eval", "s.jsonl").stdout)
    assert len(lines) == 3 and [p["outputs"] for p in printed] == [c["expected"] for c in lines]

    # As findings, the same cases export again without being chosen again.
    (folder.path / "f").mkdir()
    for line in lines:
        folder.write(f"f/{line['name']}.json", as_finding(line, line["name"]))
    again = ("export", kernel, "--target", "reference", "--finding", "f", "--only-findings")
    folder.kfuzz(*again, "--format", "npz", "--out", "s.npz")
    folder.kfuzz(*again, "--format", "hex", "--width", 24, "--out", "hex")
    folder.kfuzz(*again, "--format", "c", "--out", "c")
    archive, names = np.load(folder.path / "s.npz"), localparams(folder.path / "hex")
    for line in lines:
        case, about = line["name"], json.loads(str(archive[line["name"]]))
        assert about["params"] == line["params"]
        for name, want in tensors(line).items():
            dtype = (about["inputs"] | about["outputs"])[name.partition(".")[0]]
            stored = archive[f"{case}/{name}"]
            assert record(stored.view(BF16) if dtype == "bfloat16" else stored) == want
            data = bytes.fromhex(want["hex"])
            image = memory(folder.path / "hex" / case / f"{name}.hex", 24)
            assert image == data + bytes(-len(data) % 3)
        words = readmemh(folder.path / "hex" / case / "params.hex")
        assert len(words) == names["PARAMS"]
        for name, value in line["params"].items():
            if isinstance(value, list):
                continue
            word = words[names[f"P_{name.upper()}"]].to_bytes(8, "little")
            if isinstance(value, str):
                value = names[f"V_{name}_{value}".upper()]
            assert struct.unpack("<d" if isinstance(value, float) else "<q", word) == (value,)

    need("cc")
    program = build(folder.path / "c", HERE / "mirror.c")
    outputs = "".join("".join(t["hex"] for t in c["expected"].values()) * 2 for c in lines)
    calls = run(program, input=bytes.fromhex(outputs)).split("\nvalues ")[1::2]
    for line, call in zip(lines, calls, strict=True):
        inputs = dict(re.findall(r"input (\w+) (\w+)", call))
        assert inputs == {name: t["hex"] for name, t in line["inputs"].items()}
        values = dict(word.split("=") for word in call.partition("\n")[0].split())
        for name, value in line["params"].items():
            if isinstance(value, float):
                assert values[name] == f"#{struct.pack('>d', value).hex()}"
            elif not isinstance(value, list):
                assert values[name] == str(value if isinstance(value, str) else int(value))


@pytest.mark.parametrize(
    "kernel", [k if k == "zynq.split" else pytest.param(k, marks=pytest.mark.slow) for k in KERNELS]
)
def test_every_kernel_reads_back_from_every_format(here, kernel):
    read_back(here, kernel)


@pytest.mark.slow
def test_a_users_kernel_reads_back_from_every_format(folder):
    folder.write("odd.py", PLUGIN)
    folder.write("kfuzz.toml", 'plugins = "odd.py"')
    read_back(folder, "my.odd")


def test_a_name_stays_text_in_c_and_verilog(here):
    need("cc")
    target = "a*/\n#error no /*`define ??/\\é:f"
    for format in ("c", "hex"):
        words = ("--cases", 1, "--where", "width == 1", "--target", target, "--out", format)
        here.kfuzz("export", "zynq.bypass", "--format", format, *words)
    run("cc", *STRICT, "-fsyntax-only", here.path / "c" / "kfuzz_cases.c")
    header = (here.path / "hex" / "suite.vh").read_text()
    assert all(line.startswith(("//", "localparam ")) for line in header.splitlines() if line)


@pytest.mark.parametrize("dtype", ["float16", BF16, "int8"])
def test_bounds_give_the_same_verdicts_in_the_outputs_own_type(dtype):
    dtype = np.dtype(dtype)
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    ends = (-np.inf, -1e300, -1.0001, -1e-300, 0, 0.3, 65510, np.inf, np.nan)
    for low, high in ((a, b) for a in ends for b in ends if not a > b):
        wide = Expected(np.ones_like(every), np.full(every.shape, low), np.full(every.shape, high))
        narrow = portable(wide)
        assert narrow.low is None or narrow.low.dtype == dtype
        was, now = (compare({"y": each}, {"y": every}) for each in (wide, narrow))
        assert (was and was.message) == (now and now.message), (low, high)


@pytest.mark.parametrize("target", ["zynq-v1", "zynq-v2", "zynq-kd"])
def test_hex_has_the_buffers_and_registers_that_the_repaired_driver_makes(here, target):
    words = ("--target", target, "--cases", 2, "--width", 128)
    here.kfuzz("export", "zynq.fc", "--format", "hex", *words, "--out", "s")
    names = localparams(here.path / "s")
    traces = json_lines(here.kfuzz("eval", "s/cases.jsonl", "--trace", "--fix", "all").stdout)
    for index, trace in enumerate(traces):
        job, case = trace["jobs"][0], here.path / "s" / f"case_00{index}"
        writes = [divmod(word, 2**64) for word in readmemh(case / "job0.registers.hex").values()]
        registers, image = dict(writes), memory(case / "job0.memory.hex", 128)
        prefix = "" if target == "zynq-v1" else "conv_"
        for name, value in job["fields"].items():
            assert registers[names[f"R_{prefix}{name}".upper()]] == value % 2**64
        for name, buffer in job["buffers"].items():
            address = registers[names[f"R_CONV_{name.upper()}_ADDRESS"]]
            assert image[address:].startswith(bytes.fromhex(buffer["hex"]))
        start = 0xC00 if target == "zynq-v1" else names["R_CONV_START"]
        assert [offset for offset, _ in writes[-2:]] == [start, names["R_END"]]


def test_hex_has_the_commands_and_memory_of_a_cv18xx(here):
    known = ROOT / "reports" / "known" / "max-pool-floor.json"
    words = ("--finding", known, "--only-findings", "--out", "s")
    here.kfuzz("export", "cv18xx.max_pool", "--format", "hex", *words)
    (line, *_), names = cases(here.path / "s"), localparams(here.path / "s")
    case, x = here.path / "s" / "case_000", array(line["inputs"]["x"])
    writes = [divmod(word, 2**64) for word in readmemh(case / "job0.registers.hex").values()]
    starts = [names[f"R_{command}_START"] for command in ("LOAD", "COMPUTE", "STORE")]
    assert [offset for offset, _ in writes if offset in starts] == starts
    registers = dict(writes)
    assert registers[names["R_COMPUTE_COLUMNS_KERNEL"]] == line["params"]["kernel_w"]
    address = registers[names["R_LOAD_SOURCE_ADDRESS"]]
    assert memory(case / "job0.memory.hex", 8)[address:].startswith(x.tobytes())


@pytest.mark.slow
def test_the_verilog_example_passes_and_catches_its_planted_fault(folder):
    need("iverilog", "make")
    make = (
        "make",
        "-f",
        ROOT / "examples/verilog/Makefile",
        f"KFUZZ={folder.command()[0]} -m kfuzz",
    )
    assert "100 passed, 0 failed" in run(*make, cwd=folder.path)
    folder.kfuzz("check", "build/suite", "build/outputs", "--out", "good")
    printed = run(*make, "FAULT=1", cwd=folder.path, status=2)
    wrong = re.findall(r"y\[.*\]: expected (\S+), got (\S+)", printed)
    assert wrong and all(int(got) == int(want) - 1 < 0 for want, got in wrong)
    folder.kfuzz("check", "build/suite", "build/outputs", "--out", "bad", status=1)
    assert [finding["hits"] for finding in folder.findings("bad")] == [len(wrong)]
