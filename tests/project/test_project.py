"""A user's own project: `kfuzz init`, the examples, kfuzz.toml, building, and the Python API."""

import json
import os
import re
import subprocess

import pytest
from helpers import ROOT, need, tensor

import kfuzz
from kfuzz.operators.built_in import MODULE_OF

slow = pytest.mark.slow
RUN = ("run", "-j1", "--seed", 1, "--out", "out", "--cases")
POOL = '[targets.pool]\nkernels = ["cv18xx.max_pool"]\npython = "pooling.py:max_pool"\n'
BYTES = f'{POOL}supports = "dtype == uint8"\n'
IN_C = '[targets.c]\nkernels = "nn.conv2d"\nsources = "a.c"\n'


def edit(folder, name, old, new):
    text = (folder.path / name).read_text()
    assert old in text
    folder.write(name, text.replace(old, new))


@pytest.fixture
def pooling(folder):
    folder.kfuzz("init", "--example", "python")
    return folder


@pytest.mark.slow
def test_the_tutorial(folder):
    folder.kfuzz("init", "--example", "depthwise")
    folder.kfuzz(*RUN, 100, status=1)
    (finding,) = folder.findings("out")
    assert finding["case"]["inputs"]["x"]["shape"] == [1, 9, 1, 1]
    assert set(finding["trigger"]["needs"]) == {"has_bias", "channels > 8", "channels % 8 != 0"}
    assert "-fsanitize=address,undefined" in finding["build"]["flags"]
    folder.kfuzz("replay", "out", status=1)
    old, new = re.findall(
        r"^[-+] +(int32_t .*)", (ROOT / "docs/guides/tutorial.md").read_text(), re.M
    )
    edit(folder, "depthwise.c", old, new)
    assert "FIXED" in folder.kfuzz("replay", "out").stdout
    folder.kfuzz(*RUN, 200)


@pytest.mark.parametrize(("example", "need"), [("python", "pad_"), ("operator", "width > 4")])
@slow
def test_the_other_examples_find_their_fault_under_pytest(folder, example, need):
    folder.kfuzz("init", "--example", example)
    folder.pytest("-n2", "--kfuzz-seed=1", "--kfuzz-cases=200", "--kfuzz-out=out", status=1)
    (finding,) = folder.findings("out")
    assert need in " ".join(finding["trigger"]["needs"])
    command, *words = finding["replay"].split()
    getattr(folder, command)(*words, status=1)


@pytest.mark.parametrize(
    "words",
    [
        *((kernel,) for kernel in MODULE_OF if kernel.startswith("cv18xx.")),
        ("nn.conv2d",),
        ("nn.softmax", "--language", "C++"),
        ("--language", "C++"),
        ("zynq.conv", "--language", "python"),
        ("nn.max_pool2d", "--board", "qemu-m55"),
    ],
    ids="-".join,
)
@slow
def test_what_init_writes_passes(folder, words):
    need(*["arm-none-eabi-gcc", "qemu-system-arm"] * ("--board" in words))
    folder.kfuzz("init", *words)
    folder.kfuzz(*RUN, 300)
    assert folder.summary("out")["cases"] == 300


@slow
def test_a_starter_without_a_stand_in_builds_and_says_what_it_lacks(folder):
    folder.kfuzz("init", "zynq.conv")
    assert "does not call a kernel yet" in folder.kfuzz(*RUN, 10, status=2).stderr


def test_init_overwrites_nothing(folder):
    folder.write("adapter.c", "mine")
    assert "adapter.c: already here" in folder.kfuzz("init", status=2).stderr
    assert [(f.name, f.read_text()) for f in folder.path.iterdir()] == [("adapter.c", "mine")]


