"""Runs a NumPy function with each of its arithmetic operations handed to a callback."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array

# Gets a ufunc, the name of its method, its operands and its keywords, and returns the result.
Handler: TypeAlias = Callable[[np.ufunc, str, list[Array], dict[str, Any]], Any]


def intercepted(
    function: Callable[..., Array], inputs: Mapping[str, Array], handler: Handler
) -> Array:
    """Call `function` with the inputs in float64, and have `handler` apply every ufunc.

    It sees the operations on the inputs, and on each float64 array that is computed from them.
    """
    watched = {name: _watched(each.astype(np.float64), handler) for name, each in inputs.items()}
    return np.asarray(function(**watched))


class _Watched(np.ndarray[Any, Any]):
    handler: Handler

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, _Watched):
            self.handler = source.handler

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # Functions such as `where` return a plain array, which would not be watched.
        return _watched(super().__array_function__(function, types, args, kwargs), self.handler)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        (out,) = keywords.pop("out", [None])
        result = self.handler(ufunc, method, [np.asarray(each) for each in inputs], keywords)
        if out is None:
            return _watched(np.asarray(result), self.handler)
        np.asarray(out)[...] = result
        return out


def _watched(values: Any, handler: Handler) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype != np.float64:
        return values
    watched = values.view(_Watched)
    watched.handler = handler
    return watched
