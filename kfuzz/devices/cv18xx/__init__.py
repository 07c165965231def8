"""A model of Sophgo's CV18xx: a host driver, and a device that sees only commands and bytes."""

from kfuzz.devices.cv18xx.defects import CATALOGUE, HOST_DEFECTS
from kfuzz.devices.cv18xx.model import Cv18xx

__all__ = ["CATALOGUE", "HOST_DEFECTS", "Cv18xx"]
