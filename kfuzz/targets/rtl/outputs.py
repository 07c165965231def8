"""Converts a testbench's results to tensors, and compares two simulations of one case."""

import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Array, Tensors
from kfuzz.core.errors import Fault
from kfuzz.core.oracle import Expected, bits

Outcome = Tensors | Fault


def shaped(returned: Tensors, expected: dict[str, Expected], buffers: Buffers) -> Outcome:
    """Convert the results to the expected shapes and dtypes, or return a Fault.

    The expected values themselves are never read.
    """
    outputs = dict(returned)
    for name in returned.keys() & expected.keys():
        array, like = returned[name], expected[name].value
        if array.dtype.kind in "OSU" and not all(isinstance(value, int) for value in array.flat):
            return Fault(f"the testbench returned no numbers for {name}", "missing-output", name)
        shape = tuple(like.shape[axis] for axis in buffers.axes(buffers.order_of(name), like.ndim))
        # Axes may be merged or split, as a port's words are, but not swapped.
        if array.size != like.size or (array.ndim == like.ndim and array.shape != shape):
            reason = f"the testbench returned {list(array.shape)} for {name}, not {list(shape)}"
            return Fault(reason, "shape", name)
        if array.dtype.kind in "iubO":
            width = 8 * like.itemsize
            if (
                array.size
                and not -(2 ** (width - 1)) <= int(array.min()) <= int(array.max()) < 2**width
            ):
                reason = f"the testbench returned a value that does not fit {name}'s {width} bits"
                return Fault(reason, "dtype", name)
            array = _from_bits(array, like)
        outputs[name] = buffers.restored(name, array.ravel(), like.shape)
    return outputs


def _from_bits(array: Array, like: Array) -> Array:
    """Reinterpret integers as the bits of `like`'s dtype, since a port has no sign or format."""
    if array.dtype == object:
        array = np.asarray(array % 2 ** (8 * like.itemsize))
    return array.astype(f"u{like.itemsize}").view(like.dtype)


def are_same(a: Outcome, b: Outcome) -> bool:
    if isinstance(a, Fault) and isinstance(b, Fault):
        return (a.kind, a.site) == (b.kind, b.site)
    if isinstance(a, Fault) or isinstance(b, Fault):
        return False
    return a.keys() == b.keys() and all(a[name].tobytes() == b[name].tobytes() for name in a)


def difference(a: Outcome, b: Outcome) -> str:
    """Describe what differs between two outcomes that are not the same."""
    if isinstance(a, dict) and isinstance(b, dict):
        for name in a.keys() & b.keys():
            if a[name].shape != b[name].shape or a[name].dtype != b[name].dtype:
                continue
            places = np.argwhere(np.atleast_1d(bits(a[name]) != bits(b[name])))
            if len(places):
                first = f"{name}{places[0].tolist()}"
                return f"{len(places)} of {a[name].size} elements of {name}, first {first}"
    faults = [outcome for outcome in (a, b) if isinstance(outcome, Fault)]
    return f"whether {faults[0].reason.partition('. ')[0]}" if faults else "the outputs"
