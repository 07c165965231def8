"""Writes the lines that run a model of one operator on LiteRT or TensorFlow Lite Micro.

An *operand* is written as its array, its scales and its zero point.
"""

from collections.abc import Callable, Mapping, Sequence

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.shared.dtypes import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.toolkit import Facts, output_shape

UNQUANTIZED = "[], 0"  # an operand's scales and zero point

RESOLVERS = {
    "reference": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}
NO_16_BIT_FLOATS = "dtype not in ('float16', 'bfloat16')"
RELU_CLAMP = f"act_min == output_zero_point or ({NO_LOW_CLAMP} and {NO_HIGH_CLAMP})"
PRODUCT_EXTRAS = ("uint8", "int16", "int4", "int32_bias", "per_tensor", "activation")
PRODUCT_RULES = {
    "dtype": NO_16_BIT_FLOATS,
    "relu-clamp": RELU_CLAMP,
    # With so many steps, too few output scales put a ReLU6's limit exactly at the case's clamp.
    "int16-clamp": "dtype != 'int16' or act_max == 32767",
    "uint8-scale": "dtype != 'uint8' or per_tensor",
    "int4-beside-int8": "weight_format != 'int4' or dtype == 'int8'",
    # Its optimised int16 kernels keep sums of 32 bits, whatever the bias.
    "int16-reference": "dtype != 'int16' or resolver == 'reference'",
}


def quantization(facts: Facts, prefix: str) -> str:
    """Return a tensor's scales and zero point. For a kernel that has none, they are 1 and 0."""
    if facts["dtype"] not in ("int8", "int16"):
        return UNQUANTIZED
    return f"[{facts.get(f'{prefix}_scale', 1.0)}], {facts.get(f'{prefix}_zero_point', 0)}"


def int32_operand(values: object) -> str:
    return f"np.array({values}, np.int32), {UNQUANTIZED}"


def operator_lines(
    case: CaseWithFacts,
    operator: str,
    options: str | None,
    constants: Mapping[str, str] | None = None,
    *,
    codes: Mapping[str, str] | None = None,
    shape: tuple[int, ...] | None = None,
) -> list[str]:
    """Return the lines that run one operator on the case's inputs, followed by `constants`.

    `options` are the arguments of `table`. `codes` replaces the quantisation of some tensors, and
    `shape` replaces the output's shape.
    """
    facts = case.facts
    prefixes = {name: "input" if name == "x" else name for name in case.inputs} | {"y": "output"}
    codes = {name: quantization(facts, each) for name, each in prefixes.items()} | dict(codes or {})
    shape = output_shape(case) if shape is None else shape
    operands = {name: f"{name}, {codes[name]}" for name in case.inputs} | dict(constants or {})
    operands["y"] = f"np.empty({shape}, np.{facts.get('y_dtype', facts['dtype'])}), {codes['y']}"
    resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
    return [
        f"options = table({options})" if options else "options = None",
        *("y = run(", f'    "{operator}", options, {resolver}, fed={[*case.inputs]},'),
        *(f"    {name}=({text})," for name, text in operands.items()),
        ")",
    ]


def bindings(
    lines: Callable[[CaseWithFacts], list[str]],
    *rules: str,
    extras: Sequence[str] = (),
    micro_rules: Sequence[str] = (),
) -> dict[str, Binding]:
    """Return the LiteRT and TensorFlow Lite Micro bindings of an operator of variable rank."""
    return {
        "litert": Binding(lines, rules, ["resolver"], extras=extras),
        "tflite-micro": Binding(lines, [*rules, *micro_rules], extras=extras),
    }


def window_options(facts: Facts, activation: str) -> dict[str, object]:
    """Return the fields that the options of every convolution and pool have."""
    return {
        "padding": f"schema.Padding.{'VALID' if facts['valid_padding'] else 'SAME'}",
        "fusedActivationFunction": f"schema.ActivationFunctionType.{activation}",
        "strideH": facts["stride_h"],
        "strideW": facts["stride_w"],
    }


def nhwc_output_shape(facts: Facts) -> list[int]:
    return [facts[name] for name in ("batch", "out_h", "out_w", "filters")]


def window_lines(
    operator: str,
    table: str,
    facts: Facts,
    options: Mapping[str, object],
    operands: Mapping[str, str],
) -> list[str]:
    """Return the lines that run a convolution or a pool, and turn its output from NHWC to NCHW."""
    resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
    packed = " int4=True," if facts.get("weight_format") == "int4" else ""
    return [
        *("options = table(", f'    "{table}",'),
        *(f"    {name}={value}," for name, value in options.items()),
        ")",
        *("y = run(", f'    "{operator}", options, {resolver},{packed}'),
        *(f"    {name}=({text})," for name, text in operands.items()),
        ").transpose(0, 3, 1, 2)",
    ]
