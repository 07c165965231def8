"""A model of Paddle-Lite's KD driver: a host, and PEs that see only job fields and bytes."""

from kfuzz.devices.zynq.kd.defects import CATALOGUE
from kfuzz.devices.zynq.kd.model import ZynqKd

__all__ = ["CATALOGUE", "ZynqKd"]
