"""Reads the file that `--model` or `--from` names."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from kfuzz.core.casefile import parse_record
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context, read_lines
from kfuzz.core.results import Dims, LayerWork, ModelWork, Subject
from kfuzz.core.size_limits import MAX_LAYERS, MAX_MODEL_BYTES
from kfuzz.operators.registry import kernel_named
from kfuzz.project.given import onnx_layers, tflite_layers
from kfuzz.project.given.dims import Sizes
from kfuzz.project.given.layer import Layer, Network

_READERS = {".onnx": onnx_layers.read, ".tflite": tflite_layers.read}
LONGEST_NAME = 200


def layers_of(subject: Subject) -> list[Layer]:
    return layers_in(subject.model, subject.cases_from, subject.dims)


def layers_in(model: str | None, cases_from: str | None, dims: Dims = ()) -> list[Layer]:
    """Return the layers of a model or of a list of cases, each under a unique name."""
    return _network_in(model, cases_from, dims).layers


def work_of(subject: Subject) -> dict[str, ModelWork]:
    """Return the multiply-adds of the subject's model, under the name that reports give it."""
    if subject.model is None:
        return {}
    network = _network_in(subject.model, None, subject.dims)
    layers = {
        layer.name: LayerWork(layer.multiply_adds, layer.read_by)
        for layer in network.layers
        if layer.multiply_adds != 0
    }
    return {subject.given_file: ModelWork(layers, network.notes)}


def _network_in(model: str | None, cases_from: str | None, dims: Dims) -> Network:
    if model is not None and cases_from is not None:
        raise UsageError("give --model or --from, not both")
    if dims and model is None:
        raise UsageError("--dim needs --model, whose dynamic axes it sizes")
    if model is None and cases_from is None:
        return Network([])
    path = Path(model or cases_from or "")
    try:
        state = path.stat()
        identity = (state.st_size, state.st_mtime_ns, state.st_ino)
        return _read(path, model is not None, dims, identity)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None


def _model_layers(path: Path, size: int, sizes: Sizes) -> list[Layer]:
    try:
        if path.suffix.lower() not in _READERS:
            raise UsageError(f"a model's name must end in {' or '.join(_READERS)}")
        if size > MAX_MODEL_BYTES:
            raise UsageError(f"is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
        layers = _READERS[path.suffix.lower()](path, sizes)
        sizes.check_all_used()
        return layers
    except UsageError as error:
        raise type(error)(f"{path}: {error}") from None
    except MemoryError:
        raise UsageError(
            f"{path}: there is too little memory to read it. Allow for three times its size of "
            f"{size:,} bytes, or save its weights as external data, which kfuzz does not read"
        ) from None


@lru_cache(maxsize=4)
def _read(path: Path, is_model: bool, dims: Dims, identity: tuple[int, int, int]) -> Network:
    sizes = Sizes(dims)
    layers = _model_layers(path, identity[0], sizes) if is_model else list(_listed(path))
    if not layers:
        raise UsageError(f"{path}: has no {'layer' if is_model else 'case'}")
    copies: Counter[str] = Counter()
    named: dict[str, Layer] = {}
    for layer in layers:
        name = stem = layer.name[:LONGEST_NAME]
        while name in named:
            copies[stem] += 1
            name = f"{stem} ({copies[stem] + 1})"
        named[name] = replace(layer, name=name)
    return Network(list(named.values()), sizes.notes)


def _listed(path: Path) -> Iterator[Layer]:
    """Yield each case as a layer. One with neither `hex` nor `seed` gives only its shapes."""
    for count, (place, value) in enumerate(read_lines(path)):
        with error_context(place):
            if count == MAX_LAYERS:
                raise UsageError(f"is past the limit of {MAX_LAYERS:,} cases")
            record = parse_record(_with_dtypes(value))
            kernel = kernel_named(record.kernel).name
            name = str(value.get("name") or place.rpartition(", ")[2])
            for each in record.inputs.values():
                if each.dtype and each.dtype.lower() not in DTYPES:
                    raise unknown("dtype", each.dtype, DTYPES)
            with_data = [e.hex is not None or e.seed is not None for e in record.inputs.values()]
            if any(with_data) or not record.inputs:
                yield Layer(name, kernel, record=record)
            else:
                shapes = {name: tuple(each.shape) for name, each in record.inputs.items()}
                signature = kernel_named(kernel).signature
                names = list(signature.inputs)
                dtypes = [
                    record.inputs[each].dtype.lower() or None
                    for each in names[names.index(signature.main_input.name) :]
                    if each in shapes
                ]
                dtype, weight_dtype, *_ = *dtypes, None, None
                given = {n: each.dtype.lower() for n, each in record.inputs.items() if each.dtype}
                yield Layer(
                    name, kernel, shapes, record.params, dtype, weight_dtype, input_dtypes=given
                )


def _with_dtypes(case: Any) -> Any:
    """Complete the tensors that are given as a bare list, or as a shape with no dtype."""
    if not (isinstance(case, dict) and isinstance(case.get("inputs"), dict)):
        return case
    inputs = {}
    for name, tensor in case["inputs"].items():
        tensor = {"shape": tensor} if isinstance(tensor, list) else tensor
        is_bare = isinstance(tensor, dict) and [key.lower() for key in tensor] == ["shape"]
        inputs[name] = tensor | {"dtype": ""} if is_bare else tensor
    return case | {"inputs": inputs}
