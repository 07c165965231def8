"""Models of paddle-mobile's V1 and V2 drivers, each with a device that never sees the case."""

from kfuzz.devices.zynq.mobile.defects import TRACE_ONLY
from kfuzz.devices.zynq.mobile.model import ZynqV1, ZynqV2

__all__ = ["TRACE_ONLY", "ZynqV1", "ZynqV2"]
