"""The vendor defects of all device models, by name."""

from kfuzz.core.known_issue import KnownIssue
from kfuzz.devices.cv18xx import Cv18xx
from kfuzz.devices.zynq.kd import ZynqKd
from kfuzz.devices.zynq.mobile import ZynqV1, ZynqV2

VENDOR_DEFECTS: dict[str, KnownIssue] = {
    defect.name: defect for model in (Cv18xx, ZynqKd, ZynqV1, ZynqV2) for defect in model.catalogue
}
