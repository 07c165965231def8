"""Finds a design's clock and reset among its ports."""

import re
from collections.abc import Mapping

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.targets.rtl.messages import Port, Reset

_CLOCK = re.compile(r"(.*_)?[aph]?(clk|clock)(_i|_in)?", re.IGNORECASE)
_RESET = re.compile(
    r"(.*_)?(?P<not>n)?[aph]?(rst|reset)(?P<low>_?[nbl]|_ni|_n_i|n_i)?(_i|_in)?", re.IGNORECASE
)


def clock_of(ports: Mapping[str, Port], given: str | None) -> str:
    with error_context("clock"):
        return _given(ports, given) if given else _only(ports, _CLOCK, 'clock = "clk"')[0]


def reset_of(ports: Mapping[str, Port], given: str | bool) -> Reset | None:
    with error_context("reset"):
        if isinstance(given, str):
            return Reset(_given(ports, given.removeprefix("!")), int(not given.startswith("!")))
        if not given:
            return None
        example = 'reset = "rst", reset = "!rst_n" if it is active low, or reset = false'
        match = _only(ports, _RESET, example)
        return Reset(match[0], int(not (match["not"] or match["low"])))


def _single_inputs(ports: Mapping[str, Port]) -> list[str]:
    return [name for name, port in ports.items() if port.is_input and port.width == 1]


def _given(ports: Mapping[str, Port], name: str) -> str:
    if name not in _single_inputs(ports):
        raise unknown("1-bit input", name, _single_inputs(ports))
    return name


def _only(ports: Mapping[str, Port], pattern: re.Pattern[str], example: str) -> re.Match[str]:
    inputs = _single_inputs(ports)
    matches = [match for name in inputs if (match := pattern.fullmatch(name))]
    if len(matches) != 1:
        raise UsageError(
            f"cannot tell which port it is, among the inputs {', '.join(inputs) or '(none)'}. "
            f"Write {example}"
        )
    return matches[0]
