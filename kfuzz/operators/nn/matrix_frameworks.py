"""Matmul, fully connected and attention on the frameworks that have them."""

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.terms import Values

PRODUCT_OPTIONS: dict[str, Values] = {}
ATTENTION_OPTIONS: dict[str, Values] = {}


def on_torch(case: CaseWithFacts) -> list[str]:
    a, b = (f"{name}.mT" if case.params[f"transpose_{name}"] else name for name in "ab")
    dtype = case.facts["dtype"]
    return [
        f"a, b = (torch.tensor(each, dtype=torch.{dtype}) for each in (a, b))",
        f"y = torch.matmul({a}, {b})",
        "y = y.float().numpy()" if dtype == "bfloat16" else "y = y.numpy()",
    ]


def on_onnx(case: CaseWithFacts) -> list[str]:
    """ONNX Runtime fuses a transposition into the product, which is a code path of its own."""
    element = "float" if case.facts["dtype"] == "float32" else "float16"
    inputs, nodes, operands = [], [], []
    for name in "ab":
        array = case.inputs[name]
        inputs.append(f"{element}{list(array.shape)} {name}")
        if case.params[f"transpose_{name}"]:
            *batch, rows, columns = range(array.ndim)
            nodes.append(f"    {name}_t = Transpose<perm = {[*batch, columns, rows]}>({name})")
            operands.append(f"{name}_t")
        else:
            operands.append(name)
    return [
        "model = parser.parse_model('''",
        '<ir_version: 10, opset_import: ["" : 19]>',
        f"product ({', '.join(inputs)}) => ({element}[] y) {{",
        *nodes,
        f"    y = MatMul({', '.join(operands)})",
        "}''')",
        "options = ort.SessionOptions()",
        "options.intra_op_num_threads = 1",
        'providers = ["CPUExecutionProvider"]',
        "session = ort.InferenceSession(model.SerializeToString(), options, providers)",
        '(y,) = session.run(None, {"a": a, "b": b})',
    ]


def on_litert(case: CaseWithFacts) -> list[str]:
    adjoint_a, adjoint_b = case.params["transpose_a"], case.params["transpose_b"]
    return [
        f'options = table("BatchMatMulOptions", adjX={adjoint_a}, adjY={adjoint_b})',
        "y = run(",
        '    "BATCH_MATMUL", options, OpResolverType.BUILTIN,',
        "    x=(a, [], 0), b=(b, [], 0), y=(np.empty(1, a.dtype), [], 0),",
        ")",
    ]


MATMUL = {
    "onnxruntime": Binding(on_onnx, supports={"dtype": "dtype in ('float32', 'float16')"}),
    "torch": Binding(on_torch, supports={"dtype": "dtype != 'int8'"}),
    "litert": Binding(on_litert, supports={"dtype": "dtype == 'float32'"}),
}
FULLY_CONNECTED: dict[str, Binding] = {}
ATTENTION: dict[str, Binding] = {}
