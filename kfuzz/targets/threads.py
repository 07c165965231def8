"""Signs that a forked child lacks threads that it needs."""

import sys
import traceback
from pathlib import Path

# These run threads that no kernel waits for: the watcher in kfuzz's workers, and xdist's link.
_HARMLESS = ("kfuzz.", "execnet.")


def has_foreign_threads() -> bool:
    """Whether this process has other threads than the calling one and those known as harmless."""
    stacks = sys._current_frames()
    # JAX and OpenMP start threads that Python does not know of.
    tasks = Path("/proc/self/task")
    count = len(list(tasks.iterdir())) if tasks.is_dir() else len(stacks)
    for top in stacks.values():
        names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(top))
        # The calling thread is in kfuzz too.
        if any(name.startswith(_HARMLESS) for name in names):
            count -= 1
    return count > 0


def ticks_if_asleep(pid: int | None) -> int | None:
    """The processor time that a process has used, if it is now waiting and the system says so."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    state, user, system = fields[0], fields[11], fields[12]  # see proc_pid_stat(5)
    return int(user) + int(system) if state == b"S" else None
