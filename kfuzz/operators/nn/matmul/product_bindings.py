"""What the bindings of matmul and of the fully connected layer share."""

from collections.abc import Mapping, Sequence

from kfuzz import CaseWithFacts
from kfuzz.operators.nn.frameworks import on_litert, on_onnx, on_torch
from kfuzz.operators.nn.frameworks.litert_scales import scales, tensor_scales
from kfuzz.operators.nn.shared.dtypes import INT8
from kfuzz.toolkit import Facts

ONNX_RULES = {"dtype": on_onnx.NO_BFLOAT16, **on_onnx.QUANTIZED_RULES}

# `torch._int_mm` multiplies two plain matrices, and is all that takes int8 without float scales.
TORCH_RAW_SUMS = {"raw-sums": f"not {INT8} or out_dtype == 'int32'"}
LITERT_OPTIONS = ("resolver", "fed_weights")


def onnx_integer_product(
    facts: Facts, factors: Sequence[str], zero_points: list[str], output: str = "y"
) -> str:
    """Return the node of an integer product, and append any output zero point to `zero_points`."""
    if facts["out_dtype"] == "int32":
        return on_onnx.node("MatMulInteger", [*factors, *zero_points], [output])
    zero_points.append("output_zero_point")
    return on_onnx.node("QLinearMatMul", on_onnx.quantized_inputs(factors, zero_points), [output])


def torch_product_lines(facts: Facts, names: list[str], call: str) -> list[str]:
    return [
        f"torch.backends.mkldnn.enabled = {facts['mkldnn']}",
        *on_torch.to_tensors(names, facts["dtype"]),
        f"y = {call}",
        on_torch.to_numpy(facts["dtype"]),
    ]


def litert_scales_of(
    case: CaseWithFacts, wanted_scale: float
) -> tuple[list[float], list[float], list[float]]:
    """Return the scales of the two factors and of the output."""
    if "weight_scale" in case.inputs:
        x, weight, y = (case.inputs[f"{n}_scale"].tolist() for n in ("input", "weight", "output"))
        return x, weight, y
    if "multiplier" not in case.inputs:
        return [], [], []
    multiplier, shift = case.inputs["multiplier"], case.inputs["shift"]
    found = (tensor_scales if len(multiplier) == 1 else scales)(multiplier, shift, wanted_scale)
    return [found.x], found.weight, [found.y]


def litert_run_lines(operator: str, facts: Facts, operands: Mapping[str, str]) -> list[str]:
    """Return the lines that run the operator. Each operand is its array, scales and zero point."""
    fed = ", ".join(f'"{name}"' for name in list(operands)[: 2 if facts["fed_weights"] else 1])
    resolver = on_litert.RESOLVERS[facts["resolver"]]
    packed = ["    int4=True,"] if facts["weight_format"] == "int4" else []
    return [
        "y = run(",
        f'    "{operator}", options, OpResolverType.{resolver}, fed=[{fed}],',
        *packed,
        *(f"    {name}=({text})," for name, text in operands.items()),
        ")",
    ]
