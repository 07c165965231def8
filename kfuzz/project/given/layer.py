"""A layer read from a model or a case file, with kfuzz's names for its parameters."""

from dataclasses import dataclass, field

from kfuzz.core.case import Params
from kfuzz.core.casefile import CaseRecord
from kfuzz.operators.model_nodes import Shape


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: str = ""  # none, if it is left out
    shapes: dict[str, Shape] = field(default_factory=dict)  # of its inputs
    params: Params = field(default_factory=dict)
    dtype: str | None = None
    weight_dtype: str | None = None  # of its second input, which counts only in a product
    record: CaseRecord | None = None  # for a whole case, with its data
    left_out: str = ""  # the reason
