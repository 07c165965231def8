"""Checks the arguments of the device API, so that a wrong call gets a clear message."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError, unknown
from kfuzz.devices.zynq.image import Image


class JobForm(NamedTuple):
    """The names of what a job for one PE must have."""

    fields: tuple[str, ...]
    buffers: tuple[str, ...]  # addresses, "result" among them
    pairs: tuple[str, ...] = ()  # scale pairs, which are passed by value


def _wrong(what: str, wanted: str, value: Any) -> UsageError:
    if isinstance(value, np.ndarray):
        given = f"{value.dtype}{list(value.shape)}"
    else:
        given = "an Image" if isinstance(value, Image) else repr(value)[:80]
    return UsageError(f"{what} must be {wanted}, but is {given}")


def as_integer(what: str, value: Any) -> int:
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise _wrong(what, "an integer", value) from None


def as_address(what: str, value: Any) -> int:
    """Return an address. An image stands for the address of its first element."""
    if isinstance(value, Image):
        value = value.address
    try:
        return operator.index(value)
    except TypeError:
        raise _wrong(what, "an address or an Image", value) from None


def as_name(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(what, "a string", value)
    return value


def as_array(what: str, value: Any) -> Array:
    """Return an array of numbers. A list is refused, because it has no element size."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise _wrong(what, "a NumPy array of numbers", value)
    return value


def as_dtype(value: Any) -> np.dtype[Any]:
    try:
        if value is not None and (dtype := np.dtype(value)).kind in "biuf":
            return dtype  # type: ignore[no-any-return]
    except TypeError:
        pass
    raise _wrong("dtype", "a NumPy type of numbers", value)


def as_image_dtype(value: Any) -> type:
    dtype = as_dtype(value)
    if dtype not in (np.float16, np.float32):
        raise UsageError(f"an image must be float16 or float32, but this one is {dtype}")
    return dtype.type


def as_image(value: Any) -> Image:
    if not isinstance(value, Image):
        raise _wrong("image", "an Image, such as `output` returns", value)
    return value


def as_pixels(value: Any, image: Image | None = None) -> Array:
    """Return pixels in HWC order. With an `image`, they must have its shape and its type."""
    pixels = as_array("pixels", value)
    if image is None:
        if pixels.ndim != 3:
            raise _wrong("pixels", "an array of shape [height, width, channels]", pixels)
    elif pixels.dtype.type is not image.dtype or pixels.shape != image[1:4]:
        raise _wrong(
            "pixels", f"{np.dtype(image.dtype)}{list(image[1:4])}, as the image is", pixels
        )
    return pixels


def as_pair(what: str, value: Any) -> Array:
    try:
        pair: Array = np.asarray(value, np.float32)
        if pair.shape == (2,):
            return pair
    except (TypeError, ValueError):
        pass
    raise _wrong(what, "a scale pair of two numbers", value)


def as_job(pe: str, form: JobForm, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job's fields and addresses as integers, and its scale pairs as arrays."""
    names = (*form.fields, *form.buffers, *form.pairs)
    if extra := given.keys() - names:
        raise unknown(f"argument of a {pe} job", min(extra), names)
    if len(given) < len(names):
        missing = [name for name in names if name not in given]
        raise UsageError(f"the {pe} job lacks {', '.join(missing)}")
    return {
        **{name: as_integer(name, given[name]) for name in form.fields},
        **{name: as_address(name, given[name]) for name in form.buffers},
        **{name: as_pair(name, given[name]) for name in form.pairs},
    }
