"""The effects of generated bugs: on values, on memory, or on a later call."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from faults.planted import (
    Wrong,
    buggy_output,
    last_column,
    only,
    reading,
    tail,
    unwritten,
    using,
)
from kfuzz.core.case import Array, Case
from kfuzz.core.errors import Fault, FaultWithOutputs
from kfuzz.core.oracle import bits
from kfuzz.space.signature import Signature
from kfuzz.targets import poison

GUARD_BYTES = (16, 64, 256)  # the sanitizer reports any access beyond the guard
FUNCTIONS = ("inner_loop", "pack_rows", "store_tile", "edge_columns")


@dataclass(frozen=True)
class Effect:
    name: str
    # Takes the case, its correct `y` and the call that left state behind. Returns the buggy `y`.
    apply: Callable[[Case, Array, Case | None], Array]


def _effect(name: str, wrong: Wrong) -> Effect:
    return Effect(name, lambda case, y, earlier: buggy_output(wrong, case, y))


def _reading(name: str, alter: Callable[[Array], Array]) -> Wrong:
    """Compute with one input altered, if the call has that input."""
    wrong = reading(name, alter)
    return lambda case, run, y: wrong(case, run, y) if name in case.inputs else y


def _last_row(y: Array, params: object) -> object:
    return np.s_[..., -1, :]


def _last_plane(y: Array, params: object) -> object:
    return np.s_[..., -1, :, :] if y.ndim > 2 else np.s_[...]


def _without_last(array: Array) -> Array:
    array[..., -1] = 0
    return array


def _one_too_low(case: Case, run: object, y: Array) -> Array:
    """Round integers down to even, and clear the low bits of floats."""
    if y.dtype.kind in "iu":
        return y - y % 2
    half = 4 * y.itemsize - 3
    return (bits(y) >> half << half).view(y.dtype)


# Parameters, and the wrong expressions that replace them.
MISREAD = (
    {"stride_w": "stride_h"},
    {"stride_h": "1"},
    {"dilation_w": "dilation_h"},
    {"dilation_h": "1"},
    {"pad_top": "pad_bottom", "pad_bottom": "pad_top"},
    {"pad_left": "0", "pad_right": "pad_left + pad_right"},
    {"pad_w": "pad_h"},
    {"input_zero_point": "0"},
    {"output_zero_point": "0"},
    {"act_min": "-128", "act_max": "127"},
    {"count_include_pad": "not count_include_pad"},
    {"relu": "False"},
    {"rshift": "max(rshift - 1, 0)"},
    {"ins_val": "0", "ins_fp": "0"},
    {"ins_w": "0"},
)
ALTERED = (
    ("bias", "dropped", np.zeros_like),
    ("bias", "of the first channel used for all", lambda bias: bias[0]),
    ("multiplier", "of the first channel used for all", lambda multiplier: multiplier[0]),
    ("scale", "dropped", np.ones_like),
    ("weight", "flipped", lambda weight: weight[..., ::-1, ::-1]),
    ("weight", "without its last column", _without_last),
    ("x", "without its last column", _without_last),
    ("x", "of the first image used for all", lambda x: x[0]),
    ("x", "with negative values taken as 0", lambda x: np.where(x < 0, np.zeros_like(x), x)),
    ("a", "without its last column", _without_last),
    ("b", "read one row late", lambda b: np.roll(b, -1, -2)),
)


def in_values(rng: Random, signature: Signature) -> Effect:
    tile = rng.choice((2, 4, 8, 16))
    misread = [
        (", ".join(f"{name} taken as {text}" for name, text in each.items()), using(**each))
        for each in MISREAD
        if each.keys() <= signature.params.keys()
    ]
    altered = [
        (f"{name} {how}", _reading(name, alter))
        for name, how, alter in ALTERED
        if name in signature.inputs
    ]
    stored = [
        ("last row left 0", only(_last_row, unwritten)),
        ("last column left 0", only(last_column, unwritten)),
        ("last channel left 0", only(_last_plane, unwritten)),
        (f"columns past whole tiles of {tile} left 0", only(_column_tail(tile), unwritten)),
        ("last row repeats the first", only(_last_row, lambda case, run, y: y[..., ::-1, :])),
        ("columns stored one late", lambda case, run, y: np.roll(y, 1, -1)),
        ("rounded down", _one_too_low),
        ("last column rounded down", only(last_column, _one_too_low)),
    ]
    return _effect(*rng.choice(rng.choice([each for each in (misread, altered, stored) if each])))


def _column_tail(tile: int) -> Callable[[Array, dict], object]:
    return lambda y, params: tail(y.ndim - 1, tile)(y, params)


class _Place(NamedTuple):
    """The bug's line in an imaginary C source."""

    function: str
    line: int

    def error(self, reason: str, kind: str, site: str) -> Fault:
        """Word an error as `targets.native.crashes` does. An overrun's site names no function."""
        within, place = f" in {self.function}", f"kernel.c:{self.line}"
        stack = f"{self.function} at {place}\nkernel at kernel.c:900\nkfuzz_run at adapter.c:31"
        if reason.startswith("undefined"):
            return Fault(reason, kind, site + within, stack)
        site += "" if kind == "overrun" else within
        return Fault(f"{reason}{within} ({place})", kind, site, stack)

    def overrun(self, verb: str, name: str, array: Array, excess: int = 0) -> Fault:
        reason = f"{verb} past the end of {name}, at byte {array.nbytes + excess} of {array.nbytes}"
        return self.error(reason, "overrun", f"{verb} {name}")


