"""Fuzz runs. `--kfuzz-cases` and `--kfuzz-time` make them longer."""

import kfuzz

test_as_shipped = kfuzz.fuzz_test("zynq.*", cases=20)
test_repaired = kfuzz.fuzz_test("zynq.*", fix="all", cases=100)
