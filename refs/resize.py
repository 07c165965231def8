"""Where each pixel of a resized image lies in the original, along one axis."""

import numpy as np

from kfuzz.refs.window import Array


def source_positions(size: int, outputs: int, coordinates: str) -> tuple[Array, int]:
    """Return each output's position in the input, as numerators and their denominator.

    An input pixel's centre is a whole number.
    """
    places = np.arange(outputs)
    if coordinates == "align_corners":
        return places * (size - 1), max(outputs - 1, 1)
    if coordinates == "half_pixel":
        return (2 * places + 1) * size - outputs, 2 * outputs
    return places * size, outputs


def nearest_sources(size: int, outputs: int, coordinates: str, error: float = 0) -> Array:
    """Return each output's nearest input pixel, if its position has this relative `error`."""
    numerators, denominator = source_positions(size, outputs, coordinates)
    if coordinates != "asymmetric":  # the nearest, with ties upward, instead of the floor
        numerators, denominator = 2 * numerators + denominator, 2 * denominator
    sources: Array = (numerators * (1 + error) // denominator).astype(np.int64).clip(0, size - 1)
    return sources


def bilinear_sources(size: int, outputs: int, coordinates: str) -> tuple[Array, Array, Array]:
    """Return each output's two input pixels and the second's weight. The edge is repeated."""
    numerators, denominator = source_positions(size, outputs, coordinates)
    positions = (numerators / denominator).clip(0, size - 1)
    first = np.floor(positions).astype(np.int64)
    return first, np.minimum(first + 1, size - 1), positions - first


def bilinear(x: Array, out_h: int, out_w: int, coordinates: str) -> Array:
    """Resize an NCHW image bilinearly, in float64."""
    y = x.astype(np.float64)
    for outputs in (out_w, out_h):
        first, second, weight = bilinear_sources(y.shape[-1], outputs, coordinates)
        y = (y[..., first] * (1 - weight) + y[..., second] * weight).swapaxes(-2, -1)
    return y


def pixels_at(x: Array, rows: Array, columns: Array) -> Array:
    """Resize an NCHW image by its nearest pixels, given each axis's `nearest_sources`."""
    y: Array = x[:, :, rows][..., columns]
    return y
