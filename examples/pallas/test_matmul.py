import kfuzz

test_matmul = kfuzz.fuzz_test("nn.matmul", target="pallas")
