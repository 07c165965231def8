"""A mistake in one target's declaration stops only the commands that would use that target."""

import pytest

GOOD = '[targets.good]\nkernels = "nn.add"\npython = "good.py:add"\nsupports = "dtype == float32"\n'
BAD = '[targets.bad]\nkernels = "nn.matmul"\npython = "bad.py:matmul"\n'
FOR_BAD = 'kernel = "nn.matmul"\ntarget = "bad"\n'
RUN = ("-j1", "--seed=1", "--cases=5", "--out=out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ('timeout = "long"', "targets.bad.timeout"),
        (f'colour = 1\n[[bins]]\n{FOR_BAD}where = "m > 3"', "targets.bad.colour"),
        ('supports = "wdith > 1"', "targets.bad.supports"),
        (f'[[known]]\n{FOR_BAD}where = "wdith > 1"\nreason = "old"', "known[0].where"),
        (f'[[waivers]]\n{FOR_BAD}bins = "no such"\nreason = "old"', "waivers[0]"),
    ],
)
def test_a_bad_target_blocks_only_itself(folder, mistake, words):
    folder.write("good.py", "def add(a, b):\n    return a + b")
    folder.write("kfuzz.toml", f"{GOOD}{BAD}{mistake}")
    folder.kfuzz("run", "--target=good", *RUN)
    folder.kfuzz("run", "nn.add", *RUN)
    assert folder.summary("out")["cases"] == 5
    folder.kfuzz("coverage", "out")
    folder.kfuzz("list", "good")
    for command in ("run", "run nn.matmul", "run --target=bad", "list", "list bad", "build bad"):
        assert f"kfuzz.toml: {words}" in folder.kfuzz(*command.split(), status=2).stderr


def test_a_run_does_not_pass_over_a_target_whose_kernels_are_unknown(folder):
    folder.write("kfuzz.toml", GOOD + BAD.replace("nn.matmul", "nn.ad"))
    assert "targets.bad.kernels" in folder.kfuzz("run", "nn.add", *RUN, status=2).stderr
