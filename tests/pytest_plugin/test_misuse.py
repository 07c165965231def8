"""Each wrong use of `fuzz_test` is an error or a warning that shows the right form."""

import math
import unittest

import pytest

import kfuzz

POOL = "cv18xx.max_pool"
FORM = 'kfuzz.fuzz_test("nn.max_pool2d", target='
HEAD = f"import kfuzz, pytest, unittest\nPOOL = {POOL!r}\ndef bad(x, **p): return x * 0\n"


def at_the_top_of_a_module(source):
    async def waits(x): ...

    names = {"kfuzz": kfuzz, "POOL": POOL, "math": math, "unittest": unittest, "waits": waits}
    exec(f"from kfuzz import fuzz_test\n{source}", names)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("fuzz_test(POOL, target=math)", "target must be .*, not the module math"),
        ("fuzz_test(POOL, target=dict)", "not the class dict"),
        ("fuzz_test(POOL, target=['cv181x', 'cv183x'])", "target must be one function"),
        ("fuzz_test(POOL, target=0)", "target must be"),
        ("fuzz_test(POOL, target='')", "target must be"),
        ("fuzz_test(POOL, target=waits)", "no async"),
        ("fuzz_test(POOL, target='math.floor')", "module:function"),
        ("fuzz_test(math)", "kernel must be"),
        ("fuzz_test([POOL])", "kernel must be"),
        ("fuzz_test(None, 'cv181x')", "kernel must be"),
        ("fuzz_test('')", "kernel must be"),
        ("fuzz_test()", "missing a required argument: 'kernel'"),
        ("fuzz_test(POOL, seed=1)", "--kfuzz-seed"),
        ("fuzz_test(POOL, 'cv181x', 'cv183x')", "too many positional"),
        ("fuzz_test(POOL, against=lambda x: x)", "against must be"),
        ("fuzz_test(POOL, limits=kfuzz.Limits())", "limits must be"),
        ("fuzz_test(POOL, only_defect=['max-pool-floor'])", "only_defect must be"),
        ("fuzz_test(POOL, fix=True)", "fix must be"),
        ("fuzz_test(POOL, where='')", "where must be"),
        ("fuzz_test(POOL, where=['batch == 1', ' '])", "where must be"),
        ("fuzz_test(POOL, where=lambda case: True)", "where must be"),
        ("fuzz_test(POOL, where={'batch': 1})", "where must be"),
        ("fuzz_test(POOL, negative='no')", "negative must be"),
        ("fuzz_test(POOL, cases='100')", "cases must be"),
        ("fuzz_test(POOL, cases=0.5)", "cases must be"),
        ("fuzz_test(POOL, cases=0)", "cases must be"),
        ("@fuzz_test\ndef test_it(x): ...", "not a decorator"),
        ("@fuzz_test(POOL)\ndef test_it(x): ...", "not a decorator"),
        ("@fuzz_test('nn.matmul')\ndef test_it(a, b): ...", "no device model"),
        ("fuzz_test(POOL)()", "cannot be called"),
        ("class T(unittest.TestCase): test_it = fuzz_test(POOL)\nT().test_it()", "TestCase"),
    ],
)
def test_a_wrong_call(source, cause):
    with pytest.raises(kfuzz.UsageError, match=cause) as caught:
        at_the_top_of_a_module(source)
    assert FORM in str(caught.value)


def test_a_call_inside_a_test():
    with pytest.raises(kfuzz.UsageError, match="inside a test") as caught:
        kfuzz.fuzz_test(POOL, "cv181x")
    assert FORM in str(caught.value)


WRONG_PLACES = """
@pytest.mark.parametrize("target", [bad])
def test_inside(target):
    kfuzz.fuzz_test(POOL, target=target)
class TestOld(unittest.TestCase):
    test_it = kfuzz.fuzz_test(POOL, bad)
for name, pool in {"a": bad}.items():
    globals()[f"test_{name}"] = kfuzz.fuzz_test(POOL, pool, cases=1, where="batch == 1")
"""


@pytest.mark.slow
def test_wrong_places_fail_and_the_form_that_they_show_runs(folder):
    folder.write("test_it.py", HEAD + WRONG_PLACES)
    printed = folder.pytest("--kfuzz-seed=1", "--kfuzz-out=out", status=1).stdout
    assert "3 failed" in printed
    assert "inside a test" in printed
    assert "cannot be part of a unittest.TestCase" in printed
    assert "TypeError" not in printed
    assert folder.summary("out")["new"]


UNCOLLECTED = """kfuzz.fuzz_test(POOL, bad)
pool_test = kfuzz.fuzz_test(POOL, bad)
test_twice = kfuzz.fuzz_test(POOL, bad)
test_twice = kfuzz.fuzz_test(POOL, bad)
class TestIt:
    test_it = kfuzz.fuzz_test(POOL, bad)
"""


@pytest.mark.slow
def test_a_result_that_is_never_collected_gets_a_warning(folder):
    folder.write("test_it.py", HEAD + UNCOLLECTED)
    printed = folder.pytest("--collect-only").stdout
    warned = [n for n in range(1, 10) if f"test_it.py:{n}: PytestCollectionWarning" in printed]
    assert warned == [4, 5, 6]
    assert FORM in printed
    assert "did not collect" in folder.pytest("--collect-only", "-Werror", status=4).stderr
    assert "did not collect" not in folder.pytest("--setup-only", "test_it.py::test_twice").stdout


@pytest.mark.slow
def test_with_the_plugin_off(folder):
    folder.write("test_it.py", HEAD + "test_it = kfuzz.fuzz_test(POOL, bad)")
    assert "plugin, which is off" in folder.pytest("-p", "no:kfuzz", status=4).stdout
