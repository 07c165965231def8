"""The Zynq device models, for a driver of your own. See docs/reference/zynq-api.md."""

from kfuzz.devices.zynq.memory import Image

__all__ = ["Image"]
