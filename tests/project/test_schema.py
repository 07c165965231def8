"""The JSON Schema of kfuzz.toml, and the keys that each kind of target takes."""

import json
import tomllib

import pytest
from helpers import ROOT
from jsonschema import Draft7Validator

from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import KERNELS, is_built_in
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.entries import TARGET_KEYS
from kfuzz.project.schema import json_schema
from kfuzz.project.user_target import UserTarget

SCHEMA = json.loads((ROOT / "kfuzz.schema.json").read_text())
CONFIGS = [
    *sorted(ROOT.glob("examples/*/kfuzz.toml")),
    *sorted(ROOT.glob("tests/release_*/samples/kfuzz.toml")),
    ROOT / "tests/release_0_1/samples/configurations/every_key.toml",
]
TARGET = '[targets.t]\nkernels = "nn.conv2d"\n'
PYTHON = f'{TARGET}python = "a:b"\n'
COMMAND = f'{TARGET}command = "runner"\n'
SOURCES = f'{TARGET}sources = "a.c"\n'
RTL = f'{TARGET}rtl = {{ simulator = "cocotb", sources = "a.sv", top = "a" }}\n'


def errors(text, schema=SCHEMA):
    return [error.message for error in Draft7Validator(schema).iter_errors(tomllib.loads(text))]


def check_target(text):
    document = tomllib.loads(text)
    entry = target_entry("t", document["targets"]["t"], document.get("presets"))
    UserTarget("t", entry, ROOT, catalogue.built_in_limits).check()


def test_the_committed_schema_is_current():
    Draft7Validator.check_schema(SCHEMA)
    generated = json_schema(KERNELS[name] for name in KERNELS if is_built_in(name))
    assert json.loads(json.dumps(generated)) == SCHEMA, "run `make docs`"


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_the_schema_accepts_the_examples(path):
    assert errors(path.read_text()) == []


@pytest.mark.parametrize(
    "text",
    [
        f'{PYTHON}accumulator_bits = 24\nper_kernel."nn.*" = {{ jit = true, rounding = "floor" }}',
        f'{RTL}layout = "NHWC"',
        '[presets.ours]\nkernels = ["nn.add"]\ncommand = ["run"]\n[targets.t]\npreset = "ours"',
    ],
)
def test_the_schema_and_the_reader_accept(text):
    assert errors(text) == []
    check_target(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{PYTHON}tiels = 3", "t.tiels: unknown key 'tiels'. Did you mean 'tiles'?"),
        (f'{TARGET}pyhton = "a:b"\narrays = "jax"', "Did you mean 'python'?"),
        (f'{COMMAND}flags = "-O2"\nsorces = "a.c"', "Did you mean 'sources'?"),
        (f'{PYTHON}flags = "-O2"', "t.flags: is for C targets, and this one is Python"),
        (f'{SOURCES}arrays = "jax"', "t.arrays: is for Python targets, and this one is C"),
        (f'{RTL}views = "strided"', "t.views: is for Python and C targets, and this one is RTL"),
        (f'{RTL}sources = "a.c"', "t.sources: is for C targets, and this one is RTL"),
        (f'{SOURCES}per_kernel."nn.*".flags = "-O2"', "flags: must be the same for all"),
        (f'{SOURCES}per_kernel."nn.*".layout = 3', '"nn.*".layout: Expected `str`'),
        (f"{PYTHON}accumulator_bits = 65", "t.accumulator_bits: is 65, but must be one of"),
        ('[targets.t]\npython = "a:b"', "needs the key kernels"),
    ],
)
def test_the_schema_and_the_reader_reject(text, message):
    assert errors(text)
    with pytest.raises(UsageError) as caught:
        check_target(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text", ["stray = 1", f"{PYTHON}stray = 1", "presets.p.stray = 1", "[[bins]]\nstray = 1"]
)
def test_the_schema_names_a_stray_key(text):
    assert any("'stray' was unexpected" in message for message in errors(text))


def test_a_key_for_building_needs_sources():
    with pytest.raises(UsageError, match=r"t\.flags: needs sources to build"):
        check_target(f'{COMMAND}flags = "-O2"')


def test_a_key_of_another_kind_may_have_its_default():
    check_target(f'{PYTHON}layout = "NCHW"\nflags = []')
    check_target(f'{COMMAND}arrays = "numpy"')


@pytest.mark.slow
def test_the_command_adds_the_settings_of_a_plugin(folder):
    folder.write(
        "mine.py",
        "import kfuzz\n"
        "kfuzz.add_kernel('my.copy', lambda x: x, inputs={'x': ('int8', (4,))},\n"
        "    settings={'mode': ('fast', 'exact')})",
    )
    folder.write("kfuzz.toml", 'plugins = "mine.py"')
    text = f'{PYTHON}mode = "exact"'
    assert errors(text)
    assert errors(text, json.loads(folder.kfuzz("schema").stdout)) == []


def test_the_manual_has_every_key():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    assert [key for key in TARGET_KEYS if f"| `{key}` |" not in manual] == []
