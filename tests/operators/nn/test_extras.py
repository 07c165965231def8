"""A target is sent an optional part of a kernel only if it asks for it."""

import pytest

# It writes down what it is called with, and answers as the reference does.
RECORDER = """
import numpy as np, kfuzz

def attention(**given):
    with open("calls", "a") as file:
        print(*given, "offset" * bool(given.get("causal_offset")), file=file)
    inputs = {name: given.pop(name) for name in ("q", "k", "v", "mask") if name in given}
    return kfuzz.evaluate(kfuzz.Case("nn.attention", given, inputs))["y"]
"""
PLAIN = {"q", "k", "v", "scale", "causal"}
MASK = {"mask", "mask_kind", "mask_per_batch", "mask_per_head"}
OFFSET = {"causal_offset", "offset"}


def configure(folder, keys):
    folder.write("mine.py", RECORDER)
    target = '[targets.t]\nkernels = "nn.attention"\npython = "mine.py:attention"\n'
    folder.write("kfuzz.toml", target + keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "where", "sent"),
    [
        ("", "batch > 0", PLAIN),
        ('extras = ["MASK"]', "batch > 0", PLAIN | MASK),
        ('supports = "causal_offset < 9"', "batch > 0", PLAIN | OFFSET),
        ('supports = "not has_mask"', "batch > 0", PLAIN),
        ("", "has_mask", PLAIN | MASK),
    ],
)
def test_a_target_gets_what_it_lists_or_names(folder, keys, where, sent):
    configure(folder, keys)
    folder.kfuzz("run", "--seed", 1, "-j", 1, "--cases", 60, "--where", f"{where} and work < 900")
    assert set((folder.path / "calls").read_text().split()) == sent


def test_a_misspelt_extra_is_an_error_that_names_the_right_one(folder):
    configure(folder, 'extras = ["masks"]')
    error = folder.kfuzz("run", "--cases", 1, status=2).stderr
    assert "'masks'" in error and "mask" in error.replace("masks", "")
