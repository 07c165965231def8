"""The model readers, on the models that the bindings write and on nodes that those never use."""

from random import Random
from unittest import mock

import numpy as np
import pytest
from helpers import need_module

from kfuzz.core.limits import Limits
from kfuzz.core.results import Subject
from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.parts import parts_of
from kfuzz.operators.registry import KERNELS
from kfuzz.project.given.files import layers_in
from kfuzz.project.given.fitting import given_cases
from kfuzz.space.extras import without_other_extras
from kfuzz.space.space import Space
from kfuzz.targets.frameworks import FRAMEWORKS, litert

pytestmark = pytest.mark.slow
# Elsewhere a binding writes several nodes, or an operator that has no reader.
ONE_NODE = {
    "onnx": {
        "nn.matmul": "not transpose_a and not transpose_b",
        "nn.fully_connected": "block_scales == 'none'",
        "nn.activation": "function not in ('silu', 'rsqrt')",
        # ONNX Runtime does not count the overhang, which ONNX's definition does.
        **{f"nn.avg_pool{n}d": "not (ceil_mode and count_include_pad)" for n in (1, 2, 3)},
        "nn.attention": "not (interleaved_heads and causal_offset)",
    },
    "tflite": {},
}


def onnx_model(lines, inputs):
    names = {"ort": mock.MagicMock(), **inputs}
    exec("import numpy as np\nfrom onnx import TensorProto, helper, numpy_helper", names)
    exec("\n".join(lines[: lines.index("options = ort.SessionOptions()")]), names)
    return names["model"].SerializeToString()


def tflite_model(lines, inputs):
    names = dict(inputs)
    exec(litert.PREAMBLE, names)
    names["Interpreter"] = interpreter = mock.MagicMock()
    exec("\n".join(lines), names)
    return interpreter.call_args.kwargs["model_content"]


WRITERS = {
    "onnx": ("onnx", "onnxruntime", onnx_model),
    "tflite": ("ai_edge_litert", "litert", tflite_model),
}


def fitted(kernel, path):
    """Return the facts of the model's one layer, for a target that has every extra."""
    space = Space(kernel.signature, Limits())
    given, states = given_cases(Subject(kernel.name, "mine", model=str(path)), kernel, space, ())
    assert len(given) == 1, states
    return given[0].facts


@pytest.mark.parametrize(
    ("suffix", "name"),
    [(suffix, name) for suffix in WRITERS for name in MODULE_OF if getattr(parts_of(name), suffix)],
)
def test_a_reader_gives_back_the_case_that_the_binding_wrote(tmp_path, suffix, name):
    module, framework, write = WRITERS[suffix]
    need_module(module)
    kernel, rng = KERNELS[name], Random(1)
    limits = without_other_extras(kernel.signature, FRAMEWORKS[framework](KERNELS).limits(name))
    dtype = "int8" if name == "nn.dequantize" else "float32"
    space = Space(kernel.signature, limits).narrowed(
        f"dtype == {dtype!r}", "work < 5000", ONE_NODE[suffix].get(name, "True")
    )
    for index in range(8):
        facts = kernel.strategy.sample(space, rng, 20)
        case = kernel.signature.case(facts, kernel.strategy.tensors(facts, index))
        path = tmp_path / f"{index}.{suffix}"
        path.write_bytes(write(kernel.frameworks[framework].lines(case), case.inputs))
        (layer,) = (layer for layer in layers_in(str(path), None) if layer.kernel == name)
        shapes = {name: array.shape for name, array in case.inputs.items()}
        assert {name: layer.shapes[name] for name in shapes} == shapes
        read = kernel.signature.case(fitted(kernel, path), {})
        for param in layer.params:
            if is_decisive(param, facts):
                assert read.params[param] == pytest.approx(case.params[param]), param


def is_decisive(param, facts):
    """A mask's axis of length 1 reads the same whether or not it is broadcast."""
    return facts.get({"mask_per_batch": "batch", "mask_per_head": "heads"}.get(param)) != 1


def onnx_layer(tmp_path, operator, shape, constants=(), opset=21, **attributes):
    need_module("onnx")
    from onnx import TensorProto, helper, numpy_helper

    names = ["" if values is None else f"c{i}" for i, values in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], ["y"], **attributes)],
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [],
        [
            numpy_helper.from_array(np.asarray(v), n)
            for n, v in zip(names, constants, strict=True)
            if n
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    (path := tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    (layer,) = layers_in(str(path), None)
    return layer


IMAGE, DOUBLE = [1, 3, 4, 5], np.float32([1, 1, 2, 2])
PADDED = {"pads_before": [0, 0, 0, 1], "pads_after": [0, 0, 0, 2], "value": 0}
SLICED = {"starts": [0, 0, 0, 3], "sizes": [1, 3, 4, 2], "steps": [1, 1, 1, 1]}
DOUBLED = {"out_h": 8, "out_w": 10}


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "params"),
    [
        ("Pad", [[1, 2], None, [-1]], {}, PADDED),
        ("Pad", [], {"opset": 9, "pads": [0, 0, 0, 1, 0, 0, 0, 2]}, PADDED),
        ("Slice", [[-2], [2**63 - 1], [-1]], {}, SLICED),
        ("Slice", [], {"opset": 9, "starts": [3], "ends": [99], "axes": [3]}, SLICED),
        (
            "Resize",
            [DOUBLE],
            {"opset": 10},
            DOUBLED | {"mode": "nearest", "coordinates": "asymmetric"},
        ),
        (
            "Resize",
            [None, DOUBLE],
            {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"},
            DOUBLED | {"mode": "bilinear", "coordinates": "half_pixel"},
        ),
        ("QuantizeLinear", [np.float32(0.5)], {}, {"to_dtype": "uint8"}),
    ],
)
def test_other_forms_of_an_onnx_node_are_read(tmp_path, operator, constants, attributes, params):
    assert onnx_layer(tmp_path, operator, IMAGE, constants, **attributes).params == params


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "reason"),
    [
        ("Pad", [[0] * 8], {"mode": "reflect"}, "constant"),
        ("Slice", [[3], [0], [3], [-1]], {}, "backwards"),
        ("Resize", [None, DOUBLE], {"mode": "cubic"}, "neither"),
        ("Resize", [None, DOUBLE], {}, "places its pixels"),
        ("Resize", [None, np.float32([1, 2, 1, 1])], {}, "height and width"),
        ("QuantizeLinear", [np.float32([1, 2, 3])], {}, "more than one scale"),
        ("Cast", [], {"to": 7}, "dtype"),
        ("Attention", [np.ones(IMAGE, np.float32)] * 2, {"opset": 23, "softcap": 2.0}, "caps"),
    ],
)
def test_what_a_kernel_cannot_express_is_left_out(
    tmp_path, operator, constants, attributes, reason
):
    assert reason in onnx_layer(tmp_path, operator, IMAGE, constants, **attributes).left_out
