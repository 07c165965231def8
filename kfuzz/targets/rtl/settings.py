"""The settings for building and driving a design: a target's `rtl` table."""

from typing import Annotated

import msgspec

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
VERILATOR, COCOTB = SIMULATORS = ("verilator", "cocotb")


class RtlSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    simulator: str
    sources: tuple[Text, ...]  # patterns
    top: Text
    testbench: str = "testbench.py:run"
    include: tuple[Text, ...] = ()
    defines: tuple[Text, ...] = ()
    parameters: dict[str, int | str] = {}  # of the top module
    flags: tuple[str, ...] = ()  # for verilator or iverilog
    clock: Text | None = None  # by default, found by its name
    reset: Text | bool = True  # prefix ! if active low; True finds the port by its name
    max_cycles: Annotated[int, msgspec.Meta(ge=1)] | Text | None = None
    stalls: bool = True
