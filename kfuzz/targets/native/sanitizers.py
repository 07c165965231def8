"""Which sanitizers a build has, and the options with which they run."""

import os
from collections.abc import Iterable

# These come after the user's options, since a report must end the runner through its own signal
# handler and reach its standard error. kfuzz_posix.c has the options that a user may override.
_REQUIRED = (
    "halt_on_error=1:abort_on_error=1:log_path=stderr:color=never:"
    "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:handle_sigill=0:handle_abort=0"
)
_VARIABLES = ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS")


def enabled(flags: Iterable[str]) -> set[str]:
    """Return the sanitizers that a compiler's options leave enabled."""
    names: set[str] = set()
    for flag in flags:
        option, _, listed = flag.partition("=")
        if option == "-fsanitize":
            names.update(listed.split(","))
        elif flag == "-fno-sanitize=all":
            names.clear()
        elif option == "-fno-sanitize":
            names.difference_update(listed.split(","))
    return names


def environment() -> dict[str, str]:
    """Return the environment for a runner that kfuzz built, keeping the user's own options."""
    given = {name: os.environ.get(name, "") for name in _VARIABLES}
    # A sanitizer is slow to symbolize its frames, whereas addr2line's answers can be cached. But a
    # suppression that names a function matches only if the sanitizer symbolizes them itself.
    symbolize = any("suppressions" in options for options in given.values())
    return {
        name: ":".join(filter(None, [f"symbolize={symbolize:d}", options, _REQUIRED]))
        for name, options in given.items()
    }


def may_have_died_at_start(ending: str, printed: str) -> bool:
    """Whether a runner died as in google/sanitizers issue 1614, which happens at random."""
    return ending in ("killed by SIGSEGV", "exit status 139") or "Sanitizer" in printed
