"""Loads an ONNX model, without its weights and with its functions inlined."""

import math
import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_CONSTANT, MAX_FUNCTION_DEPTH, MAX_LAYERS

PARSER_COPIES = 2  # protobuf's arena may take twice the size of the file
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


def load(path: Path) -> Any:
    """Return the model. Only the tensors of at most MAX_CONSTANT elements keep their values."""
    model = _parsed(path.read_bytes())
    if not model.graph.node:
        raise UsageError("is not an ONNX model, or has no layers")
    if _inlined_size(model) > MAX_LAYERS:
        raise UsageError(f"has more than the limit of {MAX_LAYERS:,} layers")
    for tensor in _tensors(model):
        if math.prod(tensor.dims) > MAX_CONSTANT:
            for name in _DATA_FIELDS:
                tensor.ClearField(name)
        elif tensor.external_data:
            with suppress(Exception):  # the weights' file need not be there
                external = import_module("onnx.external_data_helper")
                external.load_external_data_for_tensor(tensor, str(path.parent))
    if model.functions:
        _align_opsets(model)
        _pass_defaults(model)
        model = import_module("onnx.inliner").inline_local_functions(model)
    return model


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def every_node(nodes: Iterable[Any]) -> Iterator[Any]:
    """Yield these nodes, and those in their branches and loop bodies."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from every_node(graph.node)


def _parsed(data: bytes) -> Any:
    try:
        return import_module("onnx").load_model_from_string(data)
    except import_module("google.protobuf.message").DecodeError:
        # Protobuf raises this when it runs out of memory too.
        try:
            mmap.mmap(-1, PARSER_COPIES * len(data) + 1, mmap.MAP_PRIVATE).close()
        except OSError:
            raise MemoryError from None
        raise


def _tensors(model: Any) -> Iterator[Any]:
    yield from model.graph.initializer
    for body in (model.graph, *model.functions):
        for node in every_node(body.node):
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for graph in subgraphs(node):
                yield from graph.initializer


def _functions(model: Any) -> dict[tuple[str, str, str], Any]:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def _pass_defaults(model: Any) -> None:
    """Make each call pass its function's default attributes, which the inliner would drop."""
    functions = _functions(model)
    for body in (model.graph, *model.functions):
        for node in every_node(body.node):
            if function := functions.get((node.domain, node.op_type, node.overload)):
                passed = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in passed)


def _inlined_size(model: Any) -> int:
    """Return the number of nodes after inlining, which can be exponential in the file's size."""
    functions = _functions(model)
    sizes: dict[tuple[str, str, str], int] = {}

    def size_of(nodes: Iterable[Any], depth: int) -> int:
        if depth > MAX_FUNCTION_DEPTH:
            raise UsageError(
                f"has functions that call themselves, or nest more than {MAX_FUNCTION_DEPTH} deep"
            )
        total = 0
        for node in every_node(nodes):
            key = (node.domain, node.op_type, node.overload)
            if key in functions and key not in sizes:
                sizes[key] = size_of(functions[key].node, depth + 1)
            total += max(sizes.get(key, 1), 1)
        return total

    return size_of(model.graph.node, 0)


def _align_opsets(model: Any) -> None:
    """Give a function the model's opset where its operators mean the same in both.

    The inliner passes over a function whose opset differs from the model's.
    """
    defs = import_module("onnx.defs")
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for function in model.functions:
        for entry in function.opset_import:
            if entry.domain not in versions:
                versions[entry.domain] = entry.version
                model.opset_import.append(entry)
            both = entry.version, versions[entry.domain]
            operators = {n.op_type for n in every_node(function.node) if n.domain == entry.domain}
            with suppress(defs.SchemaError):
                if all(
                    len({defs.get_schema(name, v, entry.domain).since_version for v in both}) == 1
                    for name in operators
                ):
                    entry.version = both[1]
