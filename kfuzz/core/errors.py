"""The three ways in which something other than a result comes back."""

import difflib
from collections.abc import Iterable

from kfuzz.core.case import Tensors


class UsageError(Exception):
    """Bad usage or bad input. The message is complete, and is shown without a traceback."""


class ReferenceFailed(UsageError):
    """A user's reference failed on a case."""


class Refusal(Exception):
    """Raised by a target that cleanly declines a case. The message gives the reason."""


class Fault(Exception):
    """Raised for a target that went wrong without giving a result.

    `kind` becomes the finding's kind. `site` tells faults of one kind apart, so it must not vary
    with the case: a buffer's name or a source line, but no sizes or addresses.
    """

    def __init__(self, reason: str, kind: str = "fault", site: str = "", stack: str = "") -> None:
        super().__init__(reason, kind, site, stack)
        self.reason, self.kind, self.site, self.stack = reason, kind, site, stack

    def __str__(self) -> str:
        return self.reason


class FaultWithOutputs(Fault):
    """A fault that comes with outputs, so that the finding can show which elements are wrong."""

    def __init__(self, reason: str, kind: str, site: str, outputs: Tensors) -> None:
        super().__init__(reason, kind, site)
        self.args, self.outputs = (reason, kind, site, outputs), outputs


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, suggesting the nearest that does."""
    names = sorted(known)
    wanted = name.lower()
    # "depthwise" is far from "cv18xx.depthwise" by edit distance, but is what people type.
    near = [each for each in names if each.endswith(f".{wanted}")]
    near = near or difflib.get_close_matches(wanted, names, n=1, cutoff=0.5)
    if near:
        hint = f"Did you mean {' or '.join(map(repr, near))}?"
    else:
        hint = f"Choose from: {', '.join(names)}." if names else "There are none."
    return UsageError(f"unknown {what} {name[:80]!r}. {hint}")


def unexpected(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
