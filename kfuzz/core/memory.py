"""Memory for very large tensors: how much the machine has, and arrays that need almost none."""

import ctypes
import math
import mmap
import os
import resource
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.errors import UsageError

GIB = 2**30
# With more bytes of input than this, a target is called once and gets no guarded copies.
MAX_COPIED_BYTES = 2**28
MIN_MAPPED_BYTES = 2**22  # in one mapping, since a process may have only 65,530 of them
_MAP_FIXED = 0x10
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_mappings: WeakSet[mmap.mmap] = WeakSet()


def memory_limit() -> int:
    """Return the bytes that a process may use: the machine's, or its container's or ulimit's."""
    limits = [
        os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE,
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: int, what: str) -> None:
    if size > (limit := memory_limit()):
        raise UsageError(
            f"too little memory: {what} needs about {size / GIB:.1f} GiB, and this machine allows "
            f"{limit / GIB:.1f} GiB"
        )


def is_too_large_to_copy(inputs: Tensors) -> bool:
    return sum(array.nbytes for array in inputs.values()) > MAX_COPIED_BYTES


def repeated(block: Array, size: int) -> Array:
    """Return a flat array of `size` elements that repeats a flat block.

    In a large array, the repeats all map the same memory until they are written to.
    """
    total = size * block.itemsize
    require_memory(total, f"a tensor of {size:,} elements")
    pages = math.lcm(block.nbytes, mmap.PAGESIZE)  # the bytes after which it repeats at a new page
    if not pages <= MAX_COPIED_BYTES < total:
        return np.resize(block, size)
    data = block.tobytes() * (-(-MIN_MAPPED_BYTES // pages) * pages // block.nbytes)
    whole = mmap.mmap(-1, -(-total // len(data)) * len(data), flags=mmap.MAP_PRIVATE)
    array = np.frombuffer(whole, block.dtype, size)
    # Python's mmap cannot place a mapping at an address.
    place = ctypes.CDLL(None, use_errno=True).mmap
    place.restype = ctypes.c_ssize_t
    place.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    with os.fdopen(os.memfd_create("kfuzz"), "wb") as file:
        file.write(data)
        file.flush()
        for start in range(0, len(whole), len(data)):
            if place(array.ctypes.data + start, len(data), access, flags, file.fileno(), 0) == -1:
                raise MemoryError(os.strerror(ctypes.get_errno()))
    _mappings.add(whole)
    return array


def forget_repeats() -> None:
    """Unmap the pages of repeated arrays until they are next read.

    They take no memory, but each repeat counts toward the process's resident size, by which a job
    scheduler may limit it.
    """
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)
