"""ONNX's node tests, mapped by the model readers. `pytest -m slow -s` prints the counts.

Each test's node becomes a model, which kfuzz reads and fits as it would a user's. The reference
then runs on the test's own data, with the parameters that kfuzz chose.
"""

import math
from collections import Counter

import numpy as np
import pytest
from model_files import fitted, layers
from onnx_nodes import node_tests

import kfuzz
from kfuzz.operators.parts import parts_with_readers
from kfuzz.operators.registry import KERNELS

# The indices of the tensors that are data. The rest are parameters, and become constants.
DATA = {"QLinearConv": (0, 3, 8), "QLinearMatMul": (0, 3), "Attention": range(7)}
DATA |= dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "Concat", "LayerNormalization"), (0, 1, 2))
DATA |= dict.fromkeys(("Add", "Sum", "Sub", "Mul", "Min", "Max", "Gather"), (0, 1))
DATA |= dict.fromkeys(("MatMul", "MatMulInteger", "ConvInteger", "RMSNormalization"), (0, 1))


def write_model(folder, operator, test):
    from onnx import helper, numpy_helper

    names = [f"x{i}" if each is not None else "" for i, each in enumerate(test.inputs)]
    inputs, constants = [], []
    for index, (name, array) in enumerate(zip(names, test.inputs, strict=True)):
        if name and index in DATA.get(operator, (0,)):
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, array.shape))
        elif name:
            constants.append(numpy_helper.from_array(array, name))
    node = helper.make_node(operator, names, ["y"], **test.attributes)
    graph = helper.make_graph([node], "test", inputs, [], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", test.opset)])
    (path := folder / f"{test.name}.onnx").write_bytes(model.SerializeToString())
    return path


def data_of(operator, test, layer):
    """Return the test's tensors in the layer's shapes, and in the layouts that the docs give."""
    arrays = [test.padded_inputs(9)[index] for index in DATA.get(operator, (0,))]
    if layer.kernel == "nn.fully_connected" and not test.attributes.get("transB"):
        arrays[1] = arrays[1].T
    if operator == "Gather":
        arrays[1] = np.int32(arrays[1] % arrays[0].shape[layer.params["axis"]])
    if operator == "Attention":
        return attention_data(layer.shapes, *arrays[:6])
    pairs = zip(layer.shapes.items(), arrays, strict=False)
    return {name: array.reshape(shape) for (name, shape), array in pairs}


def attention_data(shapes, q, k, v, mask, past_k, past_v):
    def by_head(x, name):
        return x if x.ndim == 4 else x.reshape(*x.shape[:2], shapes[name][1], -1).swapaxes(1, 2)

    data = {"q": by_head(q, "q"), "k": by_head(k, "k"), "v": by_head(v, "v")}
    if past_k is not None:
        data["k"], data["v"] = (
            np.concatenate(p, 2) for p in ((past_k, data["k"]), (past_v, data["v"]))
        )
    if mask is not None:
        mask = np.broadcast_to(mask, shapes["mask"])
        data["mask"] = mask.astype(np.uint8) if mask.dtype == bool else mask
    return data


def scales_of(operator, test, kernel):
    """Return the scales and zero points, which kfuzz generates, as parameters and as inputs."""
    given = [x.flat[0].item() if x is not None and x.size else 0 for x in test.padded_inputs(8)]
    if operator in ("QuantizeLinear", "DequantizeLinear"):
        return {"scale": given[1], "zero_point": given[2]}, {}
    names = [name for name in kernel.signature.params if name.endswith("_zero_point")]
    if operator.endswith("Integer"):
        return dict(zip(names, (given[2], given[3]), strict=False)), {}
    if operator.startswith("QLinear"):
        fraction, shift = math.frexp(given[1] * given[4] / given[6])
        params = dict(zip(names, (given[2], given[5], given[7]), strict=True))
        inputs = {"multiplier": np.int32([round(fraction * 2**31)]), "shift": np.int32([shift])}
        return params | {"per_tensor": True}, inputs
    return dict.fromkeys(names, 0), {}


def outcome(folder, operator, test):
    path = write_model(folder, operator, test)
    (layer,) = layers(path)
    if not layer.kernel:
        return "left out"
    kernel = KERNELS[layer.kernel]
    given, _ = fitted(path, kernel.name, *kernel.signature.extras)
    if not given:
        return "left out"
    (given,) = given
    if given.remark.startswith("in ") or "zero point" in given.remark:
        return "runs with a remark"
    params = kernel.signature.case(given.facts, {}).params
    params |= {name: 1.0 for name in params if name.endswith("_scale")}
    scales, more = scales_of(operator, test, kernel)
    data = {name: array.copy() for name, array in data_of(operator, test, layer).items()}
    y = kfuzz.evaluate(kfuzz.Case(kernel.name, params | scales, data | more))["y"]
    if operator == "Attention" and test.expected.ndim == 3:
        y = y.swapaxes(1, 2).reshape(test.expected.shape)
    if np.squeeze(y).shape == np.squeeze(test.expected).shape or operator == "Gemm":
        y = y.reshape(test.expected.shape)
    return "right" if test.agrees_with(np.int64(y) if operator == "ArgMax" else y) else "wrong"


@pytest.mark.slow
def test_no_node_test_is_read_wrongly(tmp_path):
    operators = sorted({name for parts in parts_with_readers().values() for name in parts.onnx})
    outcomes = {
        test.name: outcome(tmp_path, operator, test)
        for operator in operators
        for test in node_tests(operator)
    }
    counts = Counter(outcomes.values())
    print(f"\n{len(operators)} operators: {dict(counts)}")
    assert [name for name, result in outcomes.items() if result == "wrong"] == []
    assert counts["right"] > len(outcomes) / 3  # or leaving every layer out would pass
