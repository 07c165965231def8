"""Fuzz runs. `--kfuzz-cases` and `--kfuzz-time` make them longer."""

import pytest

import kfuzz

test_as_shipped = kfuzz.fuzz_test("cv18xx.depthwise*", "cv183x", cases=100)
test_repaired = kfuzz.fuzz_test("cv18xx.*", "cv181x", fix="all", cases=100)
test_every_chip_as_shipped = pytest.mark.slow(kfuzz.fuzz_test("cv18xx.*", cases=100))


def _against_the_model(chip):
    test = kfuzz.fuzz_test("cv18xx.*", f"sophgo-{chip}", against=chip, cases=100)
    return pytest.mark.slow(pytest.mark.usefixtures("simulator")(test))


test_simulator_cv183x = _against_the_model("cv183x")
test_simulator_cv182x = _against_the_model("cv182x")
test_simulator_cv181x = _against_the_model("cv181x")
test_simulator_cv180x = _against_the_model("cv180x")
