import kfuzz

test_shuffle = kfuzz.fuzz_test("my.depth_to_space", target="dma")
