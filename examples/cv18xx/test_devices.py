import kfuzz

# The driver in this folder, which kfuzz.toml declares. It has a bug.
test_driver = kfuzz.fuzz_test("nn.conv_transpose2d", target="driver", cases=200)

# kfuzz's models of the devices. `kfuzz list` names the other kernels, chips and Zynq drivers, and a
# pattern such as "cv18xx.*" takes a whole family. A vendor's known defect is reported but fails no
# test, and `fix` takes it out of the model.
test_cv18xx = kfuzz.fuzz_test("cv18xx.conv", target="cv181x", cases=200)
test_zynq = kfuzz.fuzz_test("zynq.conv", target="zynq-kd", fix="all", cases=200)
