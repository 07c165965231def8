import kfuzz

test_systolic = kfuzz.fuzz_test("nn.matmul", target="systolic")