@slow
def test_objects_are_kept_until_their_source_or_a_header_changes(folder):
    folder.kfuzz("init", "--example", "depthwise")
    folder.write("cc", '#!/bin/sh\necho "$@" >> log\nexec cc "$@"')
    (folder.path / "cc").chmod(0o755)
    edit(folder, "kfuzz.toml", "layout", 'compiler = "./cc"\nlayout')

    def compiled(status=0):
        folder.write("log", "")
        done = folder.kfuzz("build", status=status)
        # With -### the compiler only says what it would do.
        calls = [
            line for line in (folder.path / "log").read_text().split("\n") if "-###" not in line
        ]
        return sorted(re.findall(r"-c \S*?(\w+)\.c", "\n".join(calls))), done

    assert len(compiled()[0]) == 5
    assert compiled()[0] == []
    edit(folder, "depthwise.h", "#include <stdint.h>", "#include <stdint.h>\n")
    os.utime(folder.path / "depthwise.h", (0, 0))
    assert compiled()[0] == ["adapter", "depthwise"]
    edit(folder, "adapter.c", "return KFUZZ_OK", "return KFUZZ_FINE")
    assert re.search(r"adapter.c:\d+:\d+: error: .*KFUZZ_FINE", compiled(status=2)[1].stderr)


@pytest.mark.parametrize("library", ["libdw.a", "libdw.so"])
@slow
def test_a_prebuilt_library(folder, library):
    folder.kfuzz("init", "--example", "depthwise")
    script = "cc -O2 -fPIC -c depthwise.c; ar rc libdw.a depthwise.o; cc -shared -o libdw.so *.o"
    subprocess.run(["sh", "-ec", script], cwd=folder.path, check=True)
    edit(folder, "kfuzz.toml", ', "depthwise.c"]', f']\nlink = "./{library}"')
    folder.kfuzz(*RUN, 100, status=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("corpse = 'x'", "corpse: unknown key 'corpse'. Did you mean 'corpus'?"),
        ("[targets.a", "is not valid TOML"),
        ("[targets.a]\nkernel = 'nn.conv2d'", "targets.a: needs the key kernels"),
        ("[targets.a]\nkernels = 'conv2d'\npython = 'a:b'", "targets.a.kernels: unknown kernel"),
        ("[targets.a]\nkernels = 'nn.*'", "targets.a: needs one of python, sources and command"),
        (POOL.replace("pool]", "torch]"), "targets.torch: is the name of a built-in"),
        (f"{POOL}tiels = 3", "targets.pool.tiels: unknown key 'tiels'. Did you mean 'tiles'?"),
        (f"{POOL}tiles.chanels = 3", "targets.pool.tiles.chanels: unknown name"),
        (f"{POOL}timeout = '3s'", "targets.pool.timeout: Expected `float"),
        (f"{POOL}supports = 'strid_h < 3'", "targets.pool.supports: unknown name"),
        (f"{POOL}layout = 'NHWC'", "targets.pool.layout: is for C and RTL targets"),
        (f"{POOL}rounding = 'single'", "targets.pool.rounding: applies only to nn."),
        (f"{POOL}limits = 'zynq-v1'", "targets.pool.limits: zynq-v1 cannot run"),
        (f"{IN_C}rounding = 'up'", "targets.c.rounding: is 'up', but must be one of double"),
        (f"{IN_C}align.x = 3", "targets.c.align: 3 is not a power of two"),
        (f"{IN_C}overread.weights = 3", "targets.c.overread: unknown buffer 'weights'"),
        (f"{IN_C}command = 'ssh board ./runner'", "targets.c.command: would not run"),
        (IN_C, "targets.c.sources: 'a.c' matches no"),
        (f"{POOL}[[known]]\ntarget = 'pool'", "known[0]: Object missing required field `kernel`"),
        (f"{POOL}plugins = 'a.py'", "targets.pool.plugins: belongs at the top"),
        (f"{POOL}supports = ['stride_h > 3', 'stride_h < 2']", "within what pool supports"),
        (
            "[targets.a]\nkernels = '*.max_pool*'\npython = 'a:b'\nsupports = 'dtype == float3'",
            "(for cv18xx.max_pool)",
        ),
        ("plugins = ['absent.py']", "plugins: cannot import 'absent.py'"),
    ],
)
def test_a_mistake_names_its_key(folder, text, words):
    folder.write("kfuzz.toml", text)
    assert words in folder.kfuzz("run", status=2).stderr


