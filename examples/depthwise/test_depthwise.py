import kfuzz

test_depthwise = kfuzz.fuzz_test("nn.conv2d", target="depthwise")
