"""Live RTL: mistakes that are explained before any simulator runs."""

import pytest

TARGET = '[targets.unit]\nkernels = ["nn.matmul"]\n'
RTL = '[targets.unit.rtl]\nsimulator = "Verilator"\nsources = "unit.sv"\ntop = "unit"\n'


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sim verilater", "Did you mean 'verilator'?"),
        ("--sim cocotb --interface apb", "unknown interface 'apb'"),
        ("--interface stream", "needs --sim"),
        ("--sim cocotb --language python", "cannot be used with"),
        ("--sim cocotb --example rtl", "give it alone"),
        ("--sim cocotb nn.add nn.mul", "takes one kernel"),
    ],
)
def test_init_explains_a_bad_combination(folder, words, message):
    assert message in folder.kfuzz("init", *words.split(), status=2).stderr
    assert not list(folder.path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TARGET + RTL + "supports = []", "rtl.supports: is a key of the target, so it goes above"),
        (TARGET + 'top = "unit"\n' + RTL, "top: belongs under [targets.unit.rtl]"),
        (TARGET + 'python = "a:b"\n' + RTL, "python: is for Python targets, and this one is RTL"),
        (TARGET + RTL + 'max_cycles = "9 * wrok"', "Did you mean 'work'?"),
        (TARGET + RTL + 'max_cycles = "dtype"', "must give a number"),
        (TARGET + RTL + 'testbench = "bench"', "must be file.py:function"),
    ],
)
def test_a_bad_key_is_explained(folder, text, message):
    folder.write("kfuzz.toml", text)
    assert message in folder.kfuzz("run", status=2).stderr


@pytest.mark.parametrize(("name", "package"), [("Verilator", "verilator"), ("cocotb", "iverilog")])
def test_a_missing_simulator_comes_with_how_to_install_it(folder, monkeypatch, name, package):
    folder.write("kfuzz.toml", TARGET + RTL.replace("Verilator", name))
    monkeypatch.setenv("PATH", str(folder.path))
    assert f"apt install {package}." in folder.kfuzz("run", status=2).stderr


def test_a_kernel_of_the_users_may_have_a_setting_named_rtl(folder):
    folder.write(
        "mine.py",
        """
import kfuzz

kfuzz.add_kernel(
    "my.copy",
    lambda x: x,
    inputs={"x": ("int8", ("n",))},
    knobs={"n": range(1, 9)},
    settings={"rtl": ("old", "new")},
)

def copy(x):
    return x.copy()
""",
    )
    target = '[targets.unit]\nkernels = ["my.copy"]\npython = "mine:copy"\nrtl = "new"\n'
    folder.write("kfuzz.toml", f'plugins = ["mine"]\n{target}')
    assert "my.copy" in folder.kfuzz("list").stdout
