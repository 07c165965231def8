"""A stored case may be as large as a model's layer, which is larger than any generated case."""

import pytest

from kfuzz.core.casefile import parse_record
from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import kernel_named
from kfuzz.space.records import from_record


def stored_matmul(size):
    matrix = {"dtype": "float32", "shape": [size, size], "recipe": "gather-1", "seed": 1}
    matrix |= {"hex": "0000803f", "axes": [[1, size]]}
    record = parse_record({"kernel": "nn.matmul", "inputs": {"a": matrix, "b": matrix}})
    return from_record(kernel_named("nn.matmul").signature, record)


def test_a_stored_case_may_have_the_work_of_a_layer():
    assert stored_matmul(2049).facts["work"] > 2**33
    with pytest.raises(UsageError, match="too large"):
        stored_matmul(10400)
