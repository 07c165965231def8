"""Reading TensorFlow Lite models: options, fused activations, constants and dynamic axes."""

import numpy as np
import pytest
from model_files import Tflite, fitted, layers

from kfuzz import UsageError

RELU, RELU6, TANH = 1, 3, 4  # as the schema numbers the fused activations


def one_operator(folder, kind, options, **fields):
    net = Tflite()
    net.operator(kind, [net.input([2, 3])], net.tensor([2, 3]), options, **fields)
    (layer,) = layers(net.write(folder))
    return layer


def convolution(net, sizes=(1, 4, 4), dtype="float32", quantization=None, **fields):
    x = net.input([*sizes, 3], dtype)
    weight = net.constant(np.ones((8, 3, 3, 3), dtype))
    bias = net.constant(np.ones(8, np.float32 if dtype == "float32" else np.int32))
    y = net.tensor([*sizes, 8], dtype, quantization)
    return net.operator("CONV_2D", [x, weight, bias], y, "Conv2D", strideH=1, strideW=1, **fields)


def test_options_are_used(tmp_path):
    gelu = one_operator(tmp_path, "GELU", "Gelu", approximate=True)
    leaky = one_operator(tmp_path, "LEAKY_RELU", "LeakyRelu", alpha=0.125)
    assert (gelu.params["function"], leaky.params["alpha"]) == ("gelu_tanh", 0.125)


def test_an_option_that_no_kernel_has_leaves_the_layer_out(tmp_path):
    assert "beta is 2" in one_operator(tmp_path, "SOFTMAX", "Softmax", beta=2.0).left_out
    net = Tflite()
    inputs = [net.input([2, 3]), net.constant(np.ones((4, 3), np.float32))]
    net.operator("FULLY_CONNECTED", inputs, net.tensor([2, 4]), "FullyConnected", weightsFormat=1)
    (layer,) = layers(net.write(tmp_path))
    assert ("weights_format = 1" in layer.left_out, layer.multiply_adds) == (True, 24)


def test_an_option_from_a_newer_schema_leaves_the_layer_out(tmp_path):
    net = Tflite()
    net.operator("GELU", [net.input([2])], net.tensor([2]), "Conv2D", strideW=5)
    net.graph.operators[0].builtinOptionsType = net.schema.BuiltinOptions.GeluOptions
    assert "number 1 = unknown" in layers(net.write(tmp_path))[0].left_out


def test_a_fused_activation_is_used_or_leaves_the_layer_out(tmp_path):
    convolution(net := Tflite(), fusedActivationFunction=RELU6)
    convolution(net, fusedActivationFunction=TANH)
    (given,), states = fitted(path := net.write(tmp_path), "nn.conv2d", "activation")
    assert (given.facts["dtype"], given.facts["activation"]) == ("float32", "relu6")
    assert states["t7"] == "left out: no kernel has its fused activation, TANH"
    assert fitted(path, "nn.conv2d")[1]["t3"].endswith("does not list the extra activation")


@pytest.mark.parametrize(("activation", "clamp"), [(RELU, [-5, 127]), (RELU6, [-5, 55])])
def test_a_quantised_activation_is_a_clamp(tmp_path, activation, clamp):
    net = Tflite()
    convolution(net, dtype="int8", quantization=(0.1, -5), fusedActivationFunction=activation)
    (given,), _ = fitted(net.write(tmp_path), "nn.conv2d")
    assert [given.facts[name] for name in ("output_zero_point", "act_min", "act_max")] == [
        -5,
        *clamp,
    ]


def test_operators_without_outputs_are_read(tmp_path):
    net = Tflite()
    net.operator("CALL_ONCE", [], None, "CallOnce")
    state = net.operator("VAR_HANDLE", [], net.tensor([], "resource"))
    net.operator("ASSIGN_VARIABLE", [state, convolution(net)])
    assert [layer.kernel for layer in layers(net.write(tmp_path))] == ["nn.conv2d"]


def test_a_constant_may_lie_after_the_flat_buffer(tmp_path):
    net, axes = Tflite(), np.int32([1, 2])
    inputs = [net.input([1, 4, 4, 3]), net.constant(axes)]
    net.operator("MEAN", inputs, net.tensor([1, 3]), "Reducer")
    vars(net.model.buffers[1]).update(data=None, offset=1024, size=axes.nbytes)
    path = net.write(tmp_path)
    path.write_bytes(path.read_bytes().ljust(1024, b"\0") + axes.tobytes())
    assert layers(path)[0].params["axes"] == [1, 2]


def test_a_dynamic_axis_needs_a_size(tmp_path):
    convolution(net := Tflite(), (-1, -1, -1))
    with pytest.raises(UsageError, match=r"sizes: --dim t0:1=SIZE --dim t0:2=SIZE$"):
        layers(net.write(tmp_path))


@pytest.mark.slow
def test_litert_finds_the_shapes_that_follow_from_the_sizes(tmp_path):
    y = convolution(net := Tflite(), (-1, -1, -1))
    shape = net.operator("SHAPE", [y], net.tensor([4], "int32"), "Shape", outType=2)
    order = net.constant(np.int32([1, 2, 3]))
    rest = net.operator("GATHER", [shape, order], net.tensor([3], "int32"), "Gather")
    flat = net.operator("RESHAPE", [y, rest], net.tensor([-1, -1, 8]))
    net.operator("TANH", [flat], net.tensor([-1, -1, 8]))
    conv, tanh = layers(path := net.write(tmp_path), **{"t0:1": 5, "t0:2": 7})
    assert (conv.shapes["x"], conv.multiply_adds) == ((1, 3, 5, 7), 35 * 8 * 27)
    assert tanh.shapes["x"] == (5, 7, 8)
    with pytest.raises(UsageError, match="LiteRT cannot give it these sizes"):
        layers(path, **{"t0:0": 2, "t0:1": 5, "t0:2": 7})