def test_a_configuration_as_people_type_it(pooling):
    (pooling.path / "kfuzz.toml").unlink()
    text = BYTES.replace("[targets.pool]", "[tool.kfuzz.Targets.Pool]").replace("supp", "Supp")
    (pooling.path / "pyproject.toml").write_text(
        f"\ufeff{text}tiles.Channels = 5\n", newline="\r\n"
    )
    pooling.path /= "below"
    pooling.path.mkdir()
    pooling.kfuzz(*RUN, 30, "--where", "pad_left == pad_right")
    (tally,) = pooling.summary("out")["tallies"]
    assert tally["subject"]["target"] == "pool"
    assert "channels == 5 + 1" in tally["bins"]


@pytest.mark.slow
def test_a_known_finding_fails_no_run_and_hides_no_other(pooling):
    known = '[[known]]\nkernel = "cv18xx.*"\ntarget = "pool"\nreason = "ticket 7"\nwhere = "{}"'
    pooling.write("kfuzz.toml", BYTES + known.format("pad_left != pad_right"))
    pooling.kfuzz(*RUN, 60)
    assert [(f["known"], f["reason"]) for f in pooling.findings("out")] == [
        (["accepted"], "ticket 7")
    ]
    pooling.write("kfuzz.toml", BYTES + known.format("pad_left < pad_right"))
    pooling.kfuzz(*RUN, 60, status=1)
    (new,) = [finding for finding in pooling.findings("out") if not finding["known"]]
    assert new["facts"]["pad_left"] > new["facts"]["pad_right"]


@pytest.mark.parametrize("command", ["replay", "shrink", "eval"])
def test_a_finding_cannot_make_kfuzz_run_anything(folder, command):
    gift = folder.path / "gift"
    gift.mkdir()
    (gift / "trap.py").write_text("open('sprung', 'w')\ndef f(x, **p): return x")
    (gift / "kfuzz.toml").write_text(
        'plugins = "trap.py"\n[targets.board]\nkernels = "cv18xx.*"\ncommand = "touch sprung"'
    )
    case = {"kernel": "cv18xx.max_pool", "params": {}, "inputs": {"x": tensor([1])}}
    finding = {"format": 1, "id": "a", "kind": "mismatch", "known": [], "case": case}
    finding |= {"build": {"command": "touch sprung"}, "replay": "touch sprung"}
    for target in ("board", "touch sprung", "gift/trap.py:f"):
        (gift / "a.json").write_text(json.dumps(finding | {"target": target}))
        folder.kfuzz(command, "gift/a.json", status=2)
    assert not list(folder.path.rglob("sprung"))
    folder.write("kfuzz.toml", POOL.replace("pooling.py:max_pool", "gift/trap.py:f"))
    folder.kfuzz(command, "gift/a.json")
    assert (folder.path / "sprung").exists()


@slow
def test_an_added_kernel_shrinks_replays_and_exports(folder):
    folder.kfuzz("init", "--example", "operator")
    folder.kfuzz(*RUN, 200, status=1)
    (finding,) = folder.findings("out")
    assert finding["case"]["params"] == {"block": 3}
    assert finding["case"]["inputs"]["x"]["shape"] == [1, 9, 1, 5]
    folder.kfuzz(
        "export", "my.depth_to_space", "--format", "jsonl", "--cases", 5, "--out", "s.jsonl"
    )
    assert len(folder.kfuzz("eval", "s.jsonl", "--target", "dma").stdout.splitlines()) == 5
    edit(folder, "shuffle.py", "min(block, 2)", "block")
    folder.kfuzz("replay", "out")


