"""Reads and writes a suite as one NumPy archive, which needs neither pickle nor ml_dtypes."""

import io
import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import UsageError
from kfuzz.core.oracle import bits
from kfuzz.core.tensors import TensorRecord
from kfuzz.export.formats.jsonl import Bounds, Line
from kfuzz.export.suite import Suite, label

FILE = "cases.npz"  # in a suite that is a folder
# The errors that a corrupt file can raise. NumPy allocates whatever a header claims (MemoryError),
# and zipfile raises RuntimeError for an encrypted archive.
_CORRUPTION_ERRORS = (
    *(ValueError, LookupError, TypeError, AttributeError, EOFError, MemoryError, RuntimeError),
    *(OverflowError, SyntaxError, zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def render(suite: Suite) -> bytes:
    arrays: dict[str, Any] = {}
    for name, entry in suite:
        about = {
            "kernel": suite.manifest.kernel,
            "target": suite.manifest.target,
            "params": suite.signature.stored_params(entry.case.facts),
            "inputs": {n: array.dtype.name for n, array in entry.case.inputs.items()},
            "outputs": {n: want.value.dtype.name for n, want in entry.expected.items()},
        }
        arrays[name] = np.array(json.dumps(about))
        for tensor, role, array in entry.tensors():
            # NumPy would write bfloat16 as a void type, and could not restore it on reading.
            plain = array if dtype_of(array).in_numpy else bits(array)
            arrays[f"{name}/{label(tensor, role)}"] = np.array(plain, order="C")
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


@contextmanager
def loading(path: Path) -> Iterator[None]:
    """Turn any error from reading a NumPy file into a UsageError that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror or error}") from None
    except _CORRUPTION_ERRORS as error:
        raise UsageError(f"{path}: is truncated or damaged: {str(error)[:200]}") from None


def read_array(file: IO[bytes]) -> Array:
    """Read one .npy array. Call this inside `loading`, which reports its errors."""
    with np.errstate(all="ignore"):  # the product of a damaged shape may overflow
        array: Array = np.lib.format.read_array(file)
    if not array.itemsize:  # a tiny file could claim too many zero-byte elements to copy
        raise ValueError(f"it holds elements of the type {array.dtype}, which have no bytes")
    if array.dtype.kind == "U":  # reject invalid code points now, before NumPy fails obscurely
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "surrogatepass")
    return array


def arrays_in(path: Path) -> dict[str, Array]:
    with loading(path), zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): read_array(archive.open(name)) for name in archive.namelist()
        }


def read(path: Path) -> list[Line]:
    arrays = arrays_in(path)

    def record(key: str, dtype: str) -> TensorRecord:
        return TensorRecord(dtype, list(arrays[key].shape), arrays[key].tobytes().hex())

    def line(name: str, about: dict[str, Any]) -> Line:
        outputs = about["outputs"].items()
        return Line(
            name,
            about["kernel"],
            about["target"],
            about["params"],
            {n: record(f"{name}/{n}", dtype) for n, dtype in about["inputs"].items()},
            {n: record(f"{name}/{n}.expected", dtype) for n, dtype in outputs},
            {
                n: Bounds(record(f"{name}/{n}.low", dtype), record(f"{name}/{n}.high", dtype))
                for n, dtype in outputs
                if f"{name}/{n}.low" in arrays
            },
        )

    with loading(path):
        return [line(name, json.loads(str(arrays[name]))) for name in arrays if "/" not in name]
