"""Reading ONNX models: shapes, constants, formats, attributes and multiply-adds."""

import subprocess
import sys

import numpy as np
import pytest
from model_files import fitted, layers, onnx_file

from kfuzz import UsageError

ONES = np.ones((12, 5), np.float32)
CODES = {"s": np.float32(0.1), "z": np.uint8(3), "wz": np.int8(0)}
QUANTIZED = ("uint8", "int8_weights", "int32")


def only_layer(folder, node, inputs="float[2, 3] x", opset=18, **weights):
    text = f"g ({inputs}) => (float[] y) {{ y = {node} }}"
    (layer,) = layers(onnx_file(folder, text, opset, **weights))
    return layer


@pytest.mark.parametrize("opset", [11, 13])
def test_shape_arithmetic_is_folded_and_is_no_layer(tmp_path, opset):
    unsqueeze = "Unsqueeze(n, first)" if opset == 13 else "Unsqueeze<axes = [0]>(n)"
    text = f"""g (float[batch, sequence, 3, 4] x) => (float[] y) {{
        shape = Shape(x)
        length = Gather(shape, one)
        n = Mul(length, one)
        rows = {unsqueeze}
        flat = Concat<axis = 0>(rows, rest)
        r = Reshape(x, flat)
        wt = Transpose(w)
        y = MatMul(r, wt)
    }}"""
    path = onnx_file(tmp_path, text, opset, one=1, first=[0], rest=[-1], w=ONES.T)
    (layer,) = layers(path, sequence=7)
    assert (layer.shapes, layer.multiply_adds) == ({"a": (7, 12), "b": (12, 5)}, 7 * 12 * 5)


def test_a_constant_may_be_a_list_of_integers(tmp_path):
    text = """g (float[2, 3, 4] x) => (float[] y) {
        a = Constant<value_ints = [-1]>()
        y = ReduceMean(x, a)
    }"""
    assert [layer.params["axes"] for layer in layers(onnx_file(tmp_path, text))] == [[2]]


@pytest.mark.parametrize("function_opset", [18, 16])
def test_functions_are_inlined_with_their_attributes(tmp_path, function_opset):
    text = f"""g (float[2, 3] x) => (float[] y) {{
        a = local.Block<slope = 0.5>(x)
        y = local.Block(a)
    }}
    <domain: "local", opset_import: ["": {function_opset}]>
    Block<slope: float = 0.125>(p) => (q) {{ q = LeakyRelu<alpha: float = @slope>(p) }}"""
    assert [layer.params["alpha"] for layer in layers(onnx_file(tmp_path, text))] == [0.5, 0.125]


@pytest.mark.parametrize(("rows", "function"), [(1, "relu"), (2, "tanh")])
def test_only_the_branch_that_the_shapes_choose_is_read(tmp_path, rows, function):
    text = """g (float[rows, 12] x) => (float[] y) {
        size = Size(x)
        is_one = Equal(size, twelve)
        a = If(is_one) <
            then_branch = t () => (float[] p) { p = Relu(x) },
            else_branch = e () => (float[] q) { q = Tanh(x) }>
        y = MatMul(a, w)
    }"""
    first, second = layers(onnx_file(tmp_path, text, twelve=12, w=ONES), rows=rows)
    assert (first.params["function"], second.shapes["a"]) == (function, (rows, 12))


def test_a_size_that_depends_on_the_data_can_be_given(tmp_path):
    text = """g (float[9, 12] x, bool[9] keep) => (float[] y) {
        kept = Compress<axis = 0>(x, keep)
        y = MatMul(kept, w)
    }"""
    path = onnx_file(tmp_path, text, w=ONES)
    assert layers(path)[1].left_out.endswith("--dim kept:0=SIZE")
    assert layers(path)[1].multiply_adds is None
    assert layers(path, **{"kept:0": 4})[1].shapes["a"] == (4, 12)


