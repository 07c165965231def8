"""Memory that the host and the PEs share, and the host's cache, which the PEs do not see.

The cache behaves as badly as it may. What the host writes reaches memory only when it is flushed or
evicted, and what a PE writes reaches the host only when the host invalidates it.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq.image import Image, bytes_of, check_layout, pixels_of
from kfuzz.devices.zynq.spans import Span, Spans

POISON = 0x64  # fills unwritten memory; as float16 it is 1124, an unlikely correct output
# Buffers are this far apart, so that an address before or past one still identifies it.
_SPACING = 2**40
MAX_BUFFER = 2**32  # the boards' memory has 32-bit addresses


def up(n: int, multiple: int) -> int:
    """Round `n` up to a multiple. The defect descriptions use the same notation."""
    return -(-n // multiple) * multiple


def with_padded_rows(
    address: int, height: int, width: int, channels: int, dtype: type = np.float16
) -> Image:
    """Return an image in the layout of KD and V1, which pad each row to 16 elements."""
    return Image(address, height, width, channels, up(width * channels, 16), channels, dtype)


def broken_rule(rule: str, reason: str) -> Fault:
    return Fault(f"{reason}, which breaks the rule {rule}", "broken-rule", rule)


class _Buffer:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.is_freed = self.is_input = False
        self.memory: Array | None = None  # None while it holds only poison
        self.dirty = Spans()  # what the host has written, and has not flushed
        self.stale = Spans()  # what the host still sees where a PE has written. No data is poison
        self.unwritten = Spans()
        self.unwritten.put(Span(0, size))
        # What the jobs that the host has not waited for read and write.
        self.being_read, self.being_written = Spans(), Spans()

    def contents(self) -> Array:
        if self.memory is None:
            self.memory = np.full(self.size, POISON, np.uint8)
        return self.memory

    def store(self, span: Span) -> None:
        """Put bytes in memory. The caller gives up the array, so a whole buffer needs no copy."""
        if span.end - span.start == self.size:
            self.memory = span.data
        else:
            self.contents()[span.start : span.end] = span.data

    def flush(self, start: int, end: int) -> None:
        for span in self.dirty.take(start, end):
            self.stale.take(span.start, span.end)  # memory now has what the host sees
            self.store(span)


class _Range(NamedTuple):
    buffer: _Buffer
    start: int
    end: int

    def named(self, spans: list[Span]) -> str:
        return f"bytes {spans[0].start} to {spans[0].end} of {self.buffer.name}"


class Memory:
    def __init__(self, checks: bool = True) -> None:
        """An access outside a live buffer always faults. `checks` adds the other rules."""
        self._checks = checks
        self._buffers: list[_Buffer] = []
        self._in_use: set[_Buffer] = set()
        self._may_be_dirty: set[_Buffer] = set()
        self._job_reads: list[_Range] = []

    def allocate(self, name: str, size: int) -> int:
        if not 0 <= size <= MAX_BUFFER:
            raise Fault(f"{name} is allocated with {size} bytes", "out-of-bounds", name)
        self._buffers.append(_Buffer(name, size))
        return len(self._buffers) * _SPACING

    def free(self, address: int) -> None:
        buffer, start, end = place = self._range(address, None)
        if start:
            reason = f"the host frees an address {start} bytes into {buffer.name}"
            raise Fault(reason, "out-of-bounds", buffer.name)
        self._check_idle(place, "frees", is_change=True)
        buffer.dirty.take(0, end)
        buffer.stale.take(0, end)
        buffer.is_freed, buffer.memory = True, None

    def protect(self, address: int) -> None:
        """Mark a buffer as an operator's input, which nothing may change."""
        self._range(address, None).buffer.is_input = True

    def check_fits(self, image: Image) -> None:
        check_layout(image)
        self._range(image.address, image.nbytes)

    def size(self, address: int, size: int | None = None) -> int:
        """Return `size` if the buffer has room for it, or by default all the room that it has."""
        _, start, end = self._range(address, size)
        return end - start

    # The host's side, which goes through the cache.

    def host_write(self, address: int, data: Array) -> None:
        """Write bytes to the cache. The caller gives up the array."""
        buffer, start, end = place = self._range(address, len(data))
        self._check_idle(place, "writes", is_change=True)
        self._note_written(place, "the host")
        buffer.stale.take(start, end)
        buffer.dirty.put(Span(start, end, data))
        self._may_be_dirty.add(buffer)

    def host_read(self, address: int, size: int, image: Image | None = None) -> Array:
        """Return a copy of the bytes that the host sees. An `image`'s padding may be unwritten."""
        buffer, start, end = place = self._range(address, size)
        stale = buffer.stale.within(start, end)
        if self._checks:
            self._check_idle(place, "reads", is_change=False)
            if stale:
                reason = (
                    f"the host reads {place.named(stale)} from its cache after a job wrote them"
                )
                raise broken_rule("invalidate-results", reason)
            self._check_written(place, image)
        seen: Array = buffer.contents()[start:end].copy()
        for span in (*stale, *buffer.dirty.within(start, end)):
            seen[span.start - start : span.end - start] = POISON if span.data is None else span.data
        return seen

    def flush(self, address: int, size: int | None) -> None:
        buffer, start, end = self._range(address, size)
        buffer.flush(start, end)

    def invalidate(self, address: int, size: int | None) -> None:
        buffer, start, end = place = self._range(address, size)
        self._check_idle(place, "invalidates", is_change=False)
        buffer.dirty.take(start, end)
        buffer.stale.take(start, end)

    def evict(self) -> None:
        for buffer in self._may_be_dirty:
            buffer.flush(0, buffer.size)
        self._may_be_dirty.clear()

    # The PEs' side, which sees only memory.

    def start_job(self) -> None:
        self._job_reads.clear()

    def finish_jobs(self) -> None:
        """Hand every buffer back to the host."""
        for buffer in self._in_use:
            buffer.being_read, buffer.being_written = Spans(), Spans()
        self._in_use.clear()

    def fetch(self, address: int, dtype: npt.DTypeLike, count: int) -> Array:
        """Return a view of `count` elements for a PE to read."""
        buffer, start, end = place = self._range(address, count * np.dtype(dtype).itemsize)
        if self._checks:
            if dirty := buffer.dirty.within(start, end):
                reason = f"a job reads {place.named(dirty)}, which are still in the host's cache"
                raise broken_rule("flush-inputs", reason)
            self._job_reads.append(place)
            buffer.being_read.put(Span(start, end))
            self._in_use.add(buffer)
        return buffer.contents()[start:end].view(dtype)

    def fetch_pixels(self, image: Image) -> Array:
        check_layout(image)
        count = image.height * image.row_pitch
        return pixels_of(image, self.fetch(image.address, image.dtype, count))

    def store_pixels(self, image: Image, pixels: Array) -> None:
        """Write a job's result, with zeros as the padding."""
        check_layout(image)
        buffer, start, end = place = self._range(image.address, image.nbytes)
        self._note_written(place, "a job")
        if self._checks:
            self._check_result(place)
            buffer.being_written.put(Span(start, end))
            self._in_use.add(buffer)
        # The host goes on seeing what it saw, which an earlier job may already have replaced.
        older = buffer.stale.take(start, end)
        seen = None if buffer.memory is None else buffer.memory[start:end].copy()
        for span in (Span(start, end, seen), *older):
            buffer.stale.put(span)
        buffer.store(Span(start, end, bytes_of(image, pixels)))

    def _range(self, address: int, size: int | None) -> _Range:
        """Locate `size` bytes, or if that is None the rest of the buffer."""
        number = (address + _SPACING // 2) // _SPACING
        if not 1 <= number <= len(self._buffers):
            raise Fault(f"address {address:#x} is in no buffer", "out-of-bounds", "no buffer")
        buffer, start = self._buffers[number - 1], address - number * _SPACING
        end = buffer.size if size is None else start + size
        if buffer.is_freed:
            raise Fault(f"{buffer.name} is used after it was freed", "use-after-free", buffer.name)
        if not 0 <= start <= end <= buffer.size:
            reason = f"bytes {start} to {end} of {buffer.name} are used, but it has {buffer.size}"
            raise Fault(reason, "out-of-bounds", buffer.name)
        return _Range(buffer, start, end)

    def _note_written(self, place: _Range, writer: str) -> None:
        buffer, start, end = place
        if self._checks:
            if buffer.is_input:
                reason = f"{writer} writes bytes {start} to {end} of the input {buffer.name}"
                raise Fault(reason, "modified-input", buffer.name)
            buffer.unwritten.take(start, end)

    def _check_idle(self, place: _Range, action: str, *, is_change: bool) -> None:
        buffer, start, end = place
        if buffer not in self._in_use:
            return
        busy = buffer.being_written.within(start, end)
        if is_change and not busy:
            busy = buffer.being_read.within(start, end)
        if busy:
            reason = f"the host {action} {place.named(busy)} while a job may be using them"
            raise broken_rule("wait-for-job", reason)

    def _check_written(self, place: _Range, image: Image | None) -> None:
        buffer, start, end = place
        missing = buffer.unwritten.within(start, end)
        if missing and image:
            marks = np.zeros(end - start, np.uint8)
            for span in missing:
                marks[span.start - start : span.end - start] = 1
            if not pixels_of(image, marks.view(f"u{np.dtype(image.dtype).itemsize}")).any():
                return
        if missing:
            reason = f"the host reads {place.named(missing)}, which nothing has written"
            raise Fault(reason, "unwritten", buffer.name)

    def _check_result(self, place: _Range) -> None:
        buffer, start, end = place
        if dirty := buffer.dirty.within(start, end):
            reason = f"a job writes {place.named(dirty)}, which the host's cache may yet overwrite"
            raise broken_rule("flush-outputs", reason)
        for read in self._job_reads:
            first, last = max(read.start, start), min(read.end, end)
            if read.buffer is buffer and first < last:
                reason = f"a job both reads and writes {place.named([Span(first, last)])}"
                raise broken_rule("separate-result", reason)
