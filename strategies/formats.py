"""Draws a case's number formats, with matching zero points and output clamp."""

from collections.abc import Collection

from kfuzz.space.extras import choices_of_extras
from kfuzz.strategies.proposal import Proposal

ZERO_POINTS = ("input_zero_point", "weight_zero_point", "a_zero_point", "b_zero_point")
_OF_WEIGHTS = ("weight_zero_point", "b_zero_point")


def draw_formats(proposal: Proposal) -> Collection[str]:
    """Draw the formats and quantisation knobs, and return the names of the format knobs.

    Only some formats go together, so each is drawn from those that suit the earlier choices.
    """
    choices = choices_of_extras(proposal.space)
    names = tuple(choices[0]) if choices else ()
    for name in names:
        values = list(dict.fromkeys(choice[name] for choice in choices))
        if len(values) == 1:
            proposal.set(name, values[0])
            continue
        if name != "dtype":  # keep the simplest format common, however many there are
            values += values[:1] * (len(values) // 3)
        value = proposal.set(name, proposal.pick(values))
        choices = [choice for choice in choices if choice[name] == value]
    if "dtype" not in names:
        proposal.set_any("dtype")
    if _has_effect(proposal, "block_size"):
        proposal.set_any("block_size")
    for name in ZERO_POINTS:
        if _has_effect(proposal, name):
            _draw_zero_point(proposal, name)
    if _has_effect(proposal, "act_min"):
        draw_output_range(proposal)
    elif _has_effect(proposal, "output_zero_point"):
        proposal.set("output_zero_point", proposal.pick((0, 0, -128, proposal.between(-64, 64))))
    return (*names, "dtype")


def draw_overflowing_sum(proposal: Proposal) -> int | None:
    """Occasionally set up an int16 sum that exceeds 32 bits, and return its number of terms."""
    if proposal["dtype"] != "int16" or not proposal.has("weight_format") or not proposal.chance(10):
        return None
    proposal.set("data", "extremes")
    return proposal.pick((520, 521, 528, 640, 1024, 1025, 1041))


def _has_effect(proposal: Proposal, knob: str) -> bool:
    return proposal.has(knob) and proposal.space.knobs[knob].has_effect(proposal.point)


def _draw_zero_point(proposal: Proposal, knob: str) -> None:
    is_unsigned = proposal["dtype"] == "uint8"
    if knob in _OF_WEIGHTS and proposal.point.get("weight_format", "usual") != "usual":
        is_unsigned = False
    space = proposal.space
    if not is_unsigned and knob in space.signature.extras and knob not in space.limits.extras:
        return
    anywhere = proposal.between(-128, 127)
    centred = proposal.pick((0, 0, -128, 127, 1, -1, anywhere, anywhere))
    proposal.set(knob, centred + 128 * is_unsigned)


def draw_output_range(proposal: Proposal) -> None:
    """Draw the output's zero point, if any, and a clamp that usually leaves room around it."""
    knobs = proposal.space.knobs
    lowest, highest = (knobs[name].default_at(proposal.point) for name in ("act_min", "act_max"))
    zero = middle = (lowest + highest + 1) // 2
    if _has_effect(proposal, "output_zero_point"):
        # With the zero point at either end, half of the outputs saturate unless a bias moves them.
        ends = (-128, 127) if proposal.chance(12) else (0, 0, 1, -1, proposal.between(-64, 64))
        zero = proposal.set("output_zero_point", middle + proposal.pick(ends))
    low, high = lowest, highest
    if proposal.chance(30):
        low = proposal.pick((low, zero, lowest + 1, proposal.between(lowest, min(zero, middle))))
        high = proposal.pick((high, proposal.between(max(zero, middle), highest)))
    elif proposal.chance(2):  # a clamp range that excludes the zero point
        low, high = sorted(proposal.between(lowest, highest) for _ in range(2))
    low = proposal.set("act_min", low)
    proposal.set("act_max", max(high, low))