def test_only_a_batch_axis_has_a_default_size(tmp_path):
    text = "g (float[{}, 12] x) => (float[] y) {{ y = MatMul(x, w) }}"
    assert layers(onnx_file(tmp_path, text.format("N"), w=ONES))[0].shapes["a"] == (1, 12)
    path = onnx_file(tmp_path, text.format("sequence"), w=ONES)
    with pytest.raises(UsageError, match="--dim sequence=SIZE"):
        layers(path)
    with pytest.raises(UsageError, match=r"dynamic axis 'sequel'\. Did you mean 'sequence'"):
        layers(path, sequence=3, sequel=4)


def test_layers_after_an_operator_of_onnx_runtime_keep_their_shapes(tmp_path):
    text = """g (float[3, 7] x) => (float[] y) {
        a = com.microsoft.MatMulNBits<K = 7, N = 12>(x, packed, s)
        b = com.microsoft.FastGelu(a)
        y = MatMul(b, w)
    }"""
    found = layers(onnx_file(tmp_path, text, packed=np.uint8([0]), s=CODES["s"], w=ONES))
    assert [layer.multiply_adds for layer in found] == [3 * 7 * 12, 0, 3 * 12 * 5]
    assert [layer.kernel for layer in found] == ["", "", "nn.matmul"]


@pytest.mark.parametrize(
    ("node", "inputs", "count"),
    [
        ("Conv<group = 2>(x, w)", "float[1, 4, 5, 5] x, float[6, 2, 3, 3] w", 6 * 9 * 18),
        ("ConvTranspose(x, w)", "float[1, 4, 5] x, float[4, 2, 3] w", 20 * 6),
        ("Gemm<transA = 1, alpha = 2.0>(x, w)", "float[3, 2] x, float[3, 5] w", 30),
        ('Einsum<equation = "...ij,jk">(x, w)', "float[7, 2, 3] x, float[3, 5] w", 210),
        (
            "GRU<hidden_size = 2>(x, w, r)",
            "float[5, 1, 3] x, float[1, 6, 3] w, float[1, 6, 2] r",
            5 * (18 + 12),
        ),
        ("Attention(x, k, k)", "float[1, 2, 3, 4] x, float[1, 1, 5, 4] k", 2 * 2 * 3 * 5 * 4),
        ("Erf(x)", "float[3] x", 0),
        ("local.Mystery(x)", "float[3] x", None),
    ],
)
def test_multiply_adds_are_counted_with_or_without_a_kernel(tmp_path, node, inputs, count):
    assert only_layer(tmp_path, node, inputs, 23).multiply_adds == count


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Gemm<alpha = 0.5, beta = 0.0>(x, w, c)", "alpha = 0.5"),
        ("Gemm(x, w, c)", "one value for each column"),
        ("ReduceSum<noop_with_empty_axes = 1>(x)", "noop_with_empty_axes"),
        ('Clip(x, "", six)', "from -inf to 6"),
        ("ArgMax<select_last_index = 1>(x)", "select_last_index = 1"),
        ("Relu<ceiling = 3>(x)", "attribute ceiling = 3"),
        ("Relu(x, six)", "input 1"),
        ("Softmax<axis = 2>(x)", "do not fit"),
    ],
)
def test_what_a_reader_does_not_use_leaves_the_layer_out(tmp_path, node, reason):
    weights = {"w": ONES[:3], "c": ONES[:2], "six": np.float32(6)}
    assert reason in only_layer(tmp_path, node, **weights).left_out


def test_an_attribute_reaches_the_case(tmp_path):
    path = onnx_file(tmp_path, "g (float[2] x) => (float[] y) { y = LeakyRelu<alpha = 0.125>(x) }")
    (given,), _ = fitted(path, "nn.activation", "leaky_relu")
    assert (given.facts["alpha"], given.remark) == (0.125, "")


