"""A tiny operator, so that a minimal case is plain to see, and Python kernels that fail on it."""

import ctypes
import os
import signal
import subprocess
import time

import numpy as np

import kfuzz

kfuzz.add_kernel(
    "my.add",
    lambda x, amount: x + np.int8(amount),
    inputs={"x": ("int8", ("rows", "length"))},
    knobs={"rows": range(1, 4), "length": range(1, 41), "amount": range(8)},
)
longest = calls = 0


def add(x, amount):
    global longest, calls
    fault, length = os.environ["FAULT"], x.shape[1]
    y = x + np.int8(amount)
    calls += 1
    if fault == "STALE" and length == 1 and longest > 4:
        y[0, 0] ^= 1
    if fault == "TIRED" and calls == 12:
        y[0, 0] ^= 1
    if fault == "CHANCE" and calls > 1 and os.urandom(1)[0] < 8:
        y[0, 0] ^= 1
    longest = max(longest, length)
    if length < 5:
        return y
    match fault:
        case "WRONG":
            y[0, -1] ^= 1
        case "SHAPE":
            return y[:, 1:]
        case "DTYPE":
            return y.astype(np.int16)
        case "EXCEPTION":
            raise ValueError("too long")
        case "SIGNAL":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "HANG":
            subprocess.Popen(["sleep", os.environ["MARK"]])
            time.sleep(1000)
        case "HANG_OR_SLOW":
            time.sleep(1000 if length > 11 else 0 if x.any() else 0.15)
        case "FORKS":
            if (child := os.fork()) == 0:
                raise SystemExit(3)
            assert os.waitpid(child, 0)[1] == 3 << 8
        case "RESIZES":
            out = np.empty(1, np.int8)
            out.resize(y.shape, refcheck=False)
            out[...] = y
            return out
        case "OVERRUN":
            out = np.empty_like(y)
            ctypes.memmove(out.ctypes.data, y.tobytes() + b"!", y.size + 1)
            return out
        case "UNWRITTEN":
            out = np.empty(y.shape, y.dtype)
            out[:, :4] = y[:, :4]
            return out
        case "MODIFIED":
            x[0, 0] ^= 1
        case "SCRATCH":
            return y + np.empty(1, np.int8) // 2
    return y
