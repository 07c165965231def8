"""A runner of protocol 1, written from its description. It runs my.copy, and declines the rest.

It appends each call to calls.jsonl. OUTCOME in the environment is the answer to every call.
"""

import json
import math
import os
import struct
import sys
import zlib
from pathlib import Path

DONE, UNSUPPORTED, ERROR, OVERRUN, MODIFIED, STARTED, GREETING = 0, 1, 2, 3, 4, 10, 11
INPUT, OUTPUT, ABSENT = 0, 1, 2
# In the order of kfuzz_dtype, each with its size.
DTYPES = [
    *[("int8", 1), ("int16", 2), ("int32", 4), ("int64", 8)],
    *[("uint8", 1), ("uint16", 2), ("uint32", 4), ("uint64", 8)],
    *[("float16", 2), ("float32", 4), ("float64", 8), ("bfloat16", 2)],
]


def read(count):
    data = sys.stdin.buffer.read(count)
    if len(data) < count:
        sys.exit(0)
    return data


class Request:
    def __init__(self):
        seen = b""
        while seen != b"\xf5kfuzz>\n":
            seen = seen[-7:] + read(1)
        self.token = read(4)
        self.body = b""

    def take(self, count):
        data = read(count)
        self.body += data
        return data

    def words(self, count):
        return struct.unpack(f"<{count}I", self.take(4 * count))

    def reply(self, outcome, subject="", message="", data=b""):
        rest = f"{subject}\0{message}\0".encode() + data
        body = struct.pack("<2I", outcome, len(rest)) + rest
        checksum = struct.pack("<I", zlib.adler32(body))
        sys.stdout.buffer.write(b"printed text\n\xf5kfuzz<\n" + self.token + body + checksum)
        sys.stdout.buffer.flush()


def read_tensor(request):
    role, align, overread, size, code, rank, *dims = request.words(14)
    if role == ABSENT:
        return None, b""
    dtype, element = DTYPES[code]
    assert role in (INPUT, OUTPUT)
    assert size == element * math.prod(dims[:rank])
    data = request.take(size) if role == INPUT else b""
    tensor = {"role": role, "dtype": dtype, "dims": dims[:rank], "adler32": zlib.adler32(data)}
    return tensor | {"align": align, "overread": overread}, data


def call(request):
    poison, flags, timeout, align, overread, length, count = request.words(7)
    assert poison < 256 and flags < 4 and timeout > 0
    text, *names, end = request.take(length).decode().split("\0")
    assert (len(names), end) == (count, "")
    values = dict(pair.split("=") for pair in text.split())
    tensors, data = {}, {}
    for name in names:
        tensors[name], data[name] = read_tensor(request)
    assert read(4) == struct.pack("<I", zlib.adler32(request.body))
    with Path("calls.jsonl").open("a") as file:
        line = {"values": values, "tensors": tensors, "scratch": [align, overread]}
        print(json.dumps(line), file=file)

    if flags & 2:
        request.reply(STARTED)
    if "OUTCOME" in os.environ:
        outcome = int(os.environ["OUTCOME"])
        request.reply(outcome, "x" if outcome in (OVERRUN, MODIFIED) else "", "as told")
    elif values["kernel"] != "my.copy":
        request.reply(UNSUPPORTED, message="only my.copy")
    elif not values["dtype"] == tensors["x"]["dtype"] == tensors["y"]["dtype"]:
        request.reply(ERROR, message="a dtype has another code")
    else:
        request.reply(DONE, data=data["x"])


while True:
    request = Request()
    (kind,) = request.words(1)
    if kind == 0:
        request.reply(GREETING, data=struct.pack("<2I", 1, 4096))
    else:
        assert kind == 1
        call(request)