def test_a_quantised_layer_has_its_own_output_type(tmp_path):
    filters = range(2, 14)
    nodes = [f"y{n} = QLinearConv(x, s, z, w{n}, s, wz, s, z)" for n in filters]
    text = f"g (uint8[1, 3, 8, 8] x) => (int32[] y) {{ {' '.join(nodes)} y = ConvInteger(x, w2) }}"
    weights = {f"w{n}": np.ones((n, 3, 3, 3), np.int8) for n in filters}
    path = onnx_file(tmp_path, text, **CODES, **weights)
    given, _ = fitted(path, "nn.conv2d", *QUANTIZED, "int16_output")
    assert [case.facts["y_dtype"] for case in given] == ["uint8"] * 12 + ["int32"]
    assert {(case.facts["weight_dtype"], case.remark) for case in given} == {("int8", "")}
    _, states = fitted(path, "nn.conv2d", "uint8", "int8_weights")
    assert states["y"].endswith("int32, but the target does not list the extra int32")


@pytest.mark.parametrize(
    ("tail", "output", "remark"),
    [
        ("r = Relu(p) y = QuantizeLinear(r, s, z)", "uint8", ""),
        ("y = Identity(p)", "int32", "with outputs in int32, not float32"),
    ],
)
def test_a_qdq_layer_keeps_its_formats_through_a_reshape(tmp_path, tail, output, remark):
    text = f"""g (uint8[1, 12, 1, 1] x) => (float[] out) {{
        a = DequantizeLinear(x, s, z)
        f = Flatten(a)
        wf = DequantizeLinear(w, s, wz)
        p = Gemm(f, wf)
        {tail}
    }}"""
    path = onnx_file(tmp_path, text, **CODES, w=ONES.astype(np.int8))
    (given,), states = fitted(path, "nn.fully_connected", *QUANTIZED)
    formats = [given.facts[name] for name in ("dtype", "weight_dtype", "y_dtype")]
    assert (formats, given.remark) == (["uint8", "int8", output], remark)
    assert "wf" not in states


def test_arithmetic_on_int64_data_does_not_pass_as_float(tmp_path):
    path = onnx_file(tmp_path, "g (int64[4] x) => (int64[] y) { y = Add(x, x) }")
    assert "computes in int64" in fitted(path, "nn.add")[1]["y"]


def doublings(line, count=40):
    return "\n".join(line.format(this=index, next=index + 1) for index in range(count))


FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]> F{this} (p) => (q) '


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        (
            f"s0 = Shape(x) {doublings('s{next} = Concat<axis = 0>(s{this}, s{this})')}",
            "",
            "computes a shape past the limit",
        ),
        (f"s0 = Identity(x) {doublings('s{next} = Gather(s{this}, s{this})')}", "", "64 axes"),
        ("y = Reshape(x, long)", "", "64 axes"),
        (
            "y = local.F0(x)",
            doublings(FUNCTION + "{{ r = local.F{next}(p) q = local.F{next}(r) }}"),
            "100,000 layers",
        ),
        ("y = local.F0(x)", doublings(FUNCTION + "{{ q = local.F0(p) }}", 1), "call themselves"),
    ],
    ids=["shape", "rank", "reshape", "functions", "recursion"],
)
def test_a_small_file_that_grows_without_limit_is_refused(tmp_path, body, functions, message):
    text = f"g (int64[2, 3] x, int64[4000000000] long) => (int64[] y) {{ {body} }} {functions}"
    with pytest.raises(UsageError, match=message):
        layers(onnx_file(tmp_path, text))


SHORT_OF_MEMORY = """
import re, resource, sys, onnx, kfuzz.cli
from kfuzz.project.given.files import layers_in
used = int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]) * 2**20,) * 2)
layers_in(sys.argv[1], None)
"""


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [32, 96], ids=["to read", "to parse"])
def test_too_little_memory_is_not_called_damage(tmp_path, megabytes):
    text = "g (float[1, 4096] x) => (float[] y) { y = MatMul(x, w) }"
    path = onnx_file(tmp_path, text, w=np.zeros((4096, 4096), np.float32))
    command = [sys.executable, "-c", SHORT_OF_MEMORY, path, str(megabytes)]
    assert "too little memory" in subprocess.run(command, capture_output=True, text=True).stderr
