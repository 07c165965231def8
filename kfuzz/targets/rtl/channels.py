"""The testbench's sender and receiver for a valid/ready handshake, with random stalls."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple, Protocol

from kfuzz.core.errors import Fault

# The first words of a channel always stall. A design that mishandles stalls then fails on the
# smallest cases too, so its finding shrinks all the way.
ALWAYS_STALLED = 2
STALLED_SHARES = (0.05, 0.2, 0.5)  # of a channel's words. Each simulation takes one of these.
SHORT_STALL = 2  # cycles, at most
LONG_STALL = 24  # enough to fill a pipeline or a small FIFO
LONG_SHARE = 0.05


class Pins(Protocol):
    """The top module's ports, in one simulator."""

    def read(self, port: str) -> tuple[int, int]:
        """Return the port's bits at the latest rising edge, and a mask of its X and Z bits."""

    def write(self, port: str, bits: int) -> None:
        """Set an input port. The design sees the value at the next rising edge."""

    async def edge(self) -> None: ...

    def cycle(self) -> int: ...


class Handshake(NamedTuple):
    valid: str
    ready: str | None  # None on a channel without backpressure
    payload: tuple[str, ...]


class Stalls:
    """Draws how long each word of one channel stalls.

    A word's stall depends neither on later words nor on other channels, so a shortened case keeps
    the stalls of its remaining words.
    """

    def __init__(self, seed: int, channel: str, enabled: bool) -> None:
        self._random = Random(f"{seed} {channel}")
        self._share = self._random.choice(STALLED_SHARES)
        self._enabled, self._words = enabled, 0
        self.total = 0

    def next_wait(self) -> int:
        if not self._enabled:
            return 0
        self._words += 1
        if self._words > ALWAYS_STALLED and self._random.random() >= self._share:
            return 0
        longest = LONG_STALL if self._random.random() < LONG_SHARE else SHORT_STALL
        cycles = self._random.randint(1, longest)
        self.total += cycles
        return cycles


def is_high(pins: Pins, port: str) -> bool:
    """Read a control port. Raise Fault if it is X or Z, since the testbench cannot continue."""
    bits, undefined = pins.read(port)
    if undefined:
        raise Fault(f"{port} is X or Z in cycle {pins.cycle()}", "undefined", port)
    return bits != 0


class Sender:
    def __init__(
        self, pins: Pins, ports: Handshake, stalls: Stalls, words: Sequence[tuple[int, ...]]
    ) -> None:
        """Each word holds one integer for each port of the payload."""
        self._pins, self._ports, self._stalls, self._words = pins, ports, stalls, words
        self._sent = self._wait = 0
        self.is_done = False
        self._begin_word()

    def __str__(self) -> str:
        return f"{self._ports.ready}, having sent {self._sent} of {len(self._words)} words"

    def after_edge(self) -> None:
        if self._wait:
            self._wait -= 1
            if not self._wait:
                self._offer()
        elif self._ports.ready is None or is_high(self._pins, self._ports.ready):
            self._sent += 1
            self._begin_word()

    def _begin_word(self) -> None:
        if self._sent == len(self._words):
            self.is_done = True
        else:
            self._wait = self._stalls.next_wait()
        if self.is_done or self._wait:
            self._pins.write(self._ports.valid, 0)
        else:
            self._offer()

    def _offer(self) -> None:
        self._pins.write(self._ports.valid, 1)
        for port, bits in zip(self._ports.payload, self._words[self._sent], strict=True):
            self._pins.write(port, bits)


class Receiver:
    def __init__(self, pins: Pins, ports: Handshake, stalls: Stalls, count: int) -> None:
        self._pins, self._ports, self._stalls, self._count = pins, ports, stalls, count
        self.words: list[list[tuple[int, int]]] = []  # what `read` gave for each payload port
        self._offered: list[tuple[int, int]] | None = None  # but not yet taken
        self._wait = 0
        self.is_done = False
        self._begin_word()

    def __str__(self) -> str:
        return f"{self._ports.valid}, having received {len(self.words)} of {self._count} words"

    def after_edge(self) -> None:
        valid = self._ports.valid
        if not is_high(self._pins, valid):
            if self._offered is not None:
                raise self._broken(f"{valid} fell")
            return
        word = [self._pins.read(port) for port in self._ports.payload]
        if self._offered is not None and word != self._offered:
            raise self._broken(f"{' or '.join(self._ports.payload)} changed")
        # Only cycles with valid high count, or a slow design would never see a stall.
        if self._wait:
            self._offered = word
            self._wait -= 1
            self._set_ready()
        else:
            self._offered = None
            self.words.append(word)
            self._begin_word()

    def _begin_word(self) -> None:
        if len(self.words) == self._count:
            self.is_done = True
        elif self._ports.ready is not None:
            self._wait = self._stalls.next_wait()
        self._set_ready()

    def _set_ready(self) -> None:
        if self._ports.ready is not None:
            self._pins.write(self._ports.ready, int(not self._wait and not self.is_done))

    def _broken(self, what: str) -> Fault:
        reason = f"{what} in cycle {self._pins.cycle()}, before {self._ports.ready} took the word"
        return Fault(reason, "assertion", what)


def unfinished(channels: Iterable[Sender | Receiver]) -> list[Sender | Receiver]:
    return [channel for channel in channels if not channel.is_done]
