"""Recognises the failures that an invalid memory access can cause."""

import re

from kfuzz.core.finding import Symptom

C_FRAME = re.compile(r"^(\S[^\n]*?) at (\S+:\d+)$", re.MULTILINE)
# A sanitizer finding's site begins with the check that failed. These checks are not about memory.
_ARITHMETIC = ("signed integer", "shift exponent", "left shift", "division", "negation", "outside")
_BAD_ADDRESS = ("SIGSEGV", "SIGBUS")


def is_bad_access(symptom: Symptom) -> bool:
    if symptom.kind == "sanitizer":
        return not symptom.site.startswith((*_ARITHMETIC, "data race"))
    if symptom.kind == "crash":
        return any(signal in symptom.site for signal in _BAD_ADDRESS)
    return symptom.kind in ("overrun", "uninitialised")


def function_of(symptom: Symptom) -> str | None:
    """Return the innermost C function of a failure's stack, if it has one."""
    frame = C_FRAME.search(symptom.stack)
    return frame[1] if frame else None
