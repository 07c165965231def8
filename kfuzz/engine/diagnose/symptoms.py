"""Compares the ways in which two cases failed."""

import re

from kfuzz.core.finding import Symptom
from kfuzz.core.oracle import Failure

_C_FRAME = re.compile(r"^(\S[^\n]*?) at (\S+:\d+)$", re.MULTILINE)
_PYTHON_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
# A sanitizer's site begins with the rule that was broken. These have nothing to do with memory.
_ARITHMETIC = ("signed integer", "shift exponent", "left shift", "division", "negation", "outside")
_BAD_ADDRESS = ("SIGSEGV", "SIGBUS")


def symptom_of(failure: Failure, breaks: str | None) -> Symptom:
    return Symptom(failure.kind, failure.site, breaks, failure.stack)


def alike(a: Symptom, b: Symptom) -> bool:
    """Whether they are one way of failing.

    One bad access is an overrun while it stays within a buffer's guard, and a sanitizer's report
    or a crash further out. So all those are alike, unless they name different code or buffers.
    """
    if a.breaks != b.breaks:
        return False
    if (a.kind, a.site) == (b.kind, b.site):
        return True
    if not (_is_bad_access(a) and _is_bad_access(b)):
        return False
    if a.kind == b.kind == "overrun":
        return at_one_line(a, b)
    ours, theirs = _C_FRAME.search(a.stack), _C_FRAME.search(b.stack)
    return not (ours and theirs) or ours[1] == theirs[1]


def at_one_line(a: Symptom, b: Symptom) -> bool:
    """Whether both name one line of source. A hang is stopped at any line, which says nothing."""
    return "hang" not in (a.kind, b.kind) and bool(_line(a)) and _line(a) == _line(b)


def may_hide(other: Symptom, ours: Symptom) -> bool:
    """Whether a case that failed in the `other` way may have our bug too, unseen."""
    return not (other.kind == "mismatch" and _is_bad_access(ours))


def _is_bad_access(symptom: Symptom) -> bool:
    if symptom.kind == "sanitizer":
        return not symptom.site.startswith((*_ARITHMETIC, "data race"))
    if symptom.kind == "crash":
        return any(signal in symptom.site for signal in _BAD_ADDRESS)
    return symptom.kind in ("overrun", "uninitialised")


def _line(symptom: Symptom) -> list[object]:
    """With its caller, since unrelated bugs may end in one helper, such as a copy."""
    if frames := _C_FRAME.findall(symptom.stack):
        return [frames[0], *(function for function, _ in frames[1:2])]
    if symptom.kind == "exception" and not symptom.stack:  # a framework's, told by its own words
        return [symptom.site]
    return _PYTHON_FRAME.findall(symptom.stack)
