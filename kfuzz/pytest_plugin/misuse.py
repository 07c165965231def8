"""Detects wrong uses of `fuzz_test`, and explains the right one."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from kfuzz.core.errors import UsageError

USAGE = """Bind it to a name that starts with `test_`, at the top of a test file:

    test_pool = kfuzz.fuzz_test("nn.max_pool2d", target=my_pool, where="stride_h <= 2")"""

INSIDE_A_TEST = """fuzz_test makes a test, so it cannot be used inside a test or a fixture. \
To cover several targets, make a test for each, at the top of the test file:

    for name, pool in {"fast": fast_pool, "small": small_pool}.items():
        globals()[f"test_{name}"] = kfuzz.fuzz_test("nn.max_pool2d", target=pool)"""

NEVER_COLLECTED = f"pytest did not collect this fuzz_test, so it tests nothing. {USAGE}"

PLUGIN_IS_OFF = (
    "a fuzz test needs kfuzz's pytest plugin, which is off. Remove `-p no:kfuzz`, or add "
    "`-p kfuzz` if PYTEST_DISABLE_PLUGIN_AUTOLOAD is set."
)

_P = ParamSpec("_P")
_R = TypeVar("_R")


def explaining_wrong_calls(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Wrap `fuzz_test` so that a call with wrong arguments lists the valid ones."""
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*args: _P.args, **keywords: _P.kwargs) -> _R:
        __tracebackhide__ = True
        try:
            signature.bind(*args, **keywords)
        except TypeError as error:
            raise UsageError(
                f"fuzz_test: {error}. It takes {', '.join(signature.parameters)}. The seed and "
                f"the time are options of pytest: --kfuzz-seed and --kfuzz-time. A target's keys, "
                f"such as arrays and jit, go to kfuzz.add_target. {USAGE}"
            ) from None
        try:
            return function(*args, **keywords)
        except UsageError as error:  # kfuzz's own frames would bury the user's line
            raise error.with_traceback(None) from None

    return checked


def called_directly(arguments: tuple[object, ...]) -> UsageError:
    """Return the error for a fuzz test that was called by something other than pytest."""
    unittest = sys.modules.get("unittest")
    if arguments and unittest and isinstance(arguments[0], unittest.TestCase):
        cause = "A fuzz test cannot be part of a unittest.TestCase, though a plain class will do."
    elif arguments and callable(arguments[0]):
        cause = "fuzz_test is not a decorator."
    else:
        cause = "The result of fuzz_test is for pytest to collect, and cannot be called."
    return UsageError(f"{cause} {USAGE}")


def _wrong(name: str, value: object, wanted: str) -> UsageError:
    if isinstance(value, ModuleType):
        shown = f"the module {value.__name__}"
    elif inspect.isclass(value):
        shown = f"the class {value.__name__}"
    elif inspect.isfunction(value):
        shown = f"the function {value.__name__}"
    else:
        shown = f"{value!r:.80}"
    return UsageError(f"fuzz_test: {name} must be {wanted}, not {shown}. {USAGE}")


def check_name(name: str, value: object, wanted: str) -> None:
    if not (isinstance(value, str) and value.strip()):
        raise _wrong(name, value, wanted)


def check_target(target: object) -> None:
    if inspect.iscoroutinefunction(target) or inspect.isgeneratorfunction(target):
        raise _wrong(
            "target", target, "a function that returns its outputs, with no async or yield"
        )
    if inspect.isclass(target) or not callable(target):
        check_name("target", target, 'one function, "module:function" or a target\'s name')


def strings(name: str, value: Any, wanted: str) -> list[str]:
    """Validate an argument that is one string or several, and return it as a list."""
    if value is None:
        return []
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items: list[Any] = list(value) if several else [value]
    for item in items:
        check_name(name, item, f"{wanted}, or a list of them")
    return items


def flag(name: str, value: object) -> bool:
    if not (isinstance(value, Integral) and value in (0, 1)):
        raise _wrong(name, value, "True or False")
    return bool(value)


def count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise _wrong(name, value, "an integer of at least 1")
    return int(value)


class Place(NamedTuple):
    """The line at the top level of a module that led to a call of `fuzz_test`."""

    file: str
    line: int


def calling_place() -> Place | None:
    """Return the module-level line that led to this call, or None inside a running test."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("_pytest."):
        if frame.f_code.co_name == "<module>":
            return Place(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
