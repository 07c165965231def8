"""Encodes requests to a runner and decodes its replies. See docs/reference/protocol.md."""

import math
import struct
import zlib
from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from kfuzz.core.buffers import Buffers, c_values
from kfuzz.core.case import Array, Case, Facts, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.size_limits import MAX_RANK
from kfuzz.core.views import IN_PLACE, Placement, placement
from kfuzz.space.signature import Signature
from kfuzz.targets.poison import other_poison

VERSION = 1
ASKING, ANSWERING = b"\xf5kfuzz>\n", b"\xf5kfuzz<\n"
Piece = bytes | memoryview
HELLO: list[Piece] = [struct.pack("<I", 0)]
MAX_ADDRESSES = 256
MAX_TENSOR_BYTES = 2**32 - 2**16  # a reply's length has 32 bits, and includes a message

_INPUT, _OUTPUT, _ABSENT = range(3)
_TENSOR = struct.Struct(f"<{6 + MAX_RANK}I")


class Outcome(IntEnum):
    """The status code of a reply."""

    OK = 0
    UNSUPPORTED = 1
    ERROR = 2
    OVERRUN = 3
    MODIFIED_INPUT = 4
    UNKNOWN_NAME = 5
    NO_ROOM = 6
    CRASHED = 7
    TIMED_OUT = 8
    DAMAGED = 9
    STARTED = 10
    HELLO = 11
    FAULT = 12


class Reply(NamedTuple):
    """One decoded reply of a runner."""

    outcome: int
    subject: str  # the buffer or the name that it is about
    message: str
    data: bytes

    @property
    def addresses(self) -> tuple[int, ...]:
        return struct.unpack_from(f"<{min(len(self.data) // 4, MAX_ADDRESSES)}I", self.data)

    @property
    def stacks(self) -> tuple[tuple[int, ...], ...]:
        """The addresses as one stack, or as two if a 0 divides them."""
        addresses = self.addresses
        if 0 not in addresses:
            return (addresses,)
        return addresses[: addresses.index(0)], addresses[addresses.index(0) + 1 :]


class Probe(NamedTuple):
    """Asks a simulated device about one *suspect*: a command's read of memory that holds poison."""

    suspect: int = 0  # counted from 1 in each call
    report: bool = False  # whether to report that read, or else to give it the other poison


NO_PROBE = Probe()


class Damaged(Exception):
    """A message was corrupted in transit."""


class Request:
    """One call of the adapter. `body` adds the fields that differ between tries of a case."""

    def __init__(
        self,
        signature: Signature,
        buffers: Buffers,
        case: Case,
        facts: Facts,
        outputs: Tensors,
        unasked: Collection[str],
        views: Mapping[str, str],
    ) -> None:
        """Encode a case. Only the shapes and dtypes of `outputs` are used.

        `unasked` are the inputs of extras that the target lacks. They are sent as values and not
        as tensors, because a runner may find tensors by position. A tensor with a view is sent as
        its flat block of memory, with a value that gives its shape and strides.
        """
        self.work = int(facts["work"])
        self.placements: dict[str, Placement] = {}
        self._parts: list[Piece | tuple[Placement, Array]] = []
        unsent = {n: "absent" for n in signature.inputs if n in unasked and n not in case.inputs}
        named = [(n, case.inputs.get(n), _INPUT) for n in signature.inputs if n not in unsent]
        named += [(name, array, _OUTPUT) for name, array in outputs.items()]
        values = c_values(signature.name, [*signature.given, *unsent], facts | unsent)
        for name, array, role in named:
            if array is None:
                self._parts.append(_TENSOR.pack(_ABSENT, 1, *[0] * (4 + MAX_RANK)))
                continue
            order = signature.inputs[name].order if role == _INPUT else buffers.order_of(name)
            array = buffers.arranged(array, order)
            if views.get(name) == IN_PLACE:
                values += f" {name}.in_place=1"
            elif role == _OUTPUT and name in signature.mutated:
                values += f" {name}.in_place={[n for n, _, _ in named].index(name) + 1}"
            elif name in views:
                place = self.placements[name] = placement(views[name], array.shape)
                numbers = (array.ndim, *place.shape, *place.strides)
                values += f" {name}.view={','.join(map(str, numbers))}"
            self._add_tensor(name, array, role, buffers)
        self.text = "\0".join([values, *(n for n, _, _ in named), ""]).encode()
        self._head = struct.pack("<4I", *buffers.scratch, len(self.text), len(named)) + self.text

    def _add_tensor(self, name: str, array: Array, role: int, buffers: Buffers) -> None:
        place = self.placements.get(name)
        shape = (place.block_size,) if place else array.shape
        margins = buffers.align_of(name, array.itemsize), buffers.overread_of(name)
        size, code = math.prod(shape) * array.itemsize, dtype_of(array).wire_code
        if size > MAX_TENSOR_BYTES:
            raise Refusal(f"{name} has over {MAX_TENSOR_BYTES:,} bytes, which a runner cannot take")
        dims = shape + (0,) * (MAX_RANK - len(shape))
        self._parts.append(_TENSOR.pack(role, *margins, size, code, len(shape), *dims))
        if role == _INPUT:
            self._parts.append((place, array) if place else array.reshape(-1).view(np.uint8).data)

    def body(
        self,
        poison: int,
        tight: bool,
        seconds: float,
        announce: bool = False,
        comparisons: bool = False,
        probe: Probe = NO_PROBE,
    ) -> list[Piece]:
        """Return the request's bytes, in pieces so that no large tensor is copied."""
        flags = tight | announce << 1 | comparisons << 2 | probe.report << 3 | probe.suspect << 8
        milliseconds = min(max(int(1000 * seconds), 1), 2**31)
        pieces: list[Piece] = [struct.pack("<4I", 1, poison, flags, milliseconds), self._head]
        for part in self._parts:
            if isinstance(part, tuple):
                place, array = part
                part = place.block(array, other_poison(poison)).tobytes()
            pieces.append(part)
        checksum = 1
        for piece in pieces:
            checksum = zlib.adler32(piece, checksum)
        return [*pieces, struct.pack("<I", checksum)]


def split_reply(received: bytearray, token: bytes) -> tuple[bytes, Reply | None]:
    """Remove and return the text printed before the reply, and the reply if it is complete.

    Raises Damaged if the reply is corrupted.
    """
    marker = ANSWERING + token
    start = received.find(marker)
    cut = start if start >= 0 else max(len(received) - len(marker), 0)
    printed = bytes(received[:cut])
    del received[:cut]
    head = len(marker) + 8
    if start < 0 or len(received) < head:
        return printed, None
    outcome, length = struct.unpack_from("<2I", received, len(marker))
    if outcome > max(Outcome):
        raise Damaged
    if len(received) < head + length + 4:
        return printed, None
    end = head + length
    (checksum,) = struct.unpack_from("<I", received, end)
    first_null = received.find(0, head, end)
    second_null = received.find(0, first_null + 1, end)
    with memoryview(received) as view:  # a reply may be gigabytes, so it is copied only once
        if checksum != zlib.adler32(view[len(marker) : end]) or min(first_null, second_null) < 0:
            raise Damaged
        data = bytes(view[second_null + 1 : end])
    subject, message = received[head:first_null], received[first_null + 1 : second_null]
    del received[: end + 4]
    return printed, Reply(
        outcome, subject.decode(errors="replace"), message.decode(errors="replace"), data
    )
