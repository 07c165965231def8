import kfuzz

test_pooling = kfuzz.fuzz_test("cv18xx.max_pool", target="pooling")
