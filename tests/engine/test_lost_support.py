"""A new build that refuses cases which the old build computes."""

import pytest

slow = pytest.mark.slow
BUILDS = """
import kfuzz

kfuzz.add_kernel("my.copy", lambda x: x, inputs={"x": ("int8", ("n",))}, knobs={"n": range(1, 17)})

def right(x):
    return x

def wrong_when_long(x):
    return ~x if len(x) > 4 else x

def refuses_long(x):
    if len(x) > 4:
        raise kfuzz.Refusal("too long")
    return x

def also_refuses_long(x):
    return refuses_long(x)

def raises_when_long(x):
    assert len(x) <= 4
    return x
"""
CONFIG = """
plugins = "builds"
[targets.old]
kernels = "my.copy"
python = "builds:{old}"
[targets.new]
kernels = "my.copy"
python = "builds:{new}"
supports = "n <= {longest}"
"""


def compare(folder, new, old="right", *, against="old", longest=16, status):
    folder.write("builds.py", BUILDS)
    folder.write("kfuzz.toml", CONFIG.format(new=new, old=old, longest=longest))
    words = "--seed", 1, "-j", 1, "--cases", 30, "--corpus", "corpus", "--out", "out"
    folder.kfuzz("run", "--target", "new", "--against", against, *words, status=status)
    return folder.summary("out")


def test_refusing_a_case_that_the_old_build_computes_is_a_finding(folder):
    assert compare(folder, "refuses_long", status=1)["refused"] == 0
    (finding,) = folder.findings("out")
    assert finding["kind"] == "lost-support"
    assert finding["case"]["inputs"]["x"]["shape"] == [5]
    assert "too long" in finding["message"]


@slow
def test_a_stored_bug_is_not_fixed_by_refusing_its_case(folder):
    compare(folder, "wrong_when_long", status=1)
    assert compare(folder, "refuses_long", status=1)["fixed"] == []
    assert {finding["kind"] for finding in folder.findings("out")} == {"lost-support"}
    assert not any(finding["fixed"] for finding in folder.findings("corpus"))
    assert "FIXED" not in folder.kfuzz("replay", "corpus", status=1).stdout


@slow
def test_narrowing_supports_ends_the_finding(folder):
    compare(folder, "refuses_long", status=1)
    assert len(compare(folder, "refuses_long", longest=4, status=0)["fixed"]) == 1
    folder.kfuzz("replay", "corpus")


@pytest.mark.parametrize(
    ("old", "against"),
    [("also_refuses_long", "old"), ("raises_when_long", "old"), ("right", "reference")],
)
def test_a_refusal_is_no_finding_unless_an_old_build_computes_the_case(folder, old, against):
    assert compare(folder, "refuses_long", old, against=against, status=0)["refused"] > 0


@slow
def test_a_built_in_target_is_not_an_old_build(folder):
    kernel = """
import kfuzz
def run(x, **params):
    if x.shape[1] > 4:
        raise kfuzz.Refusal("too many channels")
    return kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", params, {"x": x}))
"""
    folder.write("mine.py", kernel)
    sides = "--target", "mine:run", "--against", "cv181x", "--fix", "all"
    folder.kfuzz("run", "cv18xx.max_pool", *sides, "--seed", 1, "--cases", 30, "--out", "out")
    assert folder.summary("out")["refused"] > 0
