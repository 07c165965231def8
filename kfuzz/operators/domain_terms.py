"""Reads the inputs of a declaration that have a value domain, such as `Indices`."""

from dataclasses import replace
from numbers import Real

from kfuzz.core.dtypes import DTYPES, DType
from kfuzz.core.errors import UsageError
from kfuzz.operators.terms import DomainTerm, Floats, Indices, Lengths, Partition, Tensor
from kfuzz.space.conditions import Expression
from kfuzz.space.domains import Domain, FloatDomain, IndexDomain, LengthDomain, PartitionDomain
from kfuzz.space.signature import Signature
from kfuzz.space.tensor_spec import TensorSpec
from kfuzz.space.where import read_expression

INDEX_TYPES = ("int32", "int64")


def as_tensor(term: DomainTerm) -> Tensor:
    """Return the dtype and shape of such an input."""
    shape = term.shape
    if isinstance(shape, str):
        shape = [
            int(word) if word.isdecimal() else word for word in shape.replace(",", " ").split()
        ]
    if not isinstance(shape, list | tuple):
        raise UsageError("the shape must be a tuple, or a string of names such as 'batch pages'")
    if not isinstance(term.dtype, str):
        raise UsageError("dtype: must be the name of a dtype or of a knob")
    return Tensor(term.dtype, shape)


def with_domain(spec: TensorSpec, term: DomainTerm, signature: Signature) -> TensorSpec:
    if isinstance(term, Floats):
        return replace(spec, domain=_floats(term, possible_dtypes(spec, signature)))
    if any(dtype.name not in INDEX_TYPES for dtype in possible_dtypes(spec, signature)):
        raise UsageError(f"dtype: must be {' or '.join(INDEX_TYPES)}")
    domain: Domain
    match term:
        case Indices():
            domain = IndexDomain(_bound("below", term.below, signature), term.distinct)
        case Lengths():
            domain = LengthDomain(_bound("at_most", term.at_most, signature))
        case Partition():
            if not spec.shape or spec.shape[-1] is spec.varying_axes:
                raise UsageError("the shape must end in one axis, for the number of groups")
            domain = PartitionDomain(_bound("total", term.total, signature))
    return replace(spec, domain=domain)


def possible_dtypes(spec: TensorSpec, signature: Signature) -> list[DType]:
    """Return the dtypes that a tensor's declaration names, directly or through a knob."""
    names = {spec.dtype_at(signature.completed({}))}
    if spec.dtype.name in signature.knobs:
        names.update(signature.knobs[spec.dtype.text].values)
    return [DTYPES[name] for name in sorted(names)]


def _bound(keyword: str, given: int | str, signature: Signature) -> Expression:
    bound = read_expression(str(given), signature, signature.names - {"data"})
    if type(bound.value(signature.completed({}))) is not int:
        raise UsageError(f"{keyword}: must be an integer, or an expression that gives one")
    return bound


def _floats(term: Floats, dtypes: list[DType]) -> FloatDomain:
    if not all(isinstance(end, Real) for end in (term.low, term.high)):
        raise UsageError("low and high must be numbers")
    domain = FloatDomain(float(term.low), float(term.high))
    for dtype in dtypes:
        if dtype.is_integer:
            raise UsageError(f"dtype: {dtype.name} is not a float type")
        low, high = domain.ends(dtype)
        if not domain.low <= low <= high <= domain.high:
            raise UsageError(f"{dtype.name} has no value from {term.low} to {term.high}")
    return domain
