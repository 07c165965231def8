"""ONNX's own node tests, as an outside oracle for the references."""

import importlib.util
import os
import pkgutil
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from helpers import BF16


class NotExpressible(Exception):
    """The test uses a feature that the kernel lacks, which the message names."""


class NodeTest(NamedTuple):
    name: str
    attributes: dict
    inputs: list  # in the operator's order, with None for one that is left out
    expected: np.ndarray  # the first output
    rtol: float
    atol: float
    opset: int

    def padded_inputs(self, count):
        return self.inputs + [None] * (count - len(self.inputs))

    def agrees_with(self, y):
        """By the tolerances of ONNX's own runner, which has a wider one for bfloat16."""
        if (y.shape, y.dtype) != (self.expected.shape, self.expected.dtype):
            return False
        if y.dtype.kind in "iu":
            return np.array_equal(y, self.expected)
        rtol = max(self.rtol, 2**-6) if y.dtype == BF16 else self.rtol
        got, expected = y.astype(float), self.expected.astype(float)
        return np.allclose(got, expected, rtol, self.atol, equal_nan=True)


def _collected(op_type):
    """Importing an operator's module makes its tests. Importing them all would take 25 s."""
    from onnx.backend.test.case import node

    for each in pkgutil.iter_modules(node.__path__):
        if each.name.replace("_", "") == op_type.lower():
            with np.errstate(all="ignore"):  # a query that sees no key divides 0 by 0
                importlib.import_module(f"{node.__name__}.{each.name}")
    with mock.patch.object(node, "import_recursive"):
        return node.collect_testcases(None)


def node_tests(op_type):
    """Those that are one node of this type. Skips without ONNX, except where CI demands it."""
    if not importlib.util.find_spec("onnx") and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip("onnx is not installed")
    from onnx import TensorProto, numpy_helper
    from onnx.helper import get_attribute_value

    def array(value):
        return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)

    for test in _collected(op_type):
        if [node.op_type for node in test.model.graph.node] != [op_type]:
            continue
        (node,) = test.model.graph.node
        attributes = {each.name: get_attribute_value(each) for each in node.attribute}
        for given, outputs in test.data_sets:
            arrays = map(array, given)
            inputs = [next(arrays) if name else None for name in node.input]
            expected = array(outputs[0])
            opset = test.model.opset_import[0].version
            yield NodeTest(test.name, attributes, inputs, expected, test.rtol, test.atol, opset)
