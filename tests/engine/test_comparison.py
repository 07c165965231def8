"""One target held against another."""

MIRROR = """
import kfuzz
def run(x, **params):
    return kfuzz.evaluate(kfuzz.Case("nn.max_pool2d", params, {"x": x}))
def again(x, **params):
    return run(x, **params)
"""
CONFIG = """
[targets.one]
kernels = "nn.max_pool2d"
python = "mirror:run"
[targets.other]
kernels = "nn.max_pool2d"
python = "mirror:again"
extremes = true
supports = "data == 'extremes'"
"""


def test_a_word_that_is_also_a_fact_of_the_other_target_stays_a_word(folder):
    """`extremes` is a recipe, and the name of the fact that the setting gives to `other`."""
    folder.write("mirror.py", MIRROR)
    folder.write("kfuzz.toml", CONFIG)
    both = "--target", "one", "--against", "other"
    folder.kfuzz("run", *both, "--seed", 1, "--cases", 20, "--out", "out")
    assert folder.summary("out")["cases"] == 20
