"""`kfuzz.Design`: what a testbench drives, on either simulator."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError, unknown
from kfuzz.targets.rtl.channels import (
    Handshake,
    Pins,
    Receiver,
    Sender,
    Stalls,
    is_high,
    unfinished,
)
from kfuzz.targets.rtl.messages import CYCLE_LIMIT, Fill, Job, Port, Setup
from kfuzz.targets.rtl.words import bits_of, packed, unpacked

RESET_CYCLES = 4
LAST_CYCLES = 4  # run after the testbench returns, to catch a late assertion or an extra word

# The prefix of a stream's port names, or the names of its valid, ready and data ports.
Stream: TypeAlias = str | tuple[str, str | None, *tuple[str, ...]]
# A number of words, or (words, lanes per word).
Count: TypeAlias = int | tuple[int, int]


class Design:
    """The top module in a running simulator. docs/reference/api.md describes the methods."""

    def __init__(self, pins: Pins, setup: Setup, job: Job, dut: Any = None) -> None:
        self._pins, self._setup, self._job, self._dut = pins, setup, job, dut
        self._stalls: dict[str, Stalls] = {}
        self._output_streams: dict[str, Handshake] = {}
        self._awaited: Sequence[object] = ()
        self._undefined_ports: dict[str, None] = {}
        self._gave_out_dut = False

    @property
    def dut(self) -> Any:
        if self._dut is None:
            raise UsageError('design.dut is cocotb\'s handle, so it needs simulator = "cocotb"')
        self._gave_out_dut = True
        return self._dut

    def __getitem__(self, port: str) -> int:
        self._port(port)
        return self._fill_undefined(port, *self._pins.read(port))

    def __setitem__(self, port: str, value: Any) -> None:
        (bits,) = packed([value], self._input(port).width, port)
        self._pins.write(port, bits)

    async def tick(self, cycles: int = 1) -> None:
        for _ in range(cycles):
            await self._pins.edge()

    async def reset(self) -> None:
        reset = self._setup.reset
        if reset:
            self._pins.write(reset.port, reset.active)
            await self.tick(RESET_CYCLES)
            self._pins.write(reset.port, 1 - reset.active)
        await self.tick()

    async def wait(self, port: str, value: int = 1) -> None:
        wanted = bits_of(operator.index(value), self._port(port).width, port)
        self._awaited = [f"{port} to be {value}"]
        await self.tick()
        while self[port] != wanted:
            await self.tick()
        self._awaited = ()

    async def stream(
        self,
        inputs: Mapping[Stream, Any],
        output: Stream | None = None,
        count: Count = 0,
        *,
        signed: bool = True,
    ) -> Array:
        senders = [self._stream_sender(stream, values) for stream, values in inputs.items()]
        if output is None:
            await self._exchange(senders)
            return unpacked([], None, 1, "", signed)
        ports = self._handshake(output, is_input=False)
        self._output_streams[ports.valid] = ports
        receiver = self._receiver(ports, _words_and_lanes(count)[0])
        await self._exchange([*senders, receiver])
        return self._values(receiver, ports.payload[0], count, signed)

    async def write(self, address: int, values: Any, *, bus: str = "") -> None:
        aw, w, b = (self._axi_channel(bus, name) for name in ("aw", "w", "b"))
        data = w.payload[0]
        words = packed(values, self._port(data).width, data)
        if strobe := self._find(data[: -len("data")], "strb"):
            self[strobe] = -1
        addresses = self._addresses(aw, data, address, len(words))
        responses = self._receiver(b, len(words))
        senders = [self._sender(aw, addresses), self._sender(w, [(word,) for word in words])]
        await self._exchange([*senders, responses])
        self._check_responses(responses, b, addresses)

    async def read(
        self, address: int, count: Count = 1, *, signed: bool = True, bus: str = ""
    ) -> Array:
        ar, r = (self._axi_channel(bus, name) for name in ("ar", "r"))
        addresses = self._addresses(ar, r.payload[0], address, _words_and_lanes(count)[0])
        receiver = self._receiver(r, len(addresses))
        await self._exchange([self._sender(ar, addresses), receiver])
        self._check_responses(receiver, r, addresses)
        return self._values(receiver, r.payload[0], count, signed)

    async def poll(self, address: int, mask: int = 1, *, bus: str = "") -> None:
        while (await self.read(address, signed=False, bus=bus))[0] & mask != mask:
            pass

    # The next four are for testbench.py and the simulators, and not for users.

    def _cycle_limit(self) -> int:
        """Return the last cycle allowed.

        Stalls that kfuzz inserted do not count as the design's.
        """
        stalled = sum(stalls.total for stalls in self._stalls.values())
        return RESET_CYCLES + 1 + self._job.max_cycles + stalled + LAST_CYCLES

    def _hang(self) -> Fault:
        reason = f"no result after {self._job.max_cycles} cycles"
        if self._awaited:
            reason += f", waiting for {' and for '.join(map(str, self._awaited))}"
        reason += ". If the design is only slow, raise max_cycles in kfuzz.toml"
        return Fault(reason, "hang", CYCLE_LIMIT)

    async def _power_up(self) -> None:
        for name, port in self._setup.ports.items():
            if port.is_input and name != self._setup.clock:
                self._pins.write(name, 0)
        await self.reset()

    async def _finish(self) -> None:
        for _ in range(LAST_CYCLES):
            await self.tick()
            for valid in self._output_streams:
                if is_high(self._pins, valid):
                    reason = f"{valid} offers more words than the testbench asked for"
                    raise Fault(reason, "assertion", f"{valid} has a spare word")

    def _port(self, name: str) -> Port:
        if name not in self._setup.ports:
            raise unknown("port", str(name), self._setup.ports)
        return self._setup.ports[name]

    def _input(self, name: str) -> Port:
        if name == self._setup.clock:
            raise UsageError(f"{name} is the clock, which kfuzz drives. Use design.tick()")
        if not self._port(name).is_input:
            raise UsageError(
                f"{name} is not an input of the design, so the testbench cannot set it"
            )
        return self._port(name)

    def _fill_undefined(self, port: str, bits: int, undefined: int) -> int:
        """Fill in the X bits. An X is not a bug yet, as the testbench may discard its lane."""
        if not undefined:
            return bits
        self._undefined_ports[port] = None
        return bits if self._job.fill == Fill.ZEROS else bits | undefined

    def _find(self, prefix: str, role: str) -> str | None:
        pattern = re.compile(f"([io]_)?{re.escape(prefix)}_?t?{role}(_[io])?", re.IGNORECASE)
        return next(filter(pattern.fullmatch, self._setup.ports), None)

    def _named(self, prefix: str, role: str) -> str:
        port = self._find(prefix, role)
        if port is None:
            ports = ", ".join(self._setup.ports)
            raise UsageError(f"the design has no {role} port for {prefix!r}. It has {ports}")
        return port

    def _handshake(self, stream: Stream, is_input: bool) -> Handshake:
        if isinstance(stream, str):
            prefix = stream
            valid, data = self._named(prefix, "valid"), self._named(prefix, "data")
            stream = valid, self._named(prefix, "ready"), data
        if len(stream) < 3 or (len(stream) > 3 and not is_input):
            wanted = "its data ports" if is_input else "one data port"
            raise UsageError(f"{stream} must name a valid port, a ready port and {wanted}")
        ports = Handshake(stream[0], stream[1], stream[2:])
        for name in (ports.valid, *ports.payload):
            if self._port(name).is_input != is_input:
                raise UsageError(
                    f"{name} is not an {'input' if is_input else 'output'} of the design"
                )
        if ports.ready is not None and self._port(ports.ready).is_input == is_input:
            raise UsageError(f"{ports.ready} must have the opposite direction to {ports.valid}")
        return ports

    def _stream_sender(self, stream: Stream, values: Any) -> Sender:
        ports = self._handshake(stream, is_input=True)
        by_port = list(values) if len(ports.payload) > 1 else [values]
        if len(by_port) != len(ports.payload):
            raise UsageError(f"give a list of words for each of {', '.join(ports.payload)}")
        columns = [
            packed(words, self._port(port).width, port)
            for port, words in zip(ports.payload, by_port, strict=True)
        ]
        if len(set(map(len, columns))) > 1:
            raise UsageError(f"{', '.join(ports.payload)} must get the same number of words")
        if isinstance(stream, str) and (last := self._find(stream, "last")):
            count = len(columns[0])
            columns.append([int(index == count - 1) for index in range(count)])
            ports = ports._replace(payload=(*ports.payload, last))
        return self._sender(ports, list(zip(*columns, strict=True)))

    def _axi_channel(self, bus: str, channel: str) -> Handshake:
        if not bus:
            names = (name.lower() for name in self._setup.ports)
            buses = [name.removesuffix("awaddr") for name in names if name.endswith("awaddr")]
            if len(buses) != 1:
                raise UsageError(
                    f"the design has {len(buses)} ports whose names end in awaddr. Say how those "
                    'of its AXI4-Lite bus begin, as in bus="s_axi"'
                )
            (bus,) = buses
        prefix = bus + channel
        if not self._find(prefix, "valid"):
            prefix = f"{bus}_{channel}"
        roles = {"w": ["data"], "b": ["resp"], "r": ["data", "resp"]}.get(channel, ["addr"])
        payload = tuple(self._named(prefix, role) for role in roles)
        return Handshake(self._named(prefix, "valid"), self._named(prefix, "ready"), payload)

    def _addresses(self, channel: Handshake, data: str, first: int, count: int) -> list[tuple[int]]:
        (port,) = channel.payload
        step, width = self._port(data).width // 8, self._port(port).width
        return [(bits_of(int(first) + step * index, width, port),) for index in range(count)]

    def _check_responses(
        self, receiver: Receiver, channel: Handshake, addresses: list[tuple[int]]
    ) -> None:
        port = channel.payload[-1]
        for word, (address,) in zip(receiver.words, addresses, strict=True):
            if response := self._fill_undefined(port, *word[-1]):
                raise Fault(f"{port} is {response} for address {address:#x}", "error", port)

    def _values(self, receiver: Receiver, port: str, count: Count, signed: bool) -> Array:
        words = [self._fill_undefined(port, *word[0]) for word in receiver.words]
        return unpacked(words, _words_and_lanes(count)[1], self._port(port).width, port, signed)

    def _sender(self, ports: Handshake, words: Sequence[tuple[int, ...]]) -> Sender:
        return Sender(self._pins, ports, self._stalls_of(ports), words)

    def _receiver(self, ports: Handshake, count: int) -> Receiver:
        return Receiver(self._pins, ports, self._stalls_of(ports), count)

    def _stalls_of(self, ports: Handshake) -> Stalls:
        if ports.valid not in self._stalls:
            self._stalls[ports.valid] = Stalls(self._job.seed, ports.valid, self._job.stalls)
        return self._stalls[ports.valid]

    async def _exchange(self, channels: Sequence[Sender | Receiver]) -> None:
        active = self._awaited = unfinished(channels)
        while active:
            await self._pins.edge()
            for channel in active:
                channel.after_edge()
                if channel.is_done:
                    active = self._awaited = unfinished(active)


def _words_and_lanes(count: Count) -> tuple[int, int | None]:
    if not isinstance(count, tuple | list):
        return operator.index(count), None
    if len(count) != 2:
        raise UsageError(f"count is {count}, but must be a number of words, or (words, lanes)")
    return operator.index(count[0]), operator.index(count[1])
