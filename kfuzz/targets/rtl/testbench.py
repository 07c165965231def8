"""Loads the user's testbench and runs it on a job. This runs in the simulator's process."""

import ctypes
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from kfuzz.core.errors import Fault, Refusal, UsageError, unknown
from kfuzz.core.outputs import by_name
from kfuzz.targets.rtl.design import Design
from kfuzz.targets.rtl.messages import PIPE_VARIABLE, RESET_ENDED, Job, Reply, Setup, Testbench
from kfuzz.targets.sources import code_digest

Function = Callable[..., Awaitable[Any]]
_LIBC = ctypes.CDLL(None)


def connect() -> tuple[Connection, Setup, Function]:
    """Load the testbench and send kfuzz its arguments. On failure, send the error and exit."""
    pipe = Connection(int(os.environ[PIPE_VARIABLE]))
    setup: Setup = pipe.recv()
    try:
        function, description = _load(setup.testbench)
    except UsageError as error:
        pipe.send(error)
        os._exit(1)
    flush()
    pipe.send(description)
    return pipe, setup, function


def flush() -> None:
    """Flush Python's buffers, and the simulator's buffers for messages and the waveform."""
    sys.stdout.flush()
    sys.stderr.flush()
    _LIBC.fflush(None)


async def run(
    function: Function, design: Design, job: Job, after_reset: Callable[[], object] = lambda: None
) -> Reply:
    try:
        await design._power_up()
        after_reset()
        flush()
        os.write(1, RESET_ENDED.encode())
        result = await function(design, **job.arguments)
        await design._finish()
        outputs = by_name(result, job.outputs)
        return reply(design, {str(name): np.asarray(value) for name, value in outputs.items()})
    # These are rebuilt, since kfuzz could not unpickle a subclass that the testbench defines.
    except Refusal as refusal:
        return reply(design, Refusal(str(refusal)))
    except Fault as fault:
        return reply(design, Fault(fault.reason, fault.kind, fault.site, fault.stack))
    except UsageError as error:
        places = [f"{frame.filename}, line {frame.lineno}: " for frame in _users_frames(error)]
        return reply(design, UsageError(f"{''.join(places[-1:])}{error}"))
    except (Exception, SystemExit) as error:
        return reply(design, _fault(error))


def reply(design: Design, outcome: Any) -> Reply:
    return Reply(outcome, tuple(design._undefined_ports))


def _load(name: str) -> tuple[Function, Testbench]:
    file, _, attribute = name.rpartition(":")
    path = Path(file).resolve()
    if not path.is_file():
        raise UsageError(f"its testbench {file} does not exist")
    sys.path.insert(0, str(path.parent))  # for its neighbours
    spec = importlib.util.spec_from_file_location(f"kfuzz_testbench_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Not from cached bytecode, which misses an edit that keeps the size within one second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [f" ({frame.filename}, line {frame.lineno})" for frame in _users_frames(error)]
        problem = f"{type(error).__name__}: {error}{''.join(lines[:1])}"
        raise UsageError(f"cannot import {file}: {problem}") from None
    if not hasattr(module, attribute):
        functions = [
            key for key, value in vars(module).items() if inspect.iscoroutinefunction(value)
        ]
        raise unknown(f"function of {file}", attribute, functions)
    function = getattr(module, attribute)
    if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
        raise UsageError(f"{name} must begin as `async def {attribute}(design, ...)`")
    _, *parameters = inspect.signature(function).parameters.values()
    named = (
        param for param in parameters if param.kind not in (param.VAR_POSITIONAL, param.VAR_KEYWORD)
    )
    arguments = {param.name: param.default is param.empty for param in named}
    return function, Testbench(arguments, code_digest([module], Path.cwd()))


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if Path(frame.filename).parent != Path(__file__).parent]
    for frame in frames:
        frame.filename = frame.filename.removeprefix(f"{Path.cwd()}/")
    return frames


def _fault(error: BaseException) -> Fault:
    frames, name = _users_frames(error), type(error).__name__
    stack = "".join(traceback.format_list(frames[-20:])).rstrip()
    if isinstance(error, AssertionError) and frames:
        place = f"{frames[-1].filename}:{frames[-1].lineno}"
        reason = f"an assertion failed at {place}: {str(error) or frames[-1].line}"
        return Fault(reason[:2000], "assertion", place, stack)
    site = f"{name} in {frames[-1].name}" if frames else name
    return Fault(f"the testbench raised {name}: {error}"[:2000], "exception", site, stack)