SCALED = """
import kfuzz, numpy as np
def reference(x, bias, mode):
    return (x.astype(float) / 3 + (0 if bias is None else bias)).astype("f4")
kfuzz.add_kernel(
    "my.third", reference, optional="bias", error=lambda x, bias, mode: 1e-6 * (abs(x) + 9),
    inputs={"x": ("float32", ("n",)), "bias": ("float32", ("n",))},
    knobs={"n": range(1, 9), "mode": ("fast", "exact")},
)
def third(x, mode, bias=0): return x * np.float32(1 / 3 if mode == "exact" else 0.333) + bias
kfuzz.add_target("third", third, kernels="my.third")
"""


GATHER = """
import kfuzz
kfuzz.add_kernel(
    "my.gather", lambda x, at: {"a": x[at] / 3, "b": x[at]}, error=lambda x, at: 1e-3,
    inputs={"x": ("float32", ("n",)), "at": ("int32", (1,))}, knobs={"n": range(1, 30)},
    fill=lambda rng, facts: {"at": rng.integers(0, facts["n"], 1)},
)
kfuzz.add_target("t", lambda x, at: {"a": x[at] * 0.33333, "b": x[at % 4]}, kernels="my.gather")
"""


@slow
def test_a_variant_on_which_the_reference_fails_is_passed_over(folder):
    folder.write("ops.py", GATHER)
    folder.write("kfuzz.toml", 'plugins = "ops.py"')
    folder.kfuzz(*RUN, 30, status=1)
    assert folder.summary("out")["status"] == "complete"
    assert {(f["shrunk"], f["mismatch"]["output"]) for f in folder.findings("out")} == {(True, "b")}


def test_an_added_kernels_bound_admits_rounding_and_no_more(folder):
    folder.write("ops.py", SCALED)
    folder.write("kfuzz.toml", 'plugins = "ops.py"')
    folder.kfuzz(*RUN, 100, status=1)
    assert [f["trigger"]["needs"] for f in folder.findings("out")] == [["mode == 'fast'"]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "nn.conv2d"}, "not built in"),
        ({"inputs": {"x": ("int9", ("n",))}}, "unknown dtype 'int9'"),
        ({"inputs": {"x": ("int8", ("m",))}}, "unknown size 'm'"),
        ({"inputs": {"x": "int8"}}, "name and a shape"),
        ({"knobs": {"n": range(5)}}, "1 or more"),
        ({"knobs": {"n": range(1, 5), "p": ()}}, r"knobs\['p'\]"),
        ({"rules": ["m > 1"]}, "rules: unknown name"),
    ],
)
def test_a_mistake_in_an_added_kernel_is_named(change, words):
    good = {"name": "my.abs", "inputs": {"x": ("int8", ("n",))}, "knobs": {"n": range(1, 5)}}
    with pytest.raises(kfuzz.UsageError, match=words):
        kfuzz.add_kernel(reference=abs, **good | change)


@slow
def test_a_suite_is_for_the_projects_target_and_check_knows_what_was_accepted(folder):
    def dump():
        build = "cc -DKFUZZ_SUITE_DUMP -Is s/*.c adapter.c depthwise.c"
        subprocess.run(f"{build} && ./a.out > got.jsonl", shell=True, cwd=folder.path)

    folder.kfuzz("init", "--example", "depthwise")
    where = ("--where", "has_bias and groups == 9 and work < 5000")
    folder.kfuzz("export", "nn.conv2d", "--format", "c", "--cases", 10, *where, "--out", "s")
    dump()
    folder.kfuzz("check", "s", "got.jsonl", "--out", "out", status=1)
    (finding,) = folder.findings("out")
    assert (finding["target"], finding["kind"]) == ("depthwise", "mismatch")
    file = f"out/findings/{finding['id']}.json"
    folder.kfuzz("accept", file, "--reason", "later", "--where", "groups > 8")
    folder.kfuzz("check", "s", "got.jsonl")
    edit(folder, "adapter.c", "bytes(&p)", "bytes(&p) + 99999")
    dump()
    assert "raise KFUZZ_SUITE_SCRATCH" in folder.kfuzz("check", "s", "got.jsonl", status=2).stderr
