"""V1's host, which gives up on a PE that has once timed out."""

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects, Trace
from kfuzz.devices.zynq.mobile.host import Host, Job
from kfuzz.devices.zynq.mobile.v1_device import V1Device


class V1Host(Host):
    device: V1Device

    def __init__(
        self, device: V1Device, case: Case, defects: Defects, trace: Trace | None, failed: set[str]
    ) -> None:
        """`failed` holds the PEs that have timed out. It outlives the call, and is updated."""
        super().__init__(device, case, defects, trace)
        self._failed, self._loses_interrupt = failed, case.params.get("lost_interrupt", False)

    def _run(self, job: Job, is_last: bool) -> None:
        if job.pe in self._failed:
            return  # the vendor's routine returns -EIO, which its operators ignore
        if is_last and self._loses_interrupt:
            self.device.lose_interrupt()
        try:
            super()._run(job, is_last)
        except Fault as fault:
            if fault.kind != "timeout":
                raise
            job.result.pair[:] = self.device.result_pair()
            if "pe-stays-failed" in self.defects:
                self._failed.add(job.pe)
            else:
                self.device.reset()