def in_memory(rng: Random, signature: Signature) -> Effect:
    place = _Place(rng.choice(FUNCTIONS), rng.randrange(20, 880))
    source, guard = next(iter(signature.inputs)), rng.choice(GUARD_BYTES)
    signal, tile = rng.choice(("SIGSEGV", "SIGFPE", "SIGBUS")), rng.choice((2, 4, 8))
    part = rng.choice((_last_row, last_column, _last_plane, _column_tail(tile)))

    def writes_past(case: Case, y: Array, earlier: Case | None) -> Array:
        raise place.overrun("wrote", "y", y)

    def corrupts_guard(case: Case, y: Array, earlier: Case | None) -> Array:
        """Without a sanitizer, this is seen only after the call, and so has no stack."""
        raise Fault(
            f"wrote past the end of y, at byte {y.nbytes} of {y.nbytes}", "overrun", "wrote y"
        )

    def reads_far(case: Case, y: Array, earlier: Case | None) -> Array:
        x = case.inputs[source]
        excess = x.nbytes // x.shape[-2] - x.itemsize  # a row too many in every plane
        if excess < guard:
            raise place.overrun("read", source, x, excess)
        kind = "heap-buffer-overflow"
        raise place.error(f"AddressSanitizer: {kind}", "sanitizer", kind)

    def reads_next_row(case: Case, y: Array, earlier: Case | None) -> Array:
        """The first plane is read a row late, which leaves the buffer if it is the only one."""
        x = case.inputs[source]
        plane, row = x.shape[-2] * x.shape[-1], x.shape[-1]
        if x.size == plane:
            raise place.overrun("read", source, x)
        late = x.flatten()
        late[:plane] = x.reshape(-1)[row : plane + row]
        return _effect("", reading(source, lambda _: late.reshape(x.shape))).apply(case, y, None)

    def skips(case: Case, y: Array, earlier: Case | None) -> Array:
        y, index = y.copy(), part(y, case.params)
        y[index] = np.frombuffer(bytes([poison.FIRST]) * y.itemsize, y.dtype)[0]
        if not (count := y[index].size):
            return y
        reason = f"{count} of {y.size} elements of y were never written"
        reason += f", and still hold the poison 0x{poison.FIRST:X}"
        raise FaultWithOutputs(reason, "unwritten", "y", {"y": y})

    def crashes(case: Case, y: Array, earlier: Case | None) -> Array:
        raise place.error(f"killed by {signal}", "crash", f"killed by {signal}")

    def overflows(case: Case, y: Array, earlier: Case | None) -> Array:
        reason = (
            f"undefined behaviour at kernel.c:{place.line}: signed integer overflow: "
            f"2147483647 + {y.size} cannot be represented in type 'int'"
        )
        raise place.error(reason, "sanitizer", "signed integer")

    far = Effect(f"reads past {source}: overrun, or sanitizer from {guard} bytes", reads_far)
    return rng.choice(
        (
            Effect("writes past y", writes_past),
            Effect("writes past y, with no stack", corrupts_guard),
            far,
            far,
            Effect(f"reads {source} a row late: overrun or mismatch", reads_next_row),
            Effect("part of y unwritten", skips),
            Effect(f"crashes by {signal}", crashes),
            Effect("signed overflow", overflows),
        )
    )


def in_state(rng: Random, signature: Signature) -> Effect:
    def stale_parameters(*names: str) -> Effect:
        def apply(case: Case, y: Array, earlier: Case) -> Array:
            stale = {name: repr(earlier.params[name]) for name in names}
            return _effect("", using(**stale)).apply(case, y, None)

        return Effect(f"keeps the earlier {' and '.join(names)}", apply)

    def stale_input(name: str, index: object, what: str) -> Effect:
        def apply(case: Case, y: Array, earlier: Case) -> Array:
            def alter(array: Array) -> Array:
                # A buffer holds bytes, whatever their type was.
                left = earlier.inputs[name].tobytes() if name in earlier.inputs else bytes(1)
                raw = np.resize(np.frombuffer(left, np.uint8), array[index].nbytes)
                array[index] = raw.view(array.dtype).reshape(array[index].shape)
                return array

            return _effect("", _reading(name, alter)).apply(case, y, None)

        return Effect(f"keeps {what} of the earlier {name}", apply)

    def dirty_accumulator(case: Case, run: object, y: Array) -> Array:
        y = y.copy()
        y[..., 0, 0] += np.ones((), y.dtype)
        return y

    source = next(iter(signature.inputs))
    registers = (("act_min", "act_max"), ("relu",), ("rshift",), ("input_zero_point",))
    registers += (("ins_val", "ins_fp"), ("stride_w",))
    effects = [
        *(stale_parameters(*names) for names in registers if names[0] in signature.params),
        stale_input(source, np.s_[..., :1, :], "a row"),
        _effect("first accumulator not cleared", dirty_accumulator),
        _effect("clamp left on", lambda case, run, y: np.where(y < 0, np.zeros_like(y), y)),
    ]
    if "bias" in signature.inputs:
        effects.append(stale_input("bias", np.s_[:], "all"))
    return rng.choice(effects)
