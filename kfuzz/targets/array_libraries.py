"""Converts NumPy arrays to and from the tensors of a Python target's own library."""

import importlib
import sys
from typing import Any

import ml_dtypes
import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.memory import MAX_COPIED_BYTES

NUMPY, JAX, TORCH = "numpy", "jax", "torch"


def library_named(text: str, has_views: bool) -> str:
    name = text.lower()
    if name not in (NUMPY, JAX, TORCH):
        raise unknown("kind of array", text, (NUMPY, JAX, TORCH))
    if name == JAX and has_views:
        raise UsageError("JAX's arrays have no strides and cannot be written, so leave out views")
    return name


def load(library: str) -> None:
    try:
        importlib.import_module(library)
    except ImportError as error:
        raise UsageError(
            f'arrays = "{library}" needs that package: {error}. Run: pip install {library}'
        ) from None


def to_library(library: str, name: str, array: Array) -> Any:
    """Convert the input called `name` to the library's tensor type."""
    if library == JAX:
        return _to_jax(name, array)
    if library == TORCH:
        return _to_torch(name, array)
    return array


def _to_jax(name: str, array: Array) -> Any:
    # A copy, since a kernel that donates an argument would otherwise overwrite kfuzz's own.
    # `jnp.array` would make one too, but compiles a program for each shape.
    tensor = importlib.import_module("jax").device_put(array.copy())
    if tensor.dtype != array.dtype:
        raise UsageError(
            f"JAX would cut {name} from {array.dtype} to {tensor.dtype}. In the target's module, "
            'call jax.config.update("jax_enable_x64", True)'
        )
    return tensor


def _to_torch(name: str, array: Array) -> Any:
    """Return a tensor that shares the array's memory, and so its strides, address and guards."""
    torch = importlib.import_module("torch")
    if not hasattr(ml_dtypes, array.dtype.name):
        return torch.from_numpy(array)
    # torch's int4 is only a name, with no operators, and its 4-bit floats come in pairs.
    if array.dtype.name.endswith("int4") or not hasattr(torch, array.dtype.name):
        raise UsageError(
            f"torch has no tensor of {array.dtype} for {name}. Give the target the key packing, "
            "and it gets the packed bytes"
        )
    bits = torch.from_numpy(array.view(f"int{8 * array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def to_numpy(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # torch will not convert the types that NumPy lacks, but ml_dtypes has them by that name.
        dtype = getattr(ml_dtypes, str(value.dtype).removeprefix("torch."), None)
        if dtype:
            bits = getattr(torch, f"int{8 * value.element_size()}")
            value = value.detach().view(bits).numpy(force=True).view(dtype)
        else:
            value = value.numpy(force=True)
    # A copy, since the target may reuse its buffer in the second call. The largest have none.
    is_large = getattr(value, "nbytes", 0) > MAX_COPIED_BYTES
    return np.array(value, order="C", copy=None if is_large else True)
