"""A stand-in for a device's driver, and kernels for my.add that use it."""

import fcntl
import os
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
_context = {"owner": None, "is_poisoned": False}


def open_device():
    """Make a context on first use. Like CUDA's, it does not survive a fork."""
    if _context["owner"] is None:
        if os.environ.get("ONE_PROCESS"):
            descriptor = os.open(HERE / "device.lock", os.O_RDWR | os.O_CREAT)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _context["owner"] = os.getpid()
        with (HERE / "contexts").open("a") as log:
            log.write("opened\n")
    if _context["owner"] != os.getpid():
        raise RuntimeError("error 3")


def add(x, amount):
    open_device()
    return x + np.int8(amount)


def _check_for_error():
    if _context["is_poisoned"]:
        raise RuntimeError("an earlier launch failed")


def add_out_of_bounds(x, amount):
    _check_for_error()
    y = add(x, amount)
    if x.shape[1] % 8 == 5:
        _context["is_poisoned"] = True
        raise RuntimeError("illegal memory access")
    return y


if os.environ.get("OPEN_AT_IMPORT"):
    open_device()
