"""Damaged replies for kfuzz, and damaged requests for the runner.

KFUZZ_PARSER_INPUTS sets how many of each there are.
"""

import os
import struct
import subprocess
import zlib
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest
from helpers import need

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.user_target import UserTarget
from kfuzz.space.records import checked_case
from kfuzz.targets.native import protocol
from kfuzz.targets.native import target as native
from kfuzz.targets.native.build import RUNTIME
from kfuzz.targets.native.link import Link
from kfuzz.targets.native.protocol import ANSWERING, ASKING, Outcome, split_reply

HELLO = b"".join(protocol.HELLO)
INPUTS = int(os.environ.get("KFUZZ_PARSER_INPUTS", "400"))
EDGES = [0, 1, 2, 3, 8, 9, 11, 12, 64, 65, 4095, 4096, 2**16, 2**31 - 1, 2**31, 2**32 - 1]
TEXTS = [
    b"",
    b"x",
    b"\xff\xfe",
    b"no room for",
    b"no room for many bytes of x",
    b"no room for 4294967295 bytes of scratch",
    b"no room for " + b"9" * 5000 + b" bytes of x",
    b"there is no value named x",
    b"wrote past the end of y, at byte 4 of 4",
    b"==1==ERROR: AddressSanitizer: SEGV\n #0 0x1 in f a.c:1\n",
    b"a.c:1:2: runtime error: ",
    b"1" * 16000,
]


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


def sealed(body):
    return body + words(zlib.adler32(body))


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(data) + 1), rng.randint(1, 20)
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                data[at : at + 4] = words(rng.choice(EDGES))
            case 2:
                data[at - at % 4 : at - at % 4 + 4] = words(rng.choice(EDGES))
            case 3:
                del data[at : at + size]
            case 4:
                data[at:at] = rng.choice([rng.randbytes(size), ASKING, ANSWERING, b"\0", b" "])
            case 5:
                data[at:at] = data[max(at - size, 0) : at]
            case 6:
                del data[at:]
    return bytes(data)


def reply(outcome, data=b"", subject=b"", message=b""):
    rest = b"\0".join([subject, message, data])
    return words(outcome, len(rest)) + rest


class PlayedLink(Link):
    """A link whose far end is `answer(token, request)`, and on which waiting takes no time."""

    def __init__(self, rng, answer):
        self._rng, self._answer, self._coming = rng, answer, b""
        self._out, self._open, self._unsent = 1, {1}, []
        self._received, self._printed = bytearray(), bytearray()

    def _write(self):
        self._coming += self._answer(self._tokens[0], b"".join(self._unsent)[12:])

    def _transfer(self, deadline):
        if not self._coming:
            if self._rng.random() < 0.5:
                return False
            self._open.clear()
        size = self._rng.choice([1, 7, 1 << 16])
        self._received += self._coming[:size]
        self._coming = self._coming[size:]
        return True

    def ending(self, seconds):
        return "exit status 1"

    def close(self):
        self._open.clear()


X = np.arange(6, dtype=np.int8).reshape(1, 1, 2, 3)  # a window of one element returns it


def call_through(monkeypatch, rng):
    """A function that makes one call of a runner, which is played by the function's argument."""
    kernel = kernel_named("nn.max_pool2d")
    entry = target_entry("mine", {"kernels": kernel.name, "command": "runner"})
    target = UserTarget("mine", entry, Path(), catalogue.built_in_limits).open(kernel)
    case = checked_case(kernel.signature, Case(kernel.name, {}, {"x": X}))

    def call(answer):
        monkeypatch.setattr(native, "Link", lambda *_: PlayedLink(rng, answer))
        return target.launch().call(case, None, lambda work: 1.0)

    return call


def right_reply(request):
    if request == HELLO:
        return reply(Outcome.HELLO, words(1, 4095))
    return reply(Outcome.OK, X.tobytes())


