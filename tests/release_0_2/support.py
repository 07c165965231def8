from pathlib import Path

from release_0_1.support import without

SAMPLES = Path(__file__).with_name("samples")


def lasting(finding, *changed):
    """Return the fields that every later release must keep as they are.

    A release may upgrade the format and restate the trigger, and `replay` names the file's place.
    """
    return without(finding, "format", "trigger", "replay", *changed)
