"""Finds the knobs that a layer's shapes and parameters decide."""

from itertools import islice, product

import numpy as np

from kfuzz.core.case import Case, Facts, Params
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.limits import Limits
from kfuzz.project.given.layer import Layer
from kfuzz.space.conditions import Expression
from kfuzz.space.knobs import Role
from kfuzz.space.reading import facts_of
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space

MAX_GUESSES = 64


def own_knobs(layer: Layer, signature: Signature) -> Facts:
    """Return the knobs that a layer decides, or raise a UsageError if its shapes do not fit.

    A parameter that shows in an input, such as an attention mask's kind, need not be given.
    """
    choices = _shown_choices(layer, signature)
    errors = []
    for values in islice(product(*choices.values()), MAX_GUESSES):
        try:
            return _knobs(layer, signature, dict(zip(choices, values, strict=True)) | layer.params)
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def _shown_choices(layer: Layer, signature: Signature) -> dict[str, list[object]]:
    """Return the possible values of each omitted flag or word that shapes a given input."""
    choices: dict[str, list[object]] = {}
    for spec in (spec for spec in signature.inputs.values() if spec.name in layer.shapes):
        axes = (axis for axis in spec.shape if isinstance(axis, Expression))
        for name in sorted(spec.dtype.names.union(*(axis.names for axis in axes))):
            knob = signature.knobs.get(name)
            if not knob or knob.role is not Role.PARAM or name in layer.params:
                continue
            if isinstance(knob.default, str | bool) and name != signature.dtype_knob:
                choices[name] = sorted(knob.values, key=knob.default.__ne__)
        if spec.transposed and spec.transposed.name in signature.params:
            choices[spec.transposed.name] = [signature.defaults[spec.transposed.name]]
    return choices


def _knobs(layer: Layer, signature: Signature, params: Params) -> Facts:
    flags = {
        spec.when.name: name in layer.shapes
        for name, spec in signature.inputs.items()
        if spec.when and spec.when.name and spec.when.name in signature.knobs
    }
    # A word, such as `mask_kind`, may decide the dtype of an input.
    words = {
        name: value.lower()
        for name, value in params.items()
        if isinstance(value, str) and name in signature.knobs
        if value.lower() in signature.knobs[name].values
    }
    plainest = signature.completed(flags | words)
    # What only a quantised case has, such as its multipliers, is made anew. Arrays with strides of
    # 0 take no memory.
    inputs = {}
    for name, shape in layer.shapes.items():
        if (spec := signature.inputs.get(name)) is None or spec.present(plainest):
            dtype = DTYPES[spec.dtype_at(plainest) if spec else "float32"]
            inputs[name] = np.broadcast_to(np.zeros((), dtype.numpy), shape)
            given = layer.input_dtypes.get(name)
            is_chosen = spec and not spec.dtype.name and not spec.dtype.names.isdisjoint(words)
            if given and is_chosen and DTYPES[given].is_integer != dtype.is_integer:
                raise UsageError(f"inputs.{name}.dtype: is {given}, but must be {dtype.name}")
    facts = facts_of(signature, Case(signature.name, params, inputs))
    geometry = Space(signature, Limits())
    sizes = geometry.sources["work"] | geometry.sources["footprint"] | signature.axes
    return {
        # A parameter may have no effect in the plainest dtype, and yet have one in the layer's.
        name: knob.checked(params[name], name) if knob.when and name in params else facts[name]
        for name, knob in signature.knobs.items()
        if name != signature.dtype_knob
        if name in sizes
        or name in flags
        or name in params
        or knob.role is Role.ITEM
        or (knob.role is Role.SHAPE and knob.is_quantity)
    }