def test_any_reply_gives_a_result_or_a_clear_error(monkeypatch):
    rng, endings = Random(1), Counter()
    call = call_through(monkeypatch, rng)

    def noisy_line(token, request):
        frame = ANSWERING + token + sealed(right_reply(request))
        return frame if request == HELLO and rng.random() < 0.9 else damaged(rng, frame)

    def confused_runner(token, request):
        body = right_reply(request)
        if request != HELLO or rng.random() < 0.1:
            data = rng.choice([X.tobytes(), rng.randbytes(rng.randrange(40))])
            body = reply(rng.randrange(13), data, rng.choice(TEXTS), rng.choice(TEXTS))
            body = damaged(rng, body) if rng.random() < 0.2 else body
        return rng.choice(TEXTS) + ANSWERING + token + sealed(body)

    for _ in range(INPUTS):
        answer = rng.choice([noisy_line, confused_runner])
        try:
            y = call(answer)["y"]
            endings["result"] += 1
            assert answer is confused_runner or np.array_equal(y, X)
        except (Fault, Refusal, UsageError) as error:
            endings[type(error).__name__] += 1
            assert not isinstance(error, UsageError) or str(error).startswith("the target mine ")
    print(endings)
    assert {"Fault", "Refusal", "UsageError"} <= set(endings)


def test_a_reply_that_stops_halfway_is_no_hang(monkeypatch):
    call = call_through(monkeypatch, Random(1))

    def answer(token, request):
        frame = ANSWERING + token + sealed(right_reply(request))
        return frame if request == HELLO else frame[:-3]

    monkeypatch.setattr(Random, "random", lambda self: 0)  # the line stays open
    with pytest.raises(UsageError, match="changes or drops bytes"):
        call(answer)


TOKEN = b"tokn"
VALUES = b"kernel=my.op dtype=int8 width=3 perm0=1 perm1=0 scale=#3ff0000000000000"


def request(values=VALUES):
    text = values + b"\0x\0bias\0y\0"
    text += b"\0" * (-len(text) % 4)  # so that `damaged` meets the words that follow
    x = words(0, 4, 0, 8, 0, 2, 2, 4, *[0] * 6) + bytes(8)
    bias = words(2, 1, *[0] * 12)
    y = words(1, 2, 16, 6, 1, 1, 3, *[0] * 7)
    return words(1, 0x5A, 1, 1000, 16, 0, len(text), 3) + text + x + bias + y


def damaged_request(rng):
    match rng.randrange(4):
        case 0:
            return damaged(rng, ASKING + TOKEN + sealed(request()))
        case 1:
            return ASKING + TOKEN + sealed(damaged(rng, request()))
        case 2:  # the longest text puts a value that is cut short at the end of the runner's room
            values = damaged(rng, VALUES).rjust(rng.choice([0, 4080]))
            return ASKING + TOKEN + sealed(request(values))
    return damaged_request(rng)[:20000] + ASKING + TOKEN + rng.choice([HELLO, sealed(request())])


def outcomes(output):
    """Raises Damaged for a reply that is not well formed."""
    received = bytearray(output)
    while received:
        assert received.startswith(ANSWERING)
        _, answer = split_reply(received, bytes(received[8:12]))
        yield Outcome(answer.outcome).name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "memory"), [("gcc", "-DKFUZZ_MALLOC"), ("clang", "-UKFUZZ_MALLOC")]
)
def test_any_request_gives_a_reply_or_is_skipped(tmp_path, compiler, memory):
    need(compiler)
    runner, rng, seen = tmp_path / "runner", Random(1), Counter()
    sources = [Path(__file__).with_name("fuzzed_port.c"), RUNTIME / "kfuzz_core.c"]
    flags = ["-O1", "-g", "-no-pie", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([compiler, *flags, memory, f"-I{RUNTIME}", *sources, "-o", runner], check=True)
    for first in range(0, INPUTS, 5000):
        streams = [ASKING + TOKEN + sealed(request())]
        streams += [damaged_request(rng) for _ in range(min(INPUTS - first, 5000))]
        given = b"".join(words(len(stream)) + stream for stream in streams)
        done = subprocess.run([runner], input=given, capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode()
        intact, *others = done.stdout.split(b"\nend of the stream\n")[:-1]
        assert list(outcomes(intact)) == ["OK"]
        assert len(others) == len(streams) - 1
        seen.update(name for output in others for name in outcomes(output))
    print(seen)
    assert {"OK", "DAMAGED", "UNKNOWN_NAME", "HELLO"} <= set(seen)
