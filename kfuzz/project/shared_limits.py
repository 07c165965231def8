"""What a target takes from the built-in target that its key `limits` names."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from kfuzz.core.errors import UsageError
from kfuzz.core.limits import Limits
from kfuzz.operators.kernel import Kernel, Settings


class SharedLimits(NamedTuple):
    limits: Limits
    settings: Settings  # the built-in target's arithmetic, which the target's own keys override


class CannotRun(UsageError):
    """The built-in target has no limits for a kernel, because it cannot run that kernel."""


# Takes the built-in target's name, a kernel, and the settings that the user's target gives itself.
LimitsOf: TypeAlias = Callable[[str, Kernel, Settings], SharedLimits]
