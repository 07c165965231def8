"""Compares the ways in which two cases failed."""

import re

from kfuzz.core.bad_access import C_FRAME, function_of, is_bad_access
from kfuzz.core.finding import Symptom
from kfuzz.core.oracle import Failure

_PYTHON_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)


def symptom_of(failure: Failure, breaks: str | None) -> Symptom:
    return Symptom(failure.kind, failure.site, breaks, failure.stack, failure.wrong_outputs)


def alike(a: Symptom, b: Symptom) -> bool:
    """Return whether two symptoms count as the same.

    One bad access is an overrun while it stays within a buffer's guard, and a sanitizer report or a
    crash further out. So all those are alike, unless they name different code or buffers.
    """
    if a.breaks != b.breaks:
        return False
    if (a.kind, a.site) == (b.kind, b.site):
        return True
    if not (is_bad_access(a) and is_bad_access(b)):
        return False
    if a.kind == b.kind == "overrun":
        return at_one_line(a, b)
    ours, theirs = function_of(a), function_of(b)
    return not (ours and theirs) or ours == theirs


def at_one_line(a: Symptom, b: Symptom) -> bool:
    """Return whether both name the same source line. Hangs never do: they stop at any line."""
    return "hang" not in (a.kind, b.kind) and bool(_line(a)) and _line(a) == _line(b)


def may_hide(other: Symptom, ours: Symptom) -> bool:
    """Return whether a failure with the `other` symptom could mask our bug."""
    return not (other.kind == "mismatch" and is_bad_access(ours))


def _line(symptom: Symptom) -> list[object]:
    """Return a key for the source line at which a failure happened.

    For C it includes the caller, since unrelated bugs may end in one helper, such as a copy.
    """
    if frames := C_FRAME.findall(symptom.stack):
        return [frames[0], *(function for function, _ in frames[1:2])]
    if symptom.kind == "exception" and not symptom.stack:  # a framework error, known by its text
        return [symptom.site]
    return _PYTHON_FRAME.findall(symptom.stack)
