"""Turns a failed runner's reply and output into a fault, with a kind, a stable site and a stack."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from kfuzz.core.errors import Fault, UsageError
from kfuzz.targets.native import build, toolchain
from kfuzz.targets.native.build import BuildSettings
from kfuzz.targets.native.protocol import Outcome, Reply

PRINTED_SHOWN = 2000  # characters
FRAMES_SHOWN = 16

_ASAN = re.compile(r"(?:ERROR|WARNING(?=: Thread)): (\w+Sanitizer): (data race|[\w-]+)")
_UBSAN = re.compile(r"(?<![^\n:])([^\n:]+:\d+)(?::\d+)?: runtime error: (.*)")
_ASSERTION = re.compile(r"[Aa]ssertion `(.{1,200})' failed")
_DEVICE_KINDS = ("overrun", "modified-input", "uninitialised", "broken-rule", "dropped", "error")
_REPORTED_FRAME = re.compile(r"#\d+ 0x\w+ in (\S+) (.*)")
# clang links a sanitizer into the program, so its frames are mixed with the user's. Its static
# functions, such as printf_common, are recognised by their file.
_SANITIZER_FUNCTION = re.compile(
    r"(?:\w+ )?_{2,3}(?:interceptor|sanitizer|(?:a|ub|t|l)san)|backtrace$"
)
_SANITIZER_FILE = re.compile(
    r"compiler-rt/|libsanitizer/|(?:^|/)(?:sanitizer|(?:a|ub|t|l)san)_\w+\.(?:cpp|cc|inc)\b"
)


class Frame(NamedTuple):
    function: str
    place: str

    @property
    def in_sanitizer(self) -> bool:
        return bool(_SANITIZER_FUNCTION.match(self.function) or _SANITIZER_FILE.search(self.place))

    def __str__(self) -> str:
        return f"{self.function} at {self.place}"


def fault_of(reply: Reply, frames: tuple[Frame, ...], printed: str, seconds: float) -> Fault:
    """Return the Fault for a runner that crashed or timed out.

    Addresses can be resolved to `frames` only in a program that kfuzz built. For any other program,
    the frames come from the sanitizer's report.
    """
    if not frames:
        reported = map(Frame._make, _REPORTED_FRAME.findall(printed))
        frames = tuple(frame for frame in reported if not frame.in_sanitizer)
    if frames:
        # The site names the function and not the line, so an edit nearby keeps the finding's id.
        within = f" in {frames[0].function}"
        at = f"{within} ({frames[0].place})"
        lines = list(map(str, frames[:FRAMES_SHOWN]))
    else:
        within = at = ""
        lines = [f"0x{address:x}" for address in reply.addresses[:FRAMES_SHOWN]]
    stack = "\n".join([*lines, _without_noise(printed)]).strip()
    if reply.outcome == Outcome.TIMED_OUT:
        return hang(seconds, stack)
    if reply.subject:
        # The sanitizer's own report would only mislead: it counts our guards as part of the buffer.
        return overrun(reply, at, "\n".join(lines))
    if asan := _ASAN.search(printed):
        return Fault(f"{asan[1]}: {asan[2]}{at}", "sanitizer", asan[2] + within, stack)
    if ubsan := _UBSAN.search(printed):
        # The first two words name the rule that was broken. The rest, such as "negative" and the
        # numbers, varies from case to case, so it is kept out of the site.
        rule = " ".join(re.findall(r"\b[a-z]{3,}\b", ubsan[2])[:2])
        reason = f"undefined behaviour at {ubsan[1]}: {ubsan[2]}"
        if ubsan[2].startswith("left shift of negative"):  # fixed-point code is full of these
            reason += '. To allow that and see past it, set flags = "-fno-sanitize=shift-base"'
        return Fault(reason, "sanitizer", rule + within, stack)
    assertions = _ASSERTION.findall(printed)
    cause = f": the assertion `{assertions[-1]}` failed" if assertions else ""
    return Fault(reply.message + at + cause, "crash", reply.message + within, stack)


def device_fault(reply: Reply, stacks: Sequence[tuple[Frame, ...]], printed: str) -> Fault:
    """Return the Fault for a check of a simulated device, with a stack for each command in it."""
    kind, _, site = reply.subject.partition(" ")
    reason = f"breaks the rule {site}: {reply.message}" if kind == "broken-rule" else reply.message
    lines: list[str] = []
    for number, frames in enumerate(stacks, 1):
        reason = reason.replace(f"{{{number}}}", f" ({frames[0].place})" if frames else "")
        if lines and frames:
            lines.append("and the other command:")
        lines += map(str, frames[:FRAMES_SHOWN])
    if kind == "dropped":  # the library prints a line about it
        lines += printed.strip().splitlines()[-1:]
    return Fault(reason, kind if kind in _DEVICE_KINDS else "fault", site, "\n".join(lines))


def overrun(reply: Reply, at: str = "", stack: str = "") -> Fault:
    """Return the Fault for an overrun.

    The site names no function, since many functions may overrun one buffer that is too small.
    """
    verb = reply.message.partition(" ")[0]
    return Fault(reply.message + at, "overrun", f"{verb} {reply.subject}", stack)


def hang(seconds: float, stack: str) -> Fault:
    reason = f"no result after {seconds:.1f} s, the limit for this case"
    return Fault(reason, "hang", stack=stack[-2 * PRINTED_SHOWN :])


def _without_noise(printed: str) -> str:
    """Return the output without a sanitizer's raw frames and its dump of shadow memory."""
    report = printed.partition("Shadow bytes around")[0]
    noise = re.compile(r"\s*(#\d+ 0x\w+ +\(|=+$|$|SUMMARY|HINT|\(longjmp|.* by thread T\d+ here:)")
    lines = [re.sub(r"^==\d+==", "", line) for line in report.splitlines() if not noise.match(line)]
    return "\n".join(lines)[-PRINTED_SHOWN:]


@cache  # shrinking asks for the same stack hundreds of times
def frames_at(
    addresses: tuple[int, ...], program: Path, build_settings: BuildSettings
) -> tuple[Frame, ...]:
    if not addresses:
        return ()
    root = build_settings.root
    try:
        finder = toolchain.tool([*build_settings.compiler, "-print-prog-name=addr2line"], root)
        command = [finder.stdout.strip(), "-Cfie", str(program), *map(hex, addresses)]
        lines = toolchain.tool(command, root).stdout.splitlines()
    except UsageError:  # the toolchain has no addr2line, so the caller shows raw addresses
        return ()
    frames = [
        Frame(function, place.partition(" (discriminator")[0])
        for function, place in zip(lines[::2], lines[1::2], strict=False)
    ]
    frames = list(takewhile(lambda frame: frame.function != "kfuzz_invoke", frames))
    return tuple(
        Frame(frame.function, frame.place.removeprefix(f"{root}/").removeprefix("./"))
        for frame in frames
        if Path(frame.place).parent != build.RUNTIME
        and frame.function != "??"
        and not frame.in_sanitizer
    )
