"""The Zynq device models, for a driver of your own. See docs/guides/testing-zynq-drivers.md."""

from kfuzz.devices.zynq.device import Device, scale_pair
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.kd.device import KdDevice
from kfuzz.devices.zynq.mobile.v1_device import V1Device
from kfuzz.devices.zynq.mobile.v2_device import V2Device

__all__ = ["Device", "Image", "KdDevice", "V1Device", "V2Device", "scale_pair"]
