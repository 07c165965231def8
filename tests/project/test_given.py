"""`--model` and `--from`: the user's own networks, cases and shapes."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import json_lines, tensor
from model_files import fitted

import kfuzz
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.limits import unenforced
from kfuzz.operators.nn.window.facts import tflite_padding
from kfuzz.operators.registry import KERNELS
from kfuzz.project.given.files import layers_in
from kfuzz.space.reading import facts_of

slow = pytest.mark.slow
RUN = ("run", "-j1", "--seed", 1, "--cases", 20, "--out", "out")
KERNEL = """
import kfuzz

def right(x, weight, bias=None, **params):
    y = x @ weight.T
    return y if bias is None else y + bias

def short_counter(x, weight, bias=None, **params):
    return right(x[:, :70_000], weight[:, :70_000], bias)
"""
TARGET = """
[targets.mine]
kernels = "nn.fully_connected"
python = "mine.py:{}"
supports = ["dtype == float32", "batch <= 64"]
"""
SHAPES = [
    {
        "name": "head",
        "kernel": "nn.fully_connected",
        "inputs": {"x": [2, 90_001], "weight": [60, 90_001]},
    },
    {
        "kernel": "nn.fully_connected",
        "inputs": {"x": {"dtype": "int8", "shape": [1, 8]}, "weight": {"shape": [3, 8]}},
    },
    {"name": "wide", "kernel": "nn.fully_connected", "inputs": {"x": [65, 8], "weight": [3, 8]}},
    {"name": "other", "kernel": "nn.softmax", "params": {"axis": 1}, "inputs": {"x": [2, 10]}},
]


def project(folder, function="right", cases=SHAPES):
    folder.write("mine.py", KERNEL)
    folder.write("kfuzz.toml", TARGET.format(function))
    folder.write("cases.jsonl", "".join(f"{json.dumps(each)}\n" for each in cases))


def installed(module):
    return (
        importlib.import_module(module)
        if os.environ.get("KFUZZ_REQUIRE_TOOLS")
        else pytest.importorskip(module)
    )


@slow
def test_shapes_run_in_a_format_that_the_target_has_or_are_left_out(folder):
    project(folder)
    done = folder.kfuzz(*RUN, "--from", "cases.jsonl")
    summary = folder.summary("out")
    assert summary["layers"]["mine"] == {
        "head": "passed",
        "line 2": "passed: in float32, not int8",
        "wide": "left out: the target supports only batch <= 64",
        "other": "left out: nn.softmax is not among the kernels that ran here",
    }
    assert summary["sources"]["given"] == 2
    assert summary["sources"]["near-given"]
    assert "wide: left out, as the target supports only batch <= 64" in done.stdout


@slow
def test_a_fault_of_size_names_its_layer_and_shrinks(folder):
    project(folder, "short_counter")
    folder.kfuzz(*RUN, "--from", "cases.jsonl", status=1)
    (finding,) = folder.findings("out")
    assert finding["layer"] == "head"
    assert finding["case"]["inputs"]["weight"]["shape"] == [1, 70_001]
    folder.kfuzz("replay", "out", status=1)


@slow
def test_a_whole_case_runs_with_its_own_data(folder):
    inputs = {"x": tensor([7, 7], "float32", [1, 2]), "weight": tensor([7, 49], "float32", [1, 2])}
    project(folder, "odd", [{"kernel": "nn.fully_connected", "inputs": inputs}])
    odd = "def odd(x, weight, **p):\n    return right(x, weight, **p) + (49 in weight)\n"
    folder.write("mine.py", KERNEL + odd)
    folder.kfuzz(*RUN, "--from", "cases.jsonl", status=1)
    assert folder.summary("out")["layers"]["mine"] == {"line 1": "failed"}


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([], "has no case"),
        ([SHAPES[2]], "none of the layers or cases that were given could be checked"),
        ([SHAPES[3]], "cannot run nn.softmax"),
        ([SHAPES[0] | {"kernel": "nn.dense"}], "line 1: unknown kernel"),
        ([SHAPES[0] | {"params": {"stride": 2}}], "head: params: unknown parameter"),
        ([SHAPES[0] | {"inputs": {"x": [2, 3], "weight": [4, 5]}}], "inputs.weight.shape"),
        ([SHAPES[0] | {"inputs": {"x": [0, 3]}}], "inputs.x.shape"),
        ([SHAPES[0] | {"inputs": {"x": {"dtype": "itn8", "shape": [2, 3]}}}], "unknown dtype"),
        ([SHAPES[0] | {"inputs": {"x": [2**40] * 2, "weight": [1, 1]}}], "past the limit"),
        ([[1, 2]], "must be a JSON object"),
    ],
)
def test_a_bad_list_is_named(folder, cases, message):
    project(folder, cases=cases)
    done = folder.kfuzz(*RUN, "--target", "mine", "--from", "cases.jsonl", status=2)
    assert message in done.stdout + done.stderr


def dense(name, filters, dtype="float32", weight_dtype=None):
    x = {"dtype": dtype, "shape": [1, 8]}
    weight = {"dtype": weight_dtype or dtype, "shape": [filters, 8]}
    return {"name": name, "kernel": "nn.fully_connected", "inputs": {"x": x, "weight": weight}}


@pytest.mark.parametrize(
    ("dtype", "weight_dtype", "extras", "remark"),
    [
        ("int8", "int4", ("int4",), ""),
        ("int8", "int8", ("int4",), ""),
        ("int8", "int4", (), "with weights in int8, not int4"),
        ("uint8", "int8", ("uint8", "int8_weights"), ""),
        ("uint8", "int8", ("uint8",), "with weights in uint8, not int8"),
        ("float32", "float64", (), "with weights in float32, not float64"),
    ],
)
def test_weights_keep_their_format_or_a_remark_says_so(folder, dtype, weight_dtype, extras, remark):
    project(folder, cases=[dense("fc", 3, dtype, weight_dtype)])
    (given,), _ = fitted(folder.path / "cases.jsonl", "nn.fully_connected", *extras)
    assert (given.facts["dtype"], given.remark) == (dtype, remark)
    assert (given.facts["weight_dtype"] == weight_dtype) == (not remark)


@slow
@pytest.mark.parametrize(
    ("operator", "dtypes"),
    [
        ("MatMul", ("float64", "float64")),
        ("MatMul", ("bfloat16", "float8_e4m3fn")),
        ("MatMulInteger", ("uint8", "int8")),
    ],
)
def test_an_onnx_layer_has_the_formats_of_both_factors(tmp_path, operator, dtypes):
    helper = installed("onnx.helper")
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(DTYPES[each].numpy), [2, 2]
        )
        for name, each in zip("ab", dtypes, strict=True)
    ]
    graph = helper.make_graph([helper.make_node(operator, ["a", "b"], ["y"])], "net", inputs, [])
    (path := tmp_path / "net.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    (layer,) = layers_in(str(path), None)
    assert (layer.dtype, layer.weight_dtype) == dtypes


def test_a_limit_that_a_setting_makes_is_told_by_the_setting(folder):
    params = {"stride_h": 2, "pad_top": 1, "pad_bottom": 1}
    shapes = {"x": [1, 1, 8, 8], "weight": [1, 1, 3, 1]}
    conv = {"kernel": "nn.conv2d", "params": params, "inputs": shapes}
    leaky = {"kernel": "nn.activation", "params": {"function": "leaky_relu"}, "inputs": {"x": [4]}}
    project(folder, cases=[conv, leaky])
    file = folder.path / "cases.jsonl"
    rules = unenforced(tflite_padding(KERNELS["nn.conv2d"].signature.knobs))
    _, states = fitted(file, "nn.conv2d", rules=rules)
    assert states["line 1"].endswith("has only TensorFlow Lite's SAME and VALID padding")
    _, states = fitted(file, "nn.activation")
    assert states["line 2"].endswith("does not list the extra leaky_relu")


QKV = {name: [2, 3, 4, 128] for name in "qkv"}


@pytest.mark.parametrize("has_data", [False, True])
def test_a_float_parameter_may_be_any_number(folder, has_data):
    inputs = {n: {"dtype": "float32", "shape": shape, "seed": 1} for n, shape in QKV.items()}
    case = {"kernel": "nn.attention", "params": {"scale": 128**-0.5}}
    project(folder, cases=[case | {"inputs": inputs if has_data else QKV}])
    (given,), _ = fitted(file := folder.path / "cases.jsonl", "nn.attention")
    assert given.facts["scale"] == 128**-0.5
    _, states = fitted(file, "nn.attention", rules=unenforced({"scale": "scale > 0.0884"}))
    assert states["line 1"].endswith("supports only scale > 0.0884")


@pytest.mark.parametrize(
    ("params", "mask", "kind"),
    [
        ({"mask_kind": "additive"}, [2, 1, 4, 4], "additive"),
        ({}, {"dtype": "float16", "shape": [2, 1, 4, 4]}, "additive"),
        ({}, [2, 1, 4, 4], "boolean"),
    ],
)
def test_a_mask_may_be_given_by_its_shape(folder, params, mask, kind):
    inputs = QKV | {"mask": mask}
    project(folder, cases=[{"kernel": "nn.attention", "params": params, "inputs": inputs}])
    (given,), _ = fitted(folder.path / "cases.jsonl", "nn.attention", "mask")
    facts = [given.facts[name] for name in ("mask_kind", "mask_per_batch", "mask_per_head")]
    assert facts == [kind, True, False]


def test_no_two_layers_share_a_name(folder):
    project(folder, cases=[dense(name, 3) for name in ("a", "a", "a (2)", "a")])
    layers = layers_in(None, str(folder.path / "cases.jsonl"))
    assert [each.name for each in layers] == ["a", "a (2)", "a (2) (2)", "a (3)"]


@slow
def test_the_layers_of_two_files_are_kept_apart(folder):
    project(folder, cases=[dense("wide", 3)])
    folder.write("more.jsonl", f"{json.dumps(SHAPES[2])}\n{json.dumps(dense('fc', 4))}\n")
    tests = ["import kfuzz"]
    for name in ("cases", "more"):
        file = f"{name}.jsonl"
        folder.kfuzz(*RUN[:-1], name, "--from", file)
        tests += [
            f'test_{name} = kfuzz.fuzz_test("nn.fully_connected", "mine", cases_from="{file}")'
        ]
    folder.write("test_it.py", "\n".join(tests))
    folder.kfuzz("report", "cases", "more", "--out", "merged")
    folder.kfuzz("report", "merged", "--out", "again")
    folder.pytest("--kfuzz-cases=5", "--kfuzz-out=tested")
    for out in ("merged", "again", "tested"):
        assert folder.summary(out)["layers"]["mine"] == {
            "cases.jsonl: wide": "passed",
            "more.jsonl: wide": "left out: the target supports only batch <= 64",
            "more.jsonl: fc": "passed",
        }


def test_a_suite_has_the_given_shapes(folder):
    project(folder, cases=SHAPES[1:])
    words = ("--from", "cases.jsonl", "--cases", 5, "--format", "jsonl", "--out", "suite.jsonl")
    assert "wide: left out" in folder.kfuzz("export", "nn.fully_connected", *words).stdout
    first = json_lines((folder.path / "suite.jsonl").read_text())[0]
    assert first["inputs"]["weight"]["shape"] == [3, 8]


@slow
@pytest.mark.parametrize(
    ("argument", "option"),
    [(', cases_from="cases.jsonl"', ()), ("", ("--kfuzz-from=cases.jsonl",))],
)
def test_pytest_runs_them_too(folder, argument, option):
    project(folder)
    test = f'import kfuzz\ntest_it = kfuzz.fuzz_test("nn.fully_connected", "mine"{argument})\n'
    folder.write("test_it.py", test)
    folder.pytest("-n2", "--kfuzz-cases=200", "--kfuzz-out=out", *option)
    assert folder.summary("out")["layers"]["mine"]["head"] == "passed"


def light(name):
    return Path(installed("onnx").__file__).parent / f"backend/test/data/light/light_{name}.onnx"


@slow
@pytest.mark.parametrize("name", ["resnet50", "vgg19", "shufflenet", "inception_v1"])
def test_each_window_gives_the_output_that_onnx_infers(name):
    onnx = installed("onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(light(name)), data_prop=True).graph
    shapes = {e.name: [d.dim_value for d in e.type.tensor_type.shape.dim] for e in graph.value_info}
    nodes = [each for each in graph.node if each.op_type in ("Conv", "MaxPool", "AveragePool")]
    layers = {each.name: each for each in layers_in(str(light(name)), None)}
    for node in nodes:
        layer = layers[node.name]
        inputs = {n: np.broadcast_to(np.float32(0), shape) for n, shape in layer.shapes.items()}
        facts = facts_of(
            KERNELS[layer.kernel].signature, kfuzz.Case(layer.kernel, layer.params, inputs)
        )
        assert [facts["out_h"], facts["out_w"]] == shapes[node.output[0]][2:]
    assert len(nodes) > 20


@slow
def test_a_network_runs_at_its_true_size(folder):
    folder.kfuzz(
        *RUN, "nn.conv2d", "nn.*pool2d", "--target", "reference", "--model", light("shufflenet")
    )
    states = list(folder.summary("out")["layers"]["reference"].values())
    assert states.count("passed") == 49 + 5


def tflite_model():
    """A depthwise convolution of int8, with SAME padding at a stride of 2."""
    schema, flatbuffers = map(installed, ("ai_edge_litert.schema_py_generated", "flatbuffers"))
    model, graph, operator, code = (
        schema.ModelT(),
        schema.SubGraphT(),
        schema.OperatorT(),
        schema.OperatorCodeT(),
    )
    graph.tensors = []
    for name, shape in {"x": [1, 10, 7, 4], "w": [1, 3, 5, 8], "out": [1, 5, 4, 8]}.items():
        each = schema.TensorT()
        each.name, each.shape, each.type = name, shape, schema.TensorType.INT8
        graph.tensors.append(each)
    options = operator.builtinOptions = schema.DepthwiseConv2DOptionsT()
    options.strideH = options.strideW = 2
    operator.builtinOptionsType = schema.BuiltinOptions.DepthwiseConv2DOptions
    operator.inputs, operator.outputs = [0, 1, -1], [2]
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEPTHWISE_CONV_2D
    graph.operators, model.subgraphs, model.operatorCodes = [operator], [graph], [code]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@slow
def test_a_tflite_layer_is_read_in_kfuzzs_layout(folder):
    (folder.path / "net.tflite").write_bytes(tflite_model())
    words = ("--model", "net.tflite", "--cases", 1, "--format", "jsonl", "--out", "suite.jsonl")
    folder.kfuzz("export", "nn.conv2d", *words)
    (case,) = json_lines((folder.path / "suite.jsonl").read_text())
    assert (case["inputs"]["x"]["dtype"], case["inputs"]["x"]["shape"]) == ("int8", [1, 4, 10, 7])
    assert case["inputs"]["weight"]["shape"] == [8, 1, 3, 5]
    assert case["expected"]["y"]["shape"] == [1, 8, 5, 4]
    assert [case["params"][f"pad_{side}"] for side in ("top", "bottom", "left", "right")] == [
        0,
        1,
        2,
        2,
    ]


@slow
@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_truncated_model_gets_an_error(tmp_path, suffix):
    whole = tflite_model() if suffix == ".tflite" else light("shufflenet").read_bytes()
    for length in (0, 3, 9, len(whole) // 3, len(whole) // 2):
        (path := tmp_path / f"{length}{suffix}").write_bytes(whole[:length])
        with pytest.raises(UsageError, match=r"damaged|is not a"):
            layers_in(str(path), None)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("net.pt", 10, "must end in .onnx or .tflite"), ("net.onnx", 2**31, "larger than the limit")],
)
def test_a_file_that_is_no_model_is_refused_unread(folder, name, size, message):
    with (folder.path / name).open("wb") as file:
        file.truncate(size)
    assert message in folder.kfuzz(*RUN, "--target", "reference", "--model", name, status=2).stderr
