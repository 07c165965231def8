"""Live RTL: what kfuzz finds in a design, on both simulators."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, clean_environment, need, need_module

pytestmark = pytest.mark.slow

FAULTS = (
    "none asserts fatal unset floats hangs finishes ignores_ready minds_gaps spare_word unset_valid"
)
TESTBENCH = """
import numpy as np

async def run(design, a, b):
    design["fault"] = {fault}
    y = await design.stream({{"s_axis": np.stack([a, b], 1)}}, "m_axis", (len(a), 2))
    return y[:, 0]
"""
SETTINGS = """
[targets.unit]
kernels = ["nn.maximum"]
supports = ["dtype == int8", "a_shape_len == b_shape_len == 1", "a_shape_1 == b_shape_1 <= 8"]

[targets.unit.rtl]
simulator = "{simulator}"
sources = ["max imum.sv"]
include = ["headers"]
top = "maximum"
max_cycles = "20 + 2 * outputs"
"""
WIRES = """
module wires #(parameter N = 1) (
    input ck, vld, output rdy, input [N-1:0] low, high, output reg got, output reg [2*N-1:0] both
);
  assign rdy = 1;
  always @(posedge ck) {got, both} <= {vld, low, high};
endmodule
"""
WIRES_TESTBENCH = """
async def run(design, x):
    words = {("vld", "rdy", "low", "high"): ([x.ravel()[3:]], [x.ravel()[:3]])}
    return await design.stream(words, ("got", None, "both"), (1, 6), signed=False)
"""
WIRES_SETTINGS = """
[targets.wires]
kernels = ["nn.max_pool2d"]
supports = ["dtype == float32", "footprint == width == outputs == 6", "taps == 1"]

