"""The standard operators: each oracle, paired with the strategy, its bins and its settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expectation, compare
from kfuzz.core.target import Target
from kfuzz.kernels import nn_oracle
from kfuzz.kernels.nn_bins import coverage
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import parse
from kfuzz.space.signature import Signature
from kfuzz.specs import nn as specs
from kfuzz.specs.nn import Arithmetic
from kfuzz.strategies.nn import STRATEGY

Oracle = Callable[[Case, Arithmetic], Expectation]

SETTINGS: dict[str, tuple[str | bool, ...]] = {
    "rounding": ("double", "single", "any"),
    "padding": ("any", "tflite"),
    "extremes": (False, True),
    "accumulator": ("any", "float32"),
}
UNUSUAL = (
    "a multiplier below 2^30, a shift below -30, a weight of -128 or an int32 overflow is judged "
    "only with extremes = true, and a negative multiplier or a shift outside -31 to 30 never"
)


def _arithmetic(target: Target) -> Arithmetic:
    return target.arithmetic if isinstance(target.arithmetic, Arithmetic) else Arithmetic()


def _expect(oracle: Oracle, case: Case, target: Target) -> Expectation:
    """Shrinking tries values such as a multiplier of 0. On those, not even a crash may count."""
    expectation = oracle(case, _arithmetic(target))
    if expectation.events.get(nn_oracle.UNJUDGED) and target.name != "reference":
        raise Refusal(UNUSUAL)
    return expectation


def _configure(kernel: str, given: Mapping[str, str | bool]) -> tuple[Limits, Arithmetic]:
    chosen = {name: given.get(name, values[0]) for name, values in SETTINGS.items()}
    limits = specs.tflite_padding(kernel) if chosen["padding"] == "tflite" else Limits()
    if chosen["extremes"]:
        limits += Limits(facts={"extremes": "True"})  # the data recipes read it
    return limits, Arithmetic(
        str(chosen["rounding"]), bool(chosen["extremes"]), str(chosen["accumulator"])
    )


def _remarks(oracle: Oracle, case: Case, target: Target, outputs: Tensors | None) -> list[str]:
    remarks, arithmetic = [], _arithmetic(target)
    if (
        outputs
        and "multiplier" in case.inputs
        and compare(oracle(case, arithmetic).outputs, outputs)
    ):
        other = "single" if arithmetic.rounding == "double" else "double"
        if not compare(oracle(case, replace(arithmetic, rounding=other)).outputs, outputs):
            remarks.append(
                f"The output matches {other} rounding. "
                f'If the target is meant to round that way, set rounding = "{other}".'
            )
        if not compare(
            oracle(case, replace(arithmetic, rounding=nn_oracle.UPWARD)).outputs, outputs
        ):
            remarks.append("The output matches double rounding whose shift takes ties upward.")
    return [*remarks, _reachability(case)]


def _reachability(case: Case) -> str:
    facts = specs.SIGNATURES[case.kernel].read(case.params, case.inputs)
    if all(parse(rule.condition).value(facts) for rule in specs.tflite_padding(case.kernel).rules):
        kinds = [kind.upper() for kind in ("same", "valid") if facts[f"{kind}_padding"]]
        return f"This case is reachable with TensorFlow Lite's {' or '.join(kinds)} padding."
    return "This case is not reachable with TensorFlow Lite's SAME or VALID padding."


def _kernel(signature: Signature, summary: str, oracle: Oracle) -> Kernel:
    return Kernel(
        signature,
        summary,
        partial(_expect, oracle),
        STRATEGY,
        Limits(),
        coverage(signature),
        settings=SETTINGS,
        configure=partial(_configure, signature.name),
        remarks=partial(_remarks, oracle),
    )


KERNELS = (
    _kernel(specs.CONV2D, "convolution: dense, grouped or depthwise", nn_oracle.convolution),
    _kernel(specs.CONV_TRANSPOSE2D, "transposed convolution", nn_oracle.convolution),
    _kernel(specs.AVG_POOL2D, "average pooling, with ceil mode", nn_oracle.average),
    _kernel(specs.MAX_POOL2D, "max pooling, with ceil mode", nn_oracle.maximum),
)
