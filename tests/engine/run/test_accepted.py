"""An accepted finding covers its own fault, while it lasts, and no other."""

import pytest

KERNEL = """
import kfuzz

def pool(x, **p):
    y = kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", p, {{"x": x}}))["y"]
    if {on_a_value}:
        y[y == 77] = 76
    if {everywhere}:
        y.view("u1")[...] ^= 64
    return y
"""
RUN = ("run", "cv18xx.max_pool", "--target", "mine:pool", "-j", 1, "--out", "out")


def night(folder, seed, *options, on_a_value=False, everywhere="False", status=0):
    folder.write(
        "mine.py", KERNEL.format(on_a_value=on_a_value, everywhere=everywhere) + "#" * seed
    )
    folder.kfuzz(*RUN, "--seed", seed, "--where", "dtype == int8", *options, status=status)
    return folder.summary("out")


@pytest.mark.slow
@pytest.mark.parametrize("second", ['p["stride_w"] > 2', "len(x) > 2"])
def test_a_fault_of_one_value_hides_no_other(folder, second):
    # A pad of 77 would show the first bug too, but outside its accepted trigger, `77 in x`.
    options = ("--cases", 200, "--corpus", "corpus", "--where", "ins_val != 77")
    (first,) = night(folder, 1, *options, on_a_value=True, status=1)["new"]
    folder.kfuzz("accept", f"out/findings/{first}.json", "--reason", "rare")
    assert night(folder, 2, *options, on_a_value=True)["known"] == [first]
    for seed in (3, 4):
        summary = night(folder, seed, *options, on_a_value=True, everywhere=second, status=1)
        assert (len(summary["new"]), summary["known"]) == (1, [first])


@pytest.mark.slow
def test_a_mended_one_is_fixed_once_and_its_return_fails_until_it_is_accepted_again(folder):
    options, fault = ("--cases", 30, "--corpus", "corpus"), {"everywhere": 'p["stride_w"] > 2'}
    (name,) = night(folder, 1, *options, **fault, status=1)["new"]
    accept = ("accept", f"out/findings/{name}.json", "--reason", "later")
    folder.kfuzz(*accept)
    assert [len(night(folder, seed, *options)["fixed"]) for seed in (2, 3)] == [1, 0]
    for seed in (4, 5):
        assert night(folder, seed, *options, **fault, status=1)["new"] == [name]
        assert folder.findings("out")[0]["regression"]
    assert "regression" in (folder.path / "out/report.html").read_text()
    folder.kfuzz(*accept)
    assert night(folder, 6, *options, **fault)["known"] == [name]
