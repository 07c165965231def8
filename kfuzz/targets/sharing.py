"""A lock shared by a run's workers, which lets a target's process have a device to itself.

A process holds it shared until it is known whether two copies of the target can run at once, and
exclusively if they cannot. Targets that can share do not hold it at all.
"""

import fcntl
import os
import tempfile
import zlib
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import IO


class Hold(IntEnum):
    NONE = 0
    SHARED = 1
    ALONE = 2


_holders: dict[object, Hold] = {}  # a record lock belongs to the whole process
os.register_at_fork(after_in_child=_holders.clear)


def hold(holder: object, wanted: Hold) -> None:
    """Set the lock mode of `holder`, waiting for the other workers if necessary."""
    before = max(_holders.values(), default=Hold.NONE)
    _holders.pop(holder, None)
    if wanted:
        _holders[holder] = wanted
    after = max(_holders.values(), default=Hold.NONE)
    if after != before:
        file, offset = _lock()
        # Released first, or two workers that both wanted more would wait for each other.
        fcntl.lockf(file, fcntl.LOCK_UN, 1, offset)
        if after:
            fcntl.lockf(file, fcntl.LOCK_EX if after is Hold.ALONE else fcntl.LOCK_SH, 1, offset)


@cache
def _lock() -> tuple[IO[bytes], int]:
    """Return an empty file, and the byte of it that is this run's. Forked workers inherit both."""
    if run := os.environ.get("PYTEST_XDIST_TESTRUNUID"):
        path = Path(tempfile.gettempdir(), f"kfuzz-{os.getuid()}.lock")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        return os.fdopen(descriptor, "r+b"), zlib.crc32(run.encode())
    return tempfile.TemporaryFile(), 0
