"""Decides the formats and the fused activation in which a layer runs, and says what differs."""

from collections.abc import Iterator, Sequence

from kfuzz.core.case import Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.operators.model_nodes import LeftOut
from kfuzz.project.given.layer import Layer
from kfuzz.space.signature import Signature

# A run in another format would say nothing about a layer in one of these.
_NO_SUBSTITUTE = ("int64", "uint64", "bool", "string", "complex64", "complex128")


def candidate_dtypes(layer: Layer, allowed: Sequence[str]) -> list[str]:
    """Return the dtypes to try: the layer's own, and then those of its kind."""
    if layer.dtype in _NO_SUBSTITUTE and layer.dtype not in allowed and not layer.input_dtypes:
        raise LeftOut(f"it computes in {layer.dtype}, which the target lacks")
    kind = _is_integer(layer.dtype)
    return sorted(allowed, key=lambda name: (name != layer.dtype, _is_integer(name) != kind))


def required(layer: Layer, signature: Signature, facts: Facts) -> Facts:
    """Return the knobs for a layer's output type and fused activation, in the case's dtype."""
    dtype = facts[signature.dtype_knob] if signature.dtype_knob else None
    knobs = _output(layer, signature, facts, dtype)
    if layer.activation == "none":
        return knobs
    if "activation" not in signature.knobs:
        raise LeftOut(f"{signature.name} has no fused activation")
    if not (dtype and _is_integer(dtype)):
        return knobs | {"activation": layer.activation}
    lowest, highest = DTYPES[dtype].lowest, DTYPES[dtype].highest
    if layer.clamp and dtype == layer.dtype:
        zero_point, low, high = layer.clamp
    else:  # the generated scale decides where 6 lies, which is then taken to be past the top
        zero_point = low = facts.get("output_zero_point", 0)
        high = int(highest)
    knobs |= {"output_zero_point": zero_point} if "output_zero_point" in signature.knobs else {}
    knobs |= {"act_min": low} if low > lowest else {}
    return knobs | ({"act_max": high} if high < highest else {})


def _output(layer: Layer, signature: Signature, facts: Facts, dtype: str | None) -> Facts:
    output, is_own = layer.output_dtype, dtype == layer.dtype
    if output is None or _gives_raw_sums(layer):
        return {}
    if "out_dtype" not in signature.knobs:
        if is_own and output not in (y := facts.get("y_dtype", dtype), "int64"):
            raise LeftOut(f"its output is {output}, but that of {signature.name} is {y}")
        return {}
    if not (is_own or (_is_integer(dtype) and _is_integer(layer.dtype))):
        return {}
    return {"out_dtype": "same" if output == layer.dtype else output}


def _gives_raw_sums(layer: Layer) -> bool:
    """Return whether a layer multiplies codes and gives floats, by scaling its int32 sums."""
    is_product = layer.weight_dtype is not None and _is_integer(layer.weight_dtype)
    return is_product and _is_integer(layer.dtype) and not _is_integer(layer.output_dtype)


def preferred(layer: Layer, signature: Signature, facts: Facts) -> Iterator[Facts]:
    """Yield the knobs for each further format of the layer that the case should have if it can."""
    is_own = layer.dtype in (None, facts.get(signature.dtype_knob or ""))
    if is_own and _has_other(facts, "weight_dtype", layer.weight_dtype):
        yield {"weight_format": layer.weight_dtype}
    if is_own and _has_other(facts, "bias_dtype", layer.bias_dtype):
        yield {"bias_format": layer.bias_dtype}
    if is_own and layer.block_size:
        yield {"block_size": layer.block_size}
    yield {"out_dtype": "int32" if layer.output_dtype and _gives_raw_sums(layer) else "same"}


def differences(layer: Layer, signature: Signature, facts: Facts) -> list[str]:
    """Return a remark for each of the case's formats that differs from the layer's."""
    knob = signature.dtype_knob
    if knob and _has_other(facts, knob, layer.dtype):
        return [f"in {facts[knob]}, not {layer.dtype}"]
    remarks = [
        f"with {what} in {facts[name]}, not {own}"
        for what, name, own in (
            ("weights", "weight_dtype", layer.weight_dtype),
            ("a bias", "bias_dtype", layer.bias_dtype),
            ("outputs", "y_dtype", layer.output_dtype),
        )
        if _has_other(facts, name, own)
    ]
    if layer.block_size and (facts.get("blocks", 0) < 1 or facts["block_size"] != layer.block_size):
        remarks.append(f"without its blocks of {layer.block_size}")
    return remarks


def _has_other(facts: Facts, name: str, own: str | None) -> bool:
    return bool(own) and facts.get(name, own) != own


def _is_integer(dtype: str | None) -> bool:
    return "int" in (dtype or "")
