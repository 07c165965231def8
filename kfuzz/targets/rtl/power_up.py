"""Saves a design's variables at power-up, and restores them between jobs.

This runs inside Icarus Verilog and calls its VPI, the C interface of IEEE 1800. cocotb's own
handles are not enough, as they do not distinguish a variable from a net.
"""

import ctypes
from collections.abc import Iterator
from itertools import islice

# With more variables and memory words than this, a fork of the simulator is quicker.
MAX_VALUES = 10_000

# Constants from vpi_user.h and sv_vpi_user.h.
_TYPE, _AUTOMATIC = 1, 50
_BINARY_TEXT, _NO_DELAY = 1, 1
_MEMORY, _MEMORY_WORD, _NET, _REG, _INTERNAL_SCOPE, _VARIABLES = 29, 30, 36, 48, 92, 100
_INTEGER, _TIME, _LONGINT, _SHORTINT, _INT, _BYTE, _BIT = 25, 63, 610, 611, 612, 614, 620
_MADE_OF_BITS = {_MEMORY_WORD, _REG, _INTEGER, _TIME, _LONGINT, _SHORTINT, _INT, _BYTE, _BIT}


class _Value(ctypes.Structure):
    _fields_ = (("format", ctypes.c_int), ("text", ctypes.c_char_p))


class PowerUpState:
    def __init__(self, top: str) -> None:
        # PyDLL holds the GIL during a call, which makes the call cheaper.
        vpi = self._vpi = ctypes.PyDLL(None)  # type: ignore[arg-type, unused-ignore]
        for function in (vpi.vpi_handle_by_name, vpi.vpi_iterate, vpi.vpi_scan):
            function.restype = ctypes.c_void_p
        root = ctypes.c_void_p(vpi.vpi_handle_by_name(top.encode(), None))
        variables = list(islice(self._variables(root), MAX_VALUES + 1))
        # A real, a string or a queue cannot be restored from bits.
        self.can_restore = len(variables) <= MAX_VALUES and all(
            vpi.vpi_get(_TYPE, variable) in _MADE_OF_BITS for variable in variables
        )
        self._saved = []
        for variable in variables if self.can_restore else ():
            value = _Value(_BINARY_TEXT)
            vpi.vpi_get_value(variable, ctypes.byref(value))
            # The text is in a buffer that the next call overwrites, so this copies it.
            self._saved.append((variable, ctypes.byref(_Value(_BINARY_TEXT, value.text))))

    def restore(self) -> None:
        put = self._vpi.vpi_put_value
        for variable, value in self._saved:
            put(variable, value, None, _NO_DELAY)

    def _variables(self, scope: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        yield from self._members(_REG, scope)
        yield from self._members(_VARIABLES, scope)
        for memory in self._members(_MEMORY, scope):
            words = self._members(_MEMORY_WORD, memory)
            yield from (word for word in words if self._vpi.vpi_get(_TYPE, word) != _NET)
        for inner in self._members(_INTERNAL_SCOPE, scope):
            if self._vpi.vpi_get(_AUTOMATIC, inner) != 1:  # automatic scopes keep no state
                yield from self._variables(inner)

    def _members(self, kind: int, parent: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        iterator = self._vpi.vpi_iterate(kind, parent)
        while iterator and (member := self._vpi.vpi_scan(ctypes.c_void_p(iterator))):
            yield ctypes.c_void_p(member)
