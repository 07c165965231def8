"""The exceptions for bad usage, a refused case and a failed target, and their messages."""

import difflib
import os
import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # an error must be explained even where NumPy cannot be imported
    from kfuzz.core.case import Tensors


class UsageError(Exception):
    """Bad usage or bad input. The message is complete, and is shown without a traceback."""


class ReferenceFailed(UsageError):
    """A user's reference failed on a case."""


class Refusal(Exception):
    """Raised by a target that cleanly declines a case. The message gives the reason."""


class Fault(Exception):
    """Raised when a target fails without giving a result, as in a crash or a hang.

    `kind` becomes the finding's kind. `site` distinguishes failures of the same kind, so it must
    not vary with the case: use a buffer's name or a source line, but no sizes or addresses.
    """

    def __init__(self, reason: str, kind: str = "fault", site: str = "", stack: str = "") -> None:
        super().__init__(reason, kind, site, stack)
        self.reason, self.kind, self.site, self.stack = reason, kind, site, stack

    def __str__(self) -> str:
        return self.reason


class FaultWithOutputs(Fault):
    """A fault that comes with outputs, so that the finding can show which elements are wrong."""

    def __init__(self, reason: str, kind: str, site: str, outputs: "Tensors") -> None:
        super().__init__(reason, kind, site)
        self.args, self.outputs = (reason, kind, site, outputs), outputs


def explained(error: BaseException) -> str:
    """Return the message to show in place of a traceback, for an error that is not a finding."""
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        return f"ran out of memory{detail}. Give kfuzz more memory, or use smaller cases."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return (
        f"unexpected {type(error).__name__}: {str(error)[:500]}{place}. This is not a finding, "
        "and may be a bug in kfuzz. Set KFUZZ_TRACEBACK=1 to see the traceback."
    )


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for an unknown name, with the closest known name as a suggestion."""
    names = sorted(known)
    wanted = name[:200].lower()
    # "depthwise" is far from "cv18xx.depthwise" by edit distance, but is what people type.
    matches = [other for other in names if other.endswith(f".{wanted}")]
    matches = matches or difflib.get_close_matches(wanted, names, n=1, cutoff=0.5)
    if matches:
        hint = f"Did you mean {' or '.join(map(repr, matches))}?"
    else:
        hint = f"Choose from: {', '.join(names)}." if names else "There are none."
    return UsageError(f"unknown {what} {name[:80]!r}. {hint}")


def show_traceback(error: BaseException) -> None:
    """Print the error's traceback, if the user has asked for that."""
    if os.environ.get("KFUZZ_TRACEBACK"):
        traceback.print_exception(error)
