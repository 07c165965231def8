"""Sends tensors between processes. Pickling would copy a large one twice on each side."""

import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

LARGE = 2**20  # bytes


def send(pipe: Connection, message: Any) -> None:
    large: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= LARGE:
            large.append(data)
        return data.nbytes < LARGE

    pickled = pickle.dumps(message, protocol=5, buffer_callback=is_in_band)
    pipe.send((pickled, [buffer.nbytes for buffer in large]))
    for data in large:
        while data:
            data = data[os.write(pipe.fileno(), data) :]


def receive(pipe: Connection) -> Any:
    pickled, sizes = pipe.recv()
    buffers = [bytearray(size) for size in sizes]
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            if not (count := os.readv(pipe.fileno(), [rest])):
                raise EOFError
            rest = rest[count:]
    return pickle.loads(pickled, buffers=buffers)
