"""V1's register protocol. Offsets are spelled out, so that the register map is checked too."""

import numpy as np
import pytest

from kfuzz.devices.zynq.memory import Memory
from kfuzz.devices.zynq.mobile.v1_device import Registers
from kfuzz.devices.zynq.mobile.v1_link import POLLS, Link

INTERRUPT, SCALE = 0x000, 0x080
PAIR = [2, 0.5]  # of a largest magnitude of 254
FIELDS = {
    "bypass": {"convert_length": 16, "convert_cmd": 0},
    "ew": {
        "ew_data_len": 16,
        "ew_image_pixel": 1 | 1 << 16 | 16 << 32,
        "ew_image_amount_per_row": 16,
        "ew_coefficient": 0x3C00 << 32,  # all of the first image, and none of the second
        "ew_cmd": 0,
    },
}


class Bench:
    """A link to a device, with a log of the traffic and an interrupt line that can misbehave."""

    def __init__(self):
        memory = Memory()
        image = memory.allocate("image", 32)
        memory.host_write(image, np.full(16, -254, np.float16).view(np.uint8))
        memory.flush(image, 32)
        self.addresses = dict.fromkeys(("image", "image0", "image1"), image)
        self.addresses["result"] = memory.allocate("result", 32)
        self.device, self.link = Registers(memory), Link(self)
        self.log, self.stray_bits, self.late_by = [], 0, 0

    def call(self, pe):
        self.log.clear()
        is_done = self.link.call(pe, FIELDS[pe], self.addresses)
        return is_done, self.link.result_pair().tolist()

    def write(self, offset, value):
        self.log.append((offset, value))
        self.device.write(offset, value)

    def read(self, offset):
        self.log.append(offset)
        if offset != INTERRUPT:
            return self.device.read(offset)
        self.late_by -= 1
        return 0 if self.late_by >= 0 else self.device.read(offset) | self.stray_bits


@pytest.fixture
def bench():
    return Bench()


def test_a_job_clears_the_scale_then_ends_with_its_command(bench):
    assert bench.call("bypass")[0]
    image, result = bench.addresses["image"], bench.addresses["result"]
    writes = [(SCALE, 0), (0x408, image), (0x410, result), (0x418, 16), (0x400, 0)]
    assert bench.log == [*writes, INTERRUPT, SCALE]


def test_the_scale_register_has_the_first_element_in_its_high_half(bench):
    assert bench.call("bypass")[1] == PAIR
    assert bench.device.read(SCALE) == 0x40000000_3F000000


def test_pes_can_take_turns(bench):
    for pe in ("bypass", "ew", "bypass"):
        assert bench.call(pe) == (True, PAIR)


@pytest.mark.parametrize(("late_by", "is_done"), [(POLLS - 1, True), (POLLS, False)])
def test_the_host_polls_until_its_limit(bench, late_by, is_done):
    bench.late_by = late_by
    assert bench.call("bypass")[0] == is_done
    assert bench.log.count(INTERRUPT) == POLLS


def test_a_second_pending_bit_times_out_a_job_that_finished(bench):
    bench.stray_bits = 1
    assert bench.call("bypass") == (False, PAIR)
