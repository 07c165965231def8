"""The sentences that explain events."""

import pytest

import kfuzz
from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import KERNELS


def test_every_event_of_a_built_in_operator_has_a_sentence():
    kernels = [
        each for name, each in KERNELS.items() if name.startswith(("nn.", "cv18xx.", "zynq."))
    ]
    assert any(kernel.bins.events for kernel in kernels)
    for kernel in kernels:
        assert kernel.bins.descriptions.keys() == kernel.bins.events.keys(), kernel.name


@pytest.mark.parametrize(
    ("descriptions", "message"),
    [({"tei": "A tie."}, "unknown event 'tei'"), (["tie"], "a dict"), ({"tie": 1}, "a sentence")],
)
def test_a_wrong_description_is_named(descriptions, message):
    with pytest.raises(UsageError, match=message):
        kfuzz.add_kernel(
            "my.described",
            lambda x: x,
            inputs={"x": ("int8", ("length",))},
            knobs={"length": range(1, 9)},
            bins=kfuzz.Bins(events={"tie": "length > 1"}, descriptions=descriptions),
        )
