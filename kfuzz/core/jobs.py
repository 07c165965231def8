"""What a driver hands to its device, as a hex suite exports it."""

from dataclasses import dataclass
from typing import NamedTuple

from kfuzz.core.case import Array


class Write(NamedTuple):
    """One register write."""

    name: str
    value: int
    offset: int | None = None  # if the vendor's register map is known


@dataclass(frozen=True)
class Job:
    """What a driver hands to its device: buffers in memory, and then register writes."""

    buffers: dict[str, tuple[int, Array]]  # each with its address
    writes: list[Write]
