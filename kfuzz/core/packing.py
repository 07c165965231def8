"""Packs sub-byte elements into bytes, as they lie in a kernel's memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import dtype_of

ORDERS = ("low-first", "high-first", "none")


class Packing(NamedTuple):
    # Whether the first element lies in the low bits of its byte or in the high ones. With "none",
    # each has a byte of its own.
    order: str = "low-first"
    by_rows: bool = False  # each run along the last axis starts a new byte

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> "Packing":
        return cls(settings.get("packing", ORDERS[0]), settings.get("pack_rows", False))

    @property
    def settings(self) -> dict[str, Any]:
        return {"packing": self.order, "pack_rows": self.by_rows}

    def packed(self, array: Array) -> Array:
        """Return the array packed into zero-padded bytes. Types of 8 bits or more are unchanged."""
        dtype = dtype_of(array)
        if not dtype.is_packed:
            return array
        if self.order == "none":
            return array.astype(np.int8) if dtype.name == "int4" else array.view(np.uint8)
        rows = array if self.by_rows else array.reshape(-1)
        bits = np.unpackbits(rows.view(np.uint8)[..., None], -1, dtype.bits, "little")
        if self.order == "high-first":
            return np.packbits(bits[..., ::-1].reshape(*rows.shape[:-1], -1), -1, "big")
        return np.packbits(bits.reshape(*rows.shape[:-1], -1), -1, "little")


# How a finding describes each packing.
PACKINGS = {
    Packing("low-first"): "the low bits first",
    Packing("high-first"): "the high bits first",
    Packing("low-first", by_rows=True): "the low bits first and each row from a new byte",
    Packing("high-first", by_rows=True): "the high bits first and each row from a new byte",
    Packing("none"): "a byte for each",
}