[targets.wires.rtl]
simulator = "{simulator}"
sources = ["*.sv"]
top = "wires"
parameters = {{ N = 96 }}
clock = "ck"
reset = false
"""
RUN = ("run", "-j1", "--seed", 1, "--out", "out", "--cases")


def need_simulator(name):
    if name == "verilator":
        return need("verilator", "c++")
    need_module("cocotb")
    return need("iverilog")


@pytest.fixture(params=["verilator", "cocotb"])
def simulator(request):
    need_simulator(request.param)
    return request.param


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture
def unit(folder, simulator, builds):
    """The project of faulty/maximum.sv, with no fault turned on."""
    folder.path /= "a project"
    (folder.path / "headers").mkdir(parents=True)
    (folder.path / ".kfuzz").symlink_to(builds)  # so that the design is compiled once
    shutil.copy(ROOT / "tests/targets/faulty/maximum.sv", folder.path / "max imum.sv")
    folder.write("headers/floor.vh", "`define FLOOR -128\r\n")
    folder.write("kfuzz.toml", SETTINGS.format(simulator=simulator))
    turn_on(folder, "none")
    return folder


def turn_on(folder, fault):
    folder.write("testbench.py", TESTBENCH.format(fault=FAULTS.split().index(fault)))


def edit(folder, name, old, new):
    text = (folder.path / name).read_text()
    assert old in text
    folder.write(name, text.replace(old, new))


def waveform(folder, replayed):
    (name,) = re.findall(r"^  waveform (.*)", replayed.stdout, re.MULTILINE)
    return (folder.path / name).read_text()


def values_of(vcd, signal):
    code = re.search(rf"\$var \w+ +\d+ (\S+) {signal}\b", vcd)[1]
    return re.findall(rf"^b?([01xz]+) ?{re.escape(code)}$", vcd, re.MULTILINE)


@pytest.mark.parametrize(
    ("fault", "kind", "words", "pairs"),
    [
        ("asserts", "assertion", ":32: no room for pair 3", 4),
        ("unset", "undefined", "decides 1 of 4 elements of y, first y[3]", 4),
        ("hangs", "hang", "after 28 cycles, waiting for s_axis_tready, having sent 3 of 4", 4),
        ("minds_gaps", "mismatch", "right without stalls, but wrong with them", 2),
    ],
)
def test_a_fault_is_shrunk_and_the_search_goes_on(unit, fault, kind, words, pairs):
    turn_on(unit, fault)
    unit.kfuzz(*RUN, 30, status=1)
    (finding,) = unit.findings("out")
    assert (finding["kind"], finding["shrunk"], finding["repeats"]) == (kind, True, True)
    assert words in finding["message"]
    assert finding["case"]["inputs"]["a"]["shape"] == [pairs]
    assert finding["build"]["flags"].endswith("maximum -Iheaders")
    (tally,) = unit.summary("out")["tallies"]
    assert tally["cases"] + tally["refused"] >= 30
    replayed = unit.kfuzz("replay", "out", status=1)
    assert words in replayed.stdout
    assert replayed.stderr.startswith("took pair 0\n")
    # The last count in the waveform shows that it is of the shrunk case.
    assert int(values_of(waveform(unit, replayed), "count")[-1], 2) in (pairs - 1, pairs)


FOUR_PAIRS = (
    '{"kernel": "nn.maximum", "params": {}, "inputs": {'
    '"a": {"dtype": "int8", "shape": [4], "hex": "01020304"}, '
    '"b": {"dtype": "int8", "shape": [4], "hex": "05000500"}}}\n'
)


@pytest.mark.parametrize(
    ("fault", "on_verilator", "on_cocotb"),
    [
        ("none", "05020504", None),
        ("fatal", ":33: cannot go on", None),
        ("finishes", "the simulation ended before the testbench did", None),
        ("ignores_ready", "only with stalls: m_axis_tdata changed", None),
        ("spare_word", "m_axis_tvalid offers more words", None),
        ("floats", "05020500", "an X or Z on m_axis_tdata decides 1 of 4"),
        ("unset_valid", "a value that was never set decides", "m_axis_tvalid is X or Z in cycle"),
    ],
)
def test_each_way_to_fail_is_named(unit, simulator, fault, on_verilator, on_cocotb):
    turn_on(unit, fault)
    unit.write("cases.jsonl", 2 * FOUR_PAIRS)
    words = on_cocotb if on_cocotb and simulator == "cocotb" else on_verilator
    printed = unit.kfuzz("eval", "cases.jsonl", "--target", "unit", status=None).stdout
    first, second = printed.splitlines()
    assert words in first
    assert second == first


def test_what_one_case_leaves_in_a_memory_does_not_hide_an_x_from_the_next(unit):
    edit(unit, "testbench.py", "] = 0", "] = 3 if a[0] == 2 else 0")
    unit.write("cases.jsonl", FOUR_PAIRS + FOUR_PAIRS.replace("01020304", "02020304"))
    printed = unit.kfuzz("eval", "cases.jsonl", "--target", "unit", status=None).stdout
    first, second = printed.splitlines()
    assert "05020504" in first
    assert "decides 1 of 4 elements" in second


@pytest.mark.parametrize("simulator", ["verilator"], indirect=True)
def test_logic_that_never_settles_is_a_finding(unit):
    loop = "wire loop = fault == 15 && !loop;\n  assign s_axis_tready = loop ||"
    edit(unit, "max imum.sv", "assign s_axis_tready =", loop)
    edit(unit, "testbench.py", "] = 0", "] = 15 if a[0] == 1 else 0")
    unit.write("cases.jsonl", FOUR_PAIRS + FOUR_PAIRS.replace("01020304", "02020304"))
    printed = unit.kfuzz("eval", "cases.jsonl", "--target", "unit", status=None).stdout
    first, second = printed.splitlines()
    assert "the logic does not settle" in first
    assert "05020504" in second


def evaluated(unit):
    unit.write("cases.jsonl", FOUR_PAIRS)
    return unit.kfuzz("eval", "cases.jsonl", "--target", "unit", status=None).stdout


def test_an_assertion_is_seen_in_mid_line_and_the_designs_own_words_are_none(unit):
    prints = '$display("ERROR: count:0: so far"); $write(".");\n      assert (now != ASSERTS)'
    edit(unit, "max imum.sv", "assert (now != ASSERTS)", prints)
    assert "05020504" in evaluated(unit)
    turn_on(unit, "asserts")
    assert "no room for pair 3" in evaluated(unit)


def test_a_register_with_a_delay_behind_a_gated_clock_gets_its_asynchronous_reset(unit):
    gated = """logic is_open, stopped;
  always @* if (!clk) is_open = s_axis_tvalid;
  wire gated = clk & is_open;
  always @(posedge gated or negedge rst_n) if (!rst_n) stopped <= #1 0; else stopped <= #1 stopped;
  assign s_axis_tready = !stopped &&"""
    edit(unit, "max imum.sv", "assign s_axis_tready =", gated)
    edit(unit, "max imum.sv", "module maximum", "`resetall\nmodule maximum")
    assert "05020504" in evaluated(unit)


def test_a_float_or_a_wide_word_crosses_a_port_unchanged(folder, simulator):
    folder.write("wires.sv", WIRES)
    folder.write("testbench.py", WIRES_TESTBENCH)
    folder.write("kfuzz.toml", WIRES_SETTINGS.format(simulator=simulator))
    assert "20 cases checked and 0 refused" in folder.kfuzz(*RUN, 20).stdout


@pytest.mark.parametrize("bits", ["[N-5:-4]", "[-4:N-5]", "[0:N-1]"])
def test_a_port_may_have_any_range(folder, simulator, bits):
    folder.write("wires.sv", WIRES.replace("input [N-1:0]", f"input signed {bits}"))
    folder.write("testbench.py", WIRES_TESTBENCH)
    folder.write("kfuzz.toml", WIRES_SETTINGS.format(simulator=simulator))
    assert "5 cases checked and 0 refused" in folder.kfuzz(*RUN, 5).stdout


@pytest.mark.parametrize("width", [8, 40, 100])  # Verilator has a function for each size of word
def test_an_assigned_x_that_decides_an_output_is_undefined(unit, width):
    held = f"""logic [{width - 1}:0] held;
  always @(posedge clk) if (takes && count == 3) held <= 'x; else if (takes) held <= 0;
  assign m_axis_tdata = {{8'b0, result ^ {{8{{|held}}}}}};
  //"""
    edit(unit, "max imum.sv", "assign m_axis_tdata ", held)
    assert "decides 1 of 4 elements of y, first y[3]" in evaluated(unit)


def test_an_edit_to_a_header_or_the_testbench_takes_effect(unit):
    def identity():
        return unit.summary("out")["targets"]["unit"]["build"]

    unit.kfuzz(*RUN, 10)
    first = identity()
    unit.write("headers/floor.vh", "`define FLOOR -127\n")
    unit.write(
        "cases.jsonl", FOUR_PAIRS.replace("01020304", "80020304").replace("05000500", "80000500")
    )
    assert "81020504" in unit.kfuzz("eval", "cases.jsonl", "--target", "unit").stdout
    unit.write("headers/floor.vh", "`define FLOOR -128\r\n")
    edit(unit, "testbench.py", "y[:, 0]", "y.T[0]")
    unit.kfuzz(*RUN, 10)
    assert identity()["code"] == first["code"]
    assert identity()["testbench"] != first["testbench"]


def test_a_mistake_in_the_project_is_explained(unit):
    for name, old, new, words in [
        ("max imum.sv", "endmodule", "wire wire;\nendmodule", "syntax error"),
        ("max imum.sv", "floor.vh", "flour.vh", "flour.vh"),
        ("kfuzz.toml", 'top = "maximum"', 'top = "minimum"', "minimum"),
        ("kfuzz.toml", "top =", "parameters = { WIDE = 1 }\ntop =", "WIDE"),
        ("kfuzz.toml", "top =", 'clock = "clock"\ntop =', "Did you mean 'clk'?"),
        ("testbench.py", "async def", "def", "cannot import testbench.py: SyntaxError"),
        ("testbench.py", "a, b)", "a, b, output)", "Did you mean 'outputs'?"),
        ("testbench.py", '"fault"', '"faults"', "testbench.py, line 5: unknown port 'faults'"),
        ("testbench.py", "] = 0", "] = 16", "16 does not fit in 4 bits of fault"),
    ]:
        before = (unit.path / name).read_text()
        edit(unit, name, old, new)
        assert words in unit.kfuzz(*RUN, 5, status=2).stderr
        unit.write(name, before)


def test_a_testbench_may_use_cocotb_itself(folder):
    need_simulator("cocotb")
    folder.kfuzz("init", "nn.maximum", "--sim", "cocotb")
    edit(
        folder,
        "testbench.py",
        "import numpy",
        "from cocotb.triggers import RisingEdge\nimport numpy",
    )
    edit(folder, "testbench.py", "    job =", "    await RisingEdge(design.dut.clk)\n    job =")
    folder.kfuzz(*RUN, 5)
    edit(folder, "testbench.py", "dut.clk", "dut.out_valid")
    folder.write("cases.jsonl", FOUR_PAIRS)
    printed = folder.kfuzz("eval", "cases.jsonl", "--target", "mine", status=None).stdout
    assert "no result after 1256 cycles" in printed


@pytest.mark.parametrize(
    ("kernel", "simulator_name", "interface"),
    [
        ("nn.conv2d", "Verilator", "Memory-Mapped"),
        ("nn.add", "verilator", "stream"),
        ("cv18xx.depthwise", "verilator", "stream"),
        ("nn.matmul", "cocotb", "memory-mapped"),
        *((kernel, "cocotb", "stream") for kernel in ("nn.fully_connected", "nn.mul")),
        *(
            (f"{family}.avg_pool{end}", "cocotb", "stream")
            for family, end in [("nn", "2d"), ("cv18xx", "")]
        ),
        *((kernel, "cocotb", "stream") for kernel in ("nn.max_pool2d", "cv18xx.max_pool")),
        ("cv18xx.depthwise_same", "cocotb", "stream"),
    ],
)
def test_a_starter_passes_as_it_stands(folder, kernel, simulator_name, interface):
    need_simulator(simulator_name.lower())
    folder.kfuzz("init", kernel, "--sim", simulator_name, "--interface", interface)
    files = [each.read_text() for each in folder.path.iterdir()]
    assert sum(text.count("YOUR DESIGN GOES HERE") for text in files) == 1
    cases = 15 if simulator_name == "cocotb" else 100
    assert f"{cases} cases checked and 0 refused" in folder.kfuzz(*RUN, cases).stdout


def test_a_byte_order_mark_is_named(folder):
    need_simulator("cocotb")
    folder.kfuzz("init", "nn.maximum", "--sim", "cocotb")
    # Some releases of Icarus read such a file, so this one lacks the top module as well.
    folder.write("top.sv", "module other; endmodule\n")
    assert "byte order mark" not in folder.kfuzz(*RUN, 1, status=2).stderr
    folder.write("top.sv", "\ufeffmodule other; endmodule\n")
    assert "top.sv begins with a byte order mark" in folder.kfuzz(*RUN, 1, status=2).stderr


def test_a_bus_error_is_a_finding(folder):
    need_simulator("cocotb")
    folder.kfuzz("init", "nn.maximum", "--sim", "cocotb", "--interface", "memory-mapped")
    edit(folder, "testbench.py", "0x2000", "0x3000")
    folder.write("cases.jsonl", FOUR_PAIRS)
    printed = folder.kfuzz("eval", "cases.jsonl", "--target", "mine", status=None).stdout
    assert "s_axi_rresp is 3 for address 0x3000" in printed


def test_a_starter_without_a_stand_in_does_not_pass(folder):
    need_simulator("cocotb")
    assert "has no stand-in" in folder.kfuzz("init", "nn.softmax", "--sim", "cocotb").stdout
    assert "top.sv has no design yet" in folder.kfuzz(*RUN, 5, status=2).stderr


def test_the_guide_finds_replays_mends_and_passes(folder):
    need_simulator("verilator")
    guide = (ROOT / "docs/guides/testing-rtl.md").read_text()
    example = guide.partition("## A whole example")[2].partition("\n## ")[0]
    commands = iter(re.findall(r"^\$ (.*)", example, re.MULTILINE))
    environment = clean_environment()
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"

    def next_command(status=0):
        options = {"cwd": folder.path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(next(commands), shell=True, **options)
        assert done.returncode == status, done
        return done

    assert "systolic.sv" in next_command().stdout
    assert "needs    m > 1 and n % 4 != 0" in next_command(status=1).stdout
    assert values_of(waveform(folder, next_command(status=1)), "cell_index")[-2] == "00000001"
    next_command()
    assert next_command().stdout.startswith("FIXED")
    assert "No new finding" in next_command().stdout
    assert " passed" in next_command().stdout
    assert not list(commands)
