"""Pooling on the Zynq drivers."""

from kfuzz.devices.zynq import drivers
from kfuzz.operators.window import SIZE, window_facts, window_fits
from kfuzz.operators.zynq import oracles
from kfuzz.operators.zynq.bins import RESULT_EVENTS
from kfuzz.operators.zynq.common import BOARD_EVENTS, KERNEL, PLANE, SLIDE, add_zynq_kernel, image
from kfuzz.strategies import zynq as strategies
from kfuzz.strategies.images import TWO_PADS

add_zynq_kernel(
    "zynq.pool",
    summary="max or average pooling",
    inputs={"x": image()},
    knobs={"channels": SIZE, **PLANE, "mode": ("max", "avg"), **KERNEL, **SLIDE, **BOARD_EVENTS},
    facts={**window_facts(TWO_PADS, SLIDE), "filters": "channels", "depth": "taps"},
    rules=window_fits(enforced=False),
    oracle=oracles.pool,
    strategy=strategies.POOL,
    events=RESULT_EVENTS,
    limits=drivers.POOL,
)
